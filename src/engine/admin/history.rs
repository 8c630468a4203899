//! Reading an experiment's revisions.

use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};

use crate::base::{Error, Result, limits};
use crate::engine::Engine;
use crate::experiment::{Experiment, Revision};
use crate::store::schema::keys;

async fn read(engine: &Engine, experiment: &Experiment, number: u64) -> Result<Option<Revision>> {
    let stored = engine.store.get(&keys::revision(experiment.uid, number)).await?;
    Ok(stored.or_else(|| (number == experiment.revision).then(|| Revision::unrecorded(experiment))))
}

/// The revisions from the number `newest` back.
pub fn revisions<'a>(
    engine: &'a Engine,
    experiment: &'a Experiment,
    newest: u64,
) -> impl Stream<Item = Result<Revision>> + 'a {
    let kept =
        experiment.revision.saturating_sub(limits::REVISIONS) + 1..=newest.min(experiment.revision);
    let reads = stream::iter(kept.rev()).map(|number| read(engine, experiment, number));
    reads.buffered(8).try_filter_map(future::ok)
}

pub async fn revision(engine: &Engine, experiment: &Experiment, number: u64) -> Result<Revision> {
    read(engine, experiment, number).await?.ok_or_else(|| {
        let (id, last) = (&experiment.id, experiment.revision);
        Error::NotFound(format!(
            "experiment \"{id}\" has no revision {number} on record; its latest is {last}"
        ))
    })
}
