//! Counting the exposure of a choice that was deferred.

use super::access::require_access;
use super::catch_up::with_catching_up;
use crate::attribution::{self, Decision, Outcome};
use crate::base::{Caller, Result};
use crate::counts::Tally;
use crate::engine::Engine;
use crate::experiment::BrowserAccess;
use crate::store::Durability;

pub async fn expose(engine: &Engine, caller: &Caller, decision_id: &str) -> Result<Outcome> {
    let attempt = async |_| vec![expose_once(engine, caller, decision_id).await];
    with_catching_up(engine, vec![()], attempt).await.swap_remove(0)
}

async fn expose_once(engine: &Engine, caller: &Caller, decision_id: &str) -> Result<Outcome> {
    let (catalog, now) = (engine.catalog(), engine.now());
    let Decision { experiment, variant, impression } = catalog.signer.verify(decision_id)?;
    let state = catalog.find_uid(experiment)?;
    require_access(caller, &state.experiment(), BrowserAccess::Choose)?;
    let Some(impression) = impression else { return Ok(Outcome::NotExposed) };
    let (exposed, is_for_variant) = (state.clone(), impression.group.counts_for_variant());
    let expose = engine.store.transact(Durability::Written, move |transaction| {
        attribution::expose(
            transaction,
            exposed.context(&exposed.experiment(), now),
            variant,
            &impression,
        )
    });
    let outcome = expose.await?;
    if outcome == Outcome::Recorded && is_for_variant {
        state.local.note_served(variant, Tally::EXPOSURE);
    }
    Ok(outcome)
}
