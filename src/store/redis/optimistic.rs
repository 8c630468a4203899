//! Running a transaction with optimistic concurrency.
//!
//! It first runs as if the store were empty, which shows the keys that it needs. Those are fetched
//! and it runs again, until it asks for nothing new. It commits only if nothing that it read has changed.
//! A first reward finds nothing, so it tries to commit without fetching.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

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
    records: IndexMap<Key, Option<Vec<u8>>, FxBuildHasher>,
    prefixes: IndexMap<Key, Records, FxBuildHasher>,
    /// How many of the first of each have been fetched.
    fetched: (usize, usize),
}

impl Source for Reads {
    fn get(&mut self, key: &Key) -> Result<Option<Vec<u8>>> {
        Ok(self.records.entry(key.clone()).or_default().clone())
    }

    fn get_all(&mut self, prefix: &Key) -> Result<Records> {
        Ok(self.prefixes.entry(prefix.clone()).or_default().clone())
    }
}

impl Reads {
    fn is_complete(&self) -> bool {
        self.fetched == (self.records.len(), self.prefixes.len())
    }

    /// Takes the missing records to be absent, if the commit can safely find out whether they are:
    /// it must be a single one, and visitors' records are the ones that are usually absent.
    fn presume_absent(&mut self, effects: &Effects) {
        let written = effects
            .writes
            .iter()
            .map(|write| write.0.shard())
            .chain(effects.events.iter().map(|event| event.0));
        let mut shards = written.chain(self.records.keys().map(Key::shard));
        let first =
            shards.next().filter(|&first| first != Shard::CATALOG && !effects.writes.is_empty());
        if self.prefixes.is_empty() && first.is_some_and(|first| shards.all(|shard| shard == first))
        {
            self.fetched.0 = self.records.len();
        }
    }
    /// The commit for each shard, in order: first the shards that were only read, and then the others
    /// by their last write.
    fn commits(self, effects: Effects) -> Vec<Commit> {
        let mut shards =
            IndexMap::<Shard, (usize, Commit, Vec<Event>), FxBuildHasher>::with_capacity_and_hasher(
                1,
                FxBuildHasher,
            );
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
        shards.sort_by_key(|shard, (order, ..)| (*order, *shard));
        let finish = |(shard, (_, commit, events)): (Shard, (usize, Commit, Vec<Event>))| {
            let events = if events.is_empty() { Vec::new() } else { events::encode(events) };
            Commit { shard, events, ..commit }
        };
        shards.into_iter().map(finish).collect()
    }
}

pub async fn run(pool: &ConnectionPool, job: &mut Box<dyn Job>, durability: Durability) -> Outcome {
    let deadline = Instant::now() + patience(durability);
    'attempts: for conflicts in 0..MOST_CONFLICTS {
        let mut reads = Reads::default();
        let mut effects = job.attempt(&mut reads);
        // What seems to count an exposure has often been exposed before. And a choice in doubt counts as
        // made, so it must rest on what was really read.
        let is_exposure = |(_, event): &(Shard, Event)| matches!(event, Event::Counted(_, count) if count.tally.exposures > 0);
        if conflicts == 0
            && durability == Durability::Synced
            && !effects.events.iter().any(is_exposure)
        {
            reads.presume_absent(&effects);
        }
        while !reads.is_complete() {
            let fetched = tokio::time::timeout_at(deadline, fetch(pool, &mut reads)).await;
            match fetched.unwrap_or_else(|_| Err(too_slow())) {
                Ok(true) => effects = job.attempt(&mut reads),
                Ok(false) => {}
                Err(error) => return Outcome::Failed(error),
            }
        }
        // A returning visitor's choice changes nothing, and needs no promise that it is safe.
        if durability == Durability::Sent && effects.is_empty() {
            return Outcome::Committed;
        }
        let mut commits = reads.commits(effects).into_iter();
        while let Some(commit) = commits.next() {
            match pool.commit(commit, durability, deadline).await {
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

/// Returns whether it has found anything. If not, the last attempt stands.
async fn fetch(pool: &ConnectionPool, reads: &mut Reads) -> Result<bool> {
    let hash = |prefix: &Key| names::location(prefix).0;
    let (records, prefixes) =
        std::mem::replace(&mut reads.fetched, (reads.records.len(), reads.prefixes.len()));
    let records: Vec<_> =
        reads.records[records..].iter_mut().map(|(key, value)| (pool.get(key), value)).collect();
    let prefixes: Vec<_> = reads.prefixes[prefixes..]
        .iter_mut()
        .map(|(prefix, found)| {
            (pool.read(prefix.shard(), redis::Cmd::hgetall(hash(prefix))), prefix, found)
        })
        .collect();
    let mut has_found = false;
    for (read, value) in records {
        *value = read.await?;
        has_found |= value.is_some();
    }
    for (read, prefix, found) in prefixes {
        let (fields, hash): (Vec<(Vec<u8>, Vec<u8>)>, _) = (read.await?, hash(prefix));
        found.extend(
            fields
                .into_iter()
                .map(|(field, value)| (names::key(prefix.collection, &hash, &field), value)),
        );
        has_found |= !found.is_empty();
    }
    Ok(has_found)
}
