//! Running a transaction against a remote store: guess, fetch what it asked for, run it again, and
//! commit it if nothing that it read has changed.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use super::committer::Commit;
use super::{Lines, names};
use crate::experiment::{Error, Result};
use crate::store::log::encode_events;
use crate::store::transaction::{Effects, Source};
use crate::store::{Durability, Event, Job, Key, Records, Shard};

const MOST_CONFLICTS: usize = 200;

/// What a transaction has read. A record that has not been fetched yet is guessed to be absent.
#[derive(Default)]
struct Reads {
    records: BTreeMap<Key, Option<Vec<u8>>>,
    rows: BTreeMap<Key, Records>,
    missing_records: BTreeSet<Key>,
    missing_rows: BTreeSet<Key>,
}

impl Source for Reads {
    fn get(&mut self, key: &Key) -> Result<Option<Vec<u8>>> {
        Ok(self.records.get(key).cloned().unwrap_or_else(|| {
            self.missing_records.insert(key.clone());
            None
        }))
    }

    fn row(&mut self, prefix: &Key) -> Result<Records> {
        Ok(self.rows.get(prefix).cloned().unwrap_or_else(|| {
            self.missing_rows.insert(prefix.clone());
            Records::new()
        }))
    }
}

impl Reads {
    /// The work of each shard, in the order to commit it: first those that were only read.
    fn commits(self, effects: Effects) -> Result<Vec<(Shard, Commit)>> {
        let mut shards: BTreeMap<Shard, (usize, Commit, Vec<Event>)> = BTreeMap::new();
        for (key, value) in self.records {
            shards.entry(key.shard()).or_default().1.records.push((key, value));
        }
        for (prefix, row) in self.rows {
            let commit = &mut shards.entry(prefix.shard()).or_default().1;
            commit.rows.push((prefix, row.len()));
            commit.records.extend(row.into_iter().map(|(key, value)| (key, Some(value))));
        }
        for (shard, event) in effects.events {
            let (turn, _, events) = shards.entry(shard).or_default();
            *turn = 1;
            events.push(event);
        }
        for (write, place) in effects.writes.into_iter().zip(1..) {
            let (turn, commit, _) = shards.entry(write.0.shard()).or_default();
            *turn = place;
            commit.writes.push(write);
        }
        let mut shards: Vec<_> = shards.into_iter().collect();
        shards.sort_by_key(|(_, (turn, ..))| *turn);
        let finish = |(shard, (_, commit, events)): (Shard, (usize, Commit, Vec<Event>))| {
            let events = if events.is_empty() { Vec::new() } else { encode_events(events)? };
            Ok((shard, Commit { events, ..commit }))
        };
        shards.into_iter().map(finish).collect()
    }
}

impl Lines {
    pub(super) async fn run(&self, job: &mut Box<dyn Job>, durability: Durability) -> Result<()> {
        'attempts: for _ in 0..MOST_CONFLICTS {
            let mut reads = Reads::default();
            let effects = loop {
                let effects = job.attempt(&mut reads);
                if reads.missing_records.is_empty() && reads.missing_rows.is_empty() {
                    break effects;
                }
                self.fetch(&mut reads).await?;
            };
            for (shard, commit) in reads.commits(effects)? {
                if !self.committer(shard, durability).commit(commit).await? {
                    continue 'attempts;
                }
            }
            return Ok(());
        }
        Err(Error::Busy)
    }

    async fn fetch(&self, reads: &mut Reads) -> Result<()> {
        let record = async |key: Key| self.get(&key).await.map(|value| (key, value));
        let row = async |prefix: Key| {
            let (hash, _) = names::place(&prefix);
            let command = redis::Cmd::hgetall(&hash);
            let fields: Vec<(Vec<u8>, Vec<u8>)> = self.read(prefix.shard(), command).await?;
            let keyed =
                |(field, value): (Vec<u8>, _)| (names::key(prefix.table, &hash, &field), value);
            let row = fields.into_iter().map(keyed).collect();
            Ok::<_, Error>((prefix, row))
        };
        let (records, rows) = tokio::try_join!(
            try_join_all(std::mem::take(&mut reads.missing_records).into_iter().map(record)),
            try_join_all(std::mem::take(&mut reads.missing_rows).into_iter().map(row)),
        )?;
        reads.records.extend(records);
        reads.rows.extend(rows);
        Ok(())
    }
}
