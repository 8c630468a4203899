//! A transaction: it reads records, and collects what to write.

use std::collections::BTreeMap;

use super::Event;
use super::schema::{Key, Record, Records, TypedKey};
use crate::base::{Result, Shard};

/// `None` deletes.
pub type Write = (Key, Option<Vec<u8>>);

/// The records as a transaction finds them.
pub trait Source {
    fn get(&mut self, key: &Key) -> Result<Option<Vec<u8>>>;
    /// The assignments or the rankings of one unit, whose keys start with `prefix`.
    fn get_all(&mut self, prefix: &Key) -> Result<Records>;
}

#[derive(Debug, Default)]
pub struct Effects {
    /// In the order that they were made.
    pub writes: Vec<Write>,
    pub events: Vec<(Shard, Event)>,
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.events.is_empty()
    }
}

/// It is atomic within each shard, and the shard that was written to last commits last. One that
/// spans shards can be cut off between them, so running it again must complete its work.
pub struct Transaction<'a> {
    source: &'a mut dyn Source,
    effects: Effects,
    /// The records that were read and have fields from a newer banditd. Nearly always empty.
    with_unknown_fields: Records,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(source: &'a mut dyn Source) -> Self {
        Self { source, effects: Effects::default(), with_unknown_fields: Vec::new() }
    }

    pub(super) fn into_effects(self) -> Effects {
        self.effects
    }

    pub fn get<R: Record>(&mut self, key: &TypedKey<R>) -> Result<Option<R>> {
        let Some(bytes) = self.get_bytes(&key.raw)? else { return Ok(None) };
        let (record, has_unknown) = R::decode_fully(&bytes)?;
        if has_unknown {
            self.with_unknown_fields.push((key.raw.clone(), bytes));
        }
        Ok(Some(record))
    }

    pub fn get_bytes(&mut self, key: &Key) -> Result<Option<Vec<u8>>> {
        match self.effects.writes.iter().rfind(|write| write.0 == *key) {
            Some(write) => Ok(write.1.clone()),
            None => self.source.get(key),
        }
    }

    /// The records under `prefix`, in the order of their keys.
    pub(super) fn get_all(&mut self, prefix: &Key) -> Result<Records> {
        let own = self.effects.writes.iter().filter(|write| write.0.starts_with(prefix));
        Ok(overlaid(self.source.get_all(prefix)?, own.cloned()))
    }

    /// If this transaction has read the record that it replaces, its unknown fields are kept.
    pub fn put<R: Record>(&mut self, key: TypedKey<R>, record: &R) -> Result<()> {
        let bytes = match self.with_unknown_fields.iter().find(|read| read.0 == key.raw) {
            Some((_, old)) => record.encode_over(old)?,
            None => record.encode(),
        };
        self.put_bytes(key.raw, bytes);
        Ok(())
    }

    pub fn put_bytes(&mut self, key: Key, bytes: Vec<u8>) {
        self.effects.writes.push((key, Some(bytes)));
    }

    pub fn delete(&mut self, key: Key) {
        self.effects.writes.push((key, None));
    }

    /// Drops all that it has written and logged so far.
    pub fn roll_back(&mut self) {
        self.effects = Effects::default();
    }

    /// Appends `event` together with the writes to `shard`.
    pub fn log(&mut self, shard: Shard, event: Event) {
        self.effects.events.push((shard, event));
    }
}

/// `records` as they are after `writes`, in the order of their keys.
pub(super) fn overlaid(records: Records, writes: impl Iterator<Item = Write>) -> Records {
    let all = records.into_iter().map(|(key, bytes)| (key, Some(bytes))).chain(writes);
    let latest: BTreeMap<Key, Option<Vec<u8>>> = all.collect();
    latest.into_iter().filter_map(|(key, bytes)| Some((key, bytes?))).collect()
}
