//! Letting open variants join and leave. That is no revision, and no webhook tells of it.

use std::sync::Arc;
use std::time::Duration;

use super::definitions::{commit, current};
use crate::base::{Caller, Result, Shard};
use crate::engine::{Engine, ExperimentState};
use crate::experiment::OfferNeed;
use crate::store::Event;
use crate::store::schema::keys;

/// A choice waits no longer than this for its candidates to be written down.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Lets the `candidates` join that may, and returns whether the store has kept up. A choice goes on without those that could not.
pub async fn offer(
    engine: &Engine,
    caller: &Caller,
    state: &Arc<ExperimentState>,
    candidates: &[String],
) -> bool {
    let need = || state.experiment().offer_need(candidates, !caller.is_browser(), engine.now());
    let may_skip = match need() {
        OfferNeed::Nothing => return true,
        own => own == OfferNeed::Noting,
    };
    let write = async {
        let turn = if may_skip {
            state.offering.try_lock().ok()
        } else {
            Some(state.offering.lock().await)
        };
        // The call that had the turn before may have offered the same.
        turn.is_none()
            || need() == OfferNeed::Nothing
            || revise(engine, state, candidates.into(), !caller.is_browser()).await.is_ok()
    };
    !engine.store_health().failing
        && Box::pin(tokio::time::timeout(LONGEST_WAIT, write)).await == Ok(true)
}

pub(super) async fn retire_idle(engine: &Engine, state: &Arc<ExperimentState>) -> Result<()> {
    match state.experiment().next_leaving(engine.now()).is_some_and(|time| time <= engine.now()) {
        true => revise(engine, state, Vec::new(), false).await,
        false => Ok(()),
    }
}

async fn revise(
    engine: &Engine,
    state: &Arc<ExperimentState>,
    offered: Vec<String>,
    may_join: bool,
) -> Result<()> {
    let (id, now) = (state.experiment().id.clone(), engine.now());
    commit(engine, move |transaction| {
        let mut experiment = current(transaction, &id, "")?;
        if experiment.offer(&offered, may_join, now) {
            transaction.log(Shard::CATALOG, Event::Defined(id.clone()));
            transaction.put(keys::definition(id.as_str()), &experiment)?;
        }
        Ok(())
    })
    .await
}
