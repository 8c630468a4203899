//! Reading an experiment's revisions.

use futures_util::future::try_join_all;

use crate::base::{Error, Result};
use crate::engine::Engine;
use crate::experiment::{Experiment, Revision};
use crate::store::schema::keys;

/// Up to `most` revisions, from the number `newest` back.
pub async fn revisions(
    engine: &Engine,
    experiment: &Experiment,
    newest: u64,
    most: usize,
) -> Result<Vec<Revision>> {
    let read =
        async |number| {
            let stored = engine.store.get(&keys::revision(experiment.uid, number)).await?;
            Result::Ok(stored.or_else(|| {
                (number == experiment.revision).then(|| Revision::unrecorded(experiment))
            }))
        };
    let found =
        try_join_all((1..=newest.min(experiment.revision)).rev().take(most).map(read)).await?;
    Ok(found.into_iter().flatten().collect())
}

pub async fn revision(engine: &Engine, experiment: &Experiment, number: u64) -> Result<Revision> {
    let found = revisions(engine, experiment, number, 1).await?.pop();
    found.filter(|revision| revision.experiment.revision == number).ok_or_else(|| {
        let (id, last) = (&experiment.id, experiment.revision);
        Error::NotFound(format!(
            "experiment \"{id}\" has no revision {number} on record; its latest is {last}"
        ))
    })
}
