//! Linking a visitor's ids, looking a visitor up, and forgetting one.

use std::sync::Arc;

use crate::attribution::{self, FoundChoice};
use crate::base::{Caller, Result};
use crate::engine::Engine;
use crate::experiment::Experiment;
use crate::store::Durability::{Synced, Written};

pub async fn link(engine: &Engine, unit_id: &str, alias_id: &str) -> Result<()> {
    let (catalog, now) = (engine.catalog(), engine.now());
    let units =
        [catalog.signer.unit("unit_id", unit_id)?, catalog.signer.unit("alias_id", alias_id)?];
    engine
        .store
        .transact(Synced, move |transaction| {
            attribution::link(transaction, units, &|uid| catalog.experiment(uid), now)
        })
        .await
}

/// Returns how many assignments it erased.
pub async fn forget(engine: &Engine, unit_id: &str) -> Result<usize> {
    let (unit, now) = (engine.catalog().signer.unit("unit_id", unit_id)?, engine.now());
    engine
        .store
        .transact(Synced, move |transaction| attribution::forget(transaction, unit, now))
        .await
}

/// A visitor's choices in the experiments that `caller` reaches, ordered by experiment.
pub async fn look_up(
    engine: &Engine,
    caller: &Caller,
    unit_id: &str,
) -> Result<Vec<(Arc<Experiment>, FoundChoice)>> {
    let (catalog, _) = engine.sync().await?;
    let unit = catalog.signer.unit("unit_id", unit_id)?;
    let found = engine
        .store
        .transact(Written, move |transaction| attribution::look_up(transaction, unit))
        .await?;
    let named = found
        .into_iter()
        .filter_map(|choice| Some((catalog.experiment(choice.assignment.experiment)?, choice)));
    let mut reached: Vec<_> =
        named.filter(|(experiment, _)| caller.reaches(experiment.id.as_str())).collect();
    reached.sort_by(|a, b| a.0.id.cmp(&b.0.id));
    Ok(reached)
}
