//! Reading and writing definitions in a transaction, each change with its revision and its webhook.

use super::notices;
use crate::base::{Caller, Error, Id, Result, Shard, Timestamp, limits};
use crate::engine::Engine;
use crate::engine::state::no_such_experiment;
use crate::experiment::{Experiment, Revision};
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

/// Who makes a change, and when.
#[derive(Clone)]
pub struct Author {
    pub caller: Caller,
    pub now: Timestamp,
    has_webhooks: bool,
}

impl Author {
    pub fn new(engine: &Engine, caller: &Caller) -> Self {
        Self { caller: caller.clone(), now: engine.now(), has_webhooks: engine.has_webhooks }
    }

    pub fn create(&self, transaction: &mut Transaction<'_>, experiment: &Experiment) -> Result<()> {
        let (id, count) =
            (&experiment.id, transaction.get(&keys::experiment_count())?.unwrap_or(0));
        if transaction.get_bytes(&keys::definition(id.as_str()).raw)?.is_some() {
            return Err(Error::AlreadyExists(format!("experiment \"{id}\" exists already")));
        } else if count >= limits::EXPERIMENTS {
            return Err(Error::Exhausted(format!(
                "the limit is {count} experiments; delete some that have finished"
            )));
        }
        transaction.put(keys::experiment_count(), &(count + 1))?;
        self.put(transaction, experiment, "create")
    }

    /// Writes `changed` as the next revision, unless it is as it was `before`.
    pub fn save(
        &self,
        transaction: &mut Transaction<'_>,
        before: &Experiment,
        changed: &mut Experiment,
        action: &str,
    ) -> Result<()> {
        if changed == before {
            return Ok(());
        }
        let last = keys::revision(before.uid, before.revision);
        if transaction.get_bytes(&last.raw)?.is_none() {
            transaction.put(last, &Revision::unrecorded(before))?;
        }
        changed.revision += 1;
        if let Some(oldest) = changed.revision.checked_sub(limits::REVISIONS) {
            transaction.delete(keys::revision(changed.uid, oldest).raw);
        }
        self.put(transaction, changed, action)
    }

    /// Writes a definition, and tells every node.
    fn put(
        &self,
        transaction: &mut Transaction<'_>,
        experiment: &Experiment,
        action: &str,
    ) -> Result<()> {
        let revision = Revision::new(experiment, &self.caller.name, action, self.now);
        if self.has_webhooks {
            notices::tell_of_revision(transaction, &revision, experiment)?;
        }
        transaction.put(keys::revision(experiment.uid, experiment.revision), &revision)?;
        transaction.log(Shard::CATALOG, Event::Defined(experiment.id.clone()));
        transaction.put(keys::definition(experiment.id.as_str()), experiment)
    }

    /// Deletes a definition, and tells every node.
    pub fn remove(&self, transaction: &mut Transaction<'_>, id: &Id) -> Result<()> {
        let count = transaction.get(&keys::experiment_count())?.unwrap_or(1);
        transaction.put(keys::experiment_count(), &(count - 1))?;
        transaction.log(Shard::CATALOG, Event::Defined(id.clone()));
        transaction.delete(keys::definition(id.as_str()).raw);
        if self.has_webhooks {
            notices::tell_of_deletion(transaction, id, &self.caller.name, self.now)
        } else {
            Ok(())
        }
    }
}
