//! Transactions: closures that read records and say what to write.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::record::damaged;
use super::{Durability, Event, Key, Records, Shard, Store, Unit, decode, encode};
use crate::experiment::{Assignment, Error, Experiment, Id, Result};

/// The records as a transaction finds them.
pub(super) trait Source {
    fn get(&mut self, key: &Key) -> Result<Option<Vec<u8>>>;
    /// The assignments of one unit.
    fn row(&mut self, prefix: &Key) -> Result<Records>;
}

/// `None` deletes.
pub(super) type Write = (Key, Option<Vec<u8>>);

#[derive(Debug, Default)]
pub(super) struct Effects {
    /// In the order that they were made.
    pub writes: Vec<Write>,
    pub events: Vec<(Shard, Event)>,
}

/// Across shards, the one that was written to last commits last. A transaction that is cut off
/// between shards must be one that completes its work when it is run again.
pub struct Transaction<'a> {
    source: &'a mut dyn Source,
    effects: Effects,
}

impl Transaction<'_> {
    pub fn get<T: DeserializeOwned>(&mut self, key: &Key) -> Result<Option<T>> {
        self.get_bytes(key)?.as_deref().map(decode).transpose()
    }

    pub fn get_bytes(&mut self, key: &Key) -> Result<Option<Vec<u8>>> {
        match self.effects.writes.iter().rfind(|write| write.0 == *key) {
            Some(write) => Ok(write.1.clone()),
            None => self.source.get(key),
        }
    }

    pub fn put<T: Serialize>(&mut self, key: Key, value: &T) -> Result<()> {
        encode(value).map(|bytes| self.put_bytes(key, bytes))
    }

    pub fn put_bytes(&mut self, key: Key, bytes: Vec<u8>) {
        self.effects.writes.push((key, Some(bytes)));
    }

    pub fn delete(&mut self, key: Key) {
        self.effects.writes.push((key, None));
    }

    /// Appends `event` together with the writes to `shard`.
    pub fn log(&mut self, shard: Shard, event: Event) {
        self.effects.events.push((shard, event));
    }

    pub fn assignments(&mut self, unit: Unit) -> Result<Vec<(Key, Assignment)>> {
        let prefix = Key::assignments(unit);
        let own = self.effects.writes.iter().filter(|write| write.0.starts_with(&prefix));
        let row = overlaid(self.source.row(&prefix)?, own.cloned());
        row.into_iter().map(|(key, bytes)| Ok((key, decode(&bytes)?))).collect()
    }

    pub fn definition(&mut self, id: &Id) -> Result<Option<Experiment>> {
        let stored = self.get_bytes(&Key::definition(id.as_str()))?;
        stored.as_deref().map(Experiment::from_record).transpose()
    }

    /// Writes or deletes a definition, and tells every node.
    pub fn define(&mut self, id: &Id, experiment: Option<&Experiment>) -> Result<()> {
        let record = experiment.map(Experiment::to_record).transpose()?;
        self.effects.writes.push((Key::definition(id.as_str()), record));
        self.log(Shard::CATALOG, Event::Defined(id.clone()));
        Ok(())
    }
}

/// Definitions are stored as JSON, so that a new setting needs only a default.
impl Experiment {
    pub fn to_record(&self) -> Result<Vec<u8>> {
        encode(&serde_json::to_string(self).map_err(damaged)?)
    }

    pub fn from_record(bytes: &[u8]) -> Result<Self> {
        serde_json::from_str(&decode::<String>(bytes)?).map_err(damaged)
    }
}

pub(super) fn overlaid(records: Records, writes: impl Iterator<Item = Write>) -> Records {
    let all = records.into_iter().map(|(key, bytes)| (key, Some(bytes))).chain(writes);
    let latest: BTreeMap<Key, Option<Vec<u8>>> = all.collect();
    latest.into_iter().filter_map(|(key, bytes)| Some((key, bytes?))).collect()
}

pub trait Job: Send {
    /// May be called again if what it read has changed. Returns whether to keep its effects.
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool;
    /// Called once, with whether the last run was committed.
    fn finish(self: Box<Self>, committed: Result<()>);
}

impl dyn Job {
    pub(super) fn attempt(&mut self, source: &mut dyn Source) -> Effects {
        let mut transaction = Transaction { source, effects: Effects::default() };
        if self.run(&mut transaction) { transaction.effects } else { Effects::default() }
    }
}

struct Closure<F, T> {
    work: F,
    result: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: FnMut(&mut Transaction<'_>) -> Result<T> + Send, T: Send> Job for Closure<F, T> {
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool {
        self.result.insert((self.work)(transaction)).is_ok()
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { result, reply, .. } = *self;
        // The caller may have hung up.
        let _ = reply.send(committed.and_then(|()| result.unwrap_or_else(|| Err(stopped()))));
    }
}

pub(super) fn stopped() -> Error {
    Error::Unavailable("the store has stopped".into())
}

/// Starts `work` at once. If it fails it has no effect. It may be run several times, and only the
/// last run counts.
pub fn transact<T, F>(
    store: &dyn Store,
    durability: Durability,
    work: F,
) -> impl Future<Output = Result<T>> + Send + use<T, F>
where
    T: Send + 'static,
    F: FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
{
    let (reply, result) = oneshot::channel();
    store.submit(Box::new(Closure { work, result: None, reply }), durability);
    async { result.await.unwrap_or_else(|_| Err(stopped())) }
}
