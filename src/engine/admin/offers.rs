//! Letting open variants join and leave. That is no revision, and no webhook tells of it.

use std::sync::Arc;

use super::definitions::{commit, current};
use crate::base::{Caller, Result, Shard};
use crate::engine::{Engine, ExperimentState};
use crate::experiment::OfferNeed;
use crate::store::Event;
use crate::store::schema::keys;

/// Returns once the `candidates` that may join have, or could not. A choice then goes on without those.
pub async fn offer(
    engine: &Engine,
    caller: &Caller,
    state: &Arc<ExperimentState>,
    candidates: &[String],
) {
    let need = || state.experiment().offer_need(candidates, !caller.is_browser(), engine.now());
    let turn = match need() {
        OfferNeed::Nothing => None,
        OfferNeed::Noting => state.offering.try_lock().ok(),
        OfferNeed::Joining => Some(state.offering.lock().await),
    };
    // The call that had the turn before may have offered the same.
    if turn.is_some() && need() != OfferNeed::Nothing && !engine.store_health().failing {
        let _ = revise(engine, state, candidates.into(), !caller.is_browser()).await;
    }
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
