//! Running a transaction with optimistic concurrency.
//!
//! It first runs as if the store were empty, which shows the keys that it needs. Those are fetched
//! and it runs again, until it asks for nothing new. It commits only if nothing that it read has changed.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::batch::Commit;
use super::committer::{patience, too_slow};
use super::names;
use super::pool::ConnectionPool;
use crate::base::{Error, Result, Shard};
use crate::store::job::{Job, Outcome};
use crate::store::schema::{Key, events};
use crate::store::transaction::{Effects, Source};
use crate::store::{Durability, Event, Records};

const MOST_CONFLICTS: usize = 200;

/// What a transaction has read. A record that has not been fetched yet counts as absent.
#[derive(Default)]
struct Reads {
    records: BTreeMap<Key, Option<Vec<u8>>>,
    prefixes: BTreeMap<Key, Records>,
    missing_records: BTreeSet<Key>,
    missing_prefixes: BTreeSet<Key>,
}

impl Source for Reads {
    fn get(&mut self, key: &Key) -> Result<Option<Vec<u8>>> {
        Ok(self.records.get(key).cloned().unwrap_or_else(|| {
            self.missing_records.insert(key.clone());
            None
        }))
    }

    fn get_all(&mut self, prefix: &Key) -> Result<Records> {
        Ok(self.prefixes.get(prefix).cloned().unwrap_or_else(|| {
            self.missing_prefixes.insert(prefix.clone());
            Records::new()
        }))
    }
}

impl Reads {
    /// The commit for each shard, in order: first the shards that were only read, and then the others
    /// by their last write.
    fn commits(self, effects: Effects) -> Vec<(Shard, Commit)> {
        let mut shards: BTreeMap<Shard, (usize, Commit, Vec<Event>)> = BTreeMap::new();
        for (key, value) in self.records {
            shards.entry(key.shard()).or_default().1.records.push((key, value));
        }
        for (prefix, found) in self.prefixes {
            let commit = &mut shards.entry(prefix.shard()).or_default().1;
            commit.prefixes.push((prefix, found.len()));
            commit.records.extend(found.into_iter().map(|(key, value)| (key, Some(value))));
        }
        for (shard, event) in effects.events {
            let (order, commit, events) = shards.entry(shard).or_default();
            commit.grows |= matches!(event, Event::Counted(..));
            *order = 1;
            events.push(event);
        }
        for (write, rank) in effects.writes.into_iter().zip(1..) {
            let (order, commit, _) = shards.entry(write.0.shard()).or_default();
            *order = rank;
            commit.grows |= write.0.shard() != Shard::CATALOG && write.1.is_some();
            commit.writes.push(write);
        }
        let mut shards: Vec<_> = shards.into_iter().collect();
        shards.sort_by_key(|(_, (order, ..))| *order);
        let finish = |(shard, (_, commit, events)): (Shard, (usize, Commit, Vec<Event>))| {
            let events = if events.is_empty() { Vec::new() } else { events::encode(events) };
            (shard, Commit { events, ..commit })
        };
        shards.into_iter().map(finish).collect()
    }
}

pub async fn run(pool: &ConnectionPool, job: &mut Box<dyn Job>, durability: Durability) -> Outcome {
    let deadline = Instant::now() + patience(durability);
    'attempts: for _ in 0..MOST_CONFLICTS {
        let mut reads = Reads::default();
        let effects = loop {
            let effects = job.attempt(&mut reads);
            if reads.missing_records.is_empty() && reads.missing_prefixes.is_empty() {
                break effects;
            }
            let fetched = tokio::time::timeout_at(deadline, fetch(pool, &mut reads)).await;
            if let Err(error) = fetched.unwrap_or_else(|_| Err(too_slow())) {
                return Outcome::Failed(error);
            }
        };
        let mut commits = reads.commits(effects).into_iter();
        while let Some((shard, commit)) = commits.next() {
            match pool.commit(shard, commit, durability, deadline).await {
                Some(Outcome::Committed) => {}
                Some(Outcome::InDoubt(error)) if commits.len() > 0 => {
                    return Outcome::Failed(error);
                }
                Some(outcome) => return outcome,
                None => continue 'attempts,
            }
        }
        return Outcome::Committed;
    }
    Outcome::Failed(Error::Busy)
}

async fn fetch(pool: &ConnectionPool, reads: &mut Reads) -> Result<()> {
    let record = async |key: Key| pool.get(&key).await.map(|value| (key, value));
    let found = async |prefix: Key| {
        let (hash, _) = names::location(&prefix);
        let command = redis::Cmd::hgetall(&hash);
        let fields: Vec<(Vec<u8>, Vec<u8>)> = pool.read(prefix.shard(), command).await?;
        let keyed =
            |(field, value): (Vec<u8>, _)| (names::key(prefix.collection, &hash, &field), value);
        let found = fields.into_iter().map(keyed).collect();
        Ok::<_, Error>((prefix, found))
    };
    let (records, prefixes) = tokio::try_join!(
        try_join_all(std::mem::take(&mut reads.missing_records).into_iter().map(record)),
        try_join_all(std::mem::take(&mut reads.missing_prefixes).into_iter().map(found)),
    )?;
    reads.records.extend(records);
    reads.prefixes.extend(prefixes);
    Ok(())
}
