//! Reading and writing definitions in a transaction.

use crate::base::{Error, Id, Result, Shard};
use crate::engine::Engine;
use crate::engine::state::no_such_experiment;
use crate::experiment::Experiment;
use crate::store::schema::keys;
use crate::store::{Durability, Event, Transaction};

/// Commits `work`, and returns once this node serves the result.
pub async fn commit<T: Send + 'static>(
    engine: &Engine,
    work: impl FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let result = engine.store.transact(Durability::Synced, work).await?;
    engine.sync().await.map(|_| result)
}

/// The stored experiment, if it is still the one that the caller read. An empty `etag` matches any.
pub fn current(transaction: &mut Transaction<'_>, id: &Id, etag: &str) -> Result<Experiment> {
    let stored = transaction.get(&keys::definition(id.as_str()))?;
    let experiment = stored.ok_or_else(|| no_such_experiment(id.as_str()))?;
    if etag.is_empty() || etag == experiment.etag() {
        return Ok(experiment);
    }
    Err(Error::Stale(format!(
        "experiment \"{id}\" has changed since that etag was read; get it again, and retry"
    )))
}

/// Writes a definition, and tells every node.
pub fn put(transaction: &mut Transaction<'_>, experiment: &Experiment) -> Result<()> {
    transaction.log(Shard::CATALOG, Event::Defined(experiment.id.clone()));
    transaction.put(keys::definition(experiment.id.as_str()), experiment)
}

/// Writes `changed` as the next revision, unless it is as it was `before`.
pub fn save(
    transaction: &mut Transaction<'_>,
    before: &Experiment,
    changed: &mut Experiment,
) -> Result<()> {
    if changed == before {
        return Ok(());
    }
    changed.revision += 1;
    put(transaction, changed)
}

/// Deletes a definition, and tells every node.
pub fn remove(transaction: &mut Transaction<'_>, id: &Id) {
    transaction.log(Shard::CATALOG, Event::Defined(id.clone()));
    transaction.delete(keys::definition(id.as_str()).raw);
}
