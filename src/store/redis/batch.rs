//! A numbered batch of commits, as `commit.lua` takes it. Sending one twice does no harm.

use indexmap::IndexSet;
use redis::{Arg, Cmd, Pipeline};

use super::names;
use crate::base::Shard;
use crate::store::Write;
use crate::store::schema::{Collection, FORMAT, Key};

const SCRIPT: &str = concat!("#!lua\n", include_str!("commit.lua"));
const SCRIPT_IF_FULL: &str = concat!("#!lua flags=allow-oom\n", include_str!("commit.lua"));

/// What the script answers for a commit, besides that something that it read has changed.
pub const COMMITTED: u8 = b'1';
pub const NO_ROOM: u8 = b'F';

/// The part of one transaction that falls in one shard.
#[derive(Default)]
pub struct Commit {
    pub shard: Shard,
    /// What it read.
    pub records: Vec<Write>,
    /// For each prefix whose records it read, how many there were.
    pub prefixes: Vec<(Key, usize)>,
    pub writes: Vec<Write>,
    pub events: Vec<u8>,
    /// Whether it adds visitors or counts. A store that is full takes all other commits, since they
    /// are how room is made.
    pub grows: bool,
}

impl Commit {
    pub fn changes_anything(&self) -> bool {
        !(self.writes.is_empty() && self.events.is_empty())
    }
}

/// What to do if the store is full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfFull {
    /// Refuse the whole script, which is the only way in which the store tells that it is.
    Fail,
    /// Refuse the commits that grow, whether or not it is still full.
    Shrink,
    Commit,
}

pub struct Batch {
    pub number: u64,
    pub commits: Vec<Commit>,
}

impl Batch {
    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let size =
            |(key, value): &Write| 100 + key.bytes.len() + value.as_ref().map_or(0, Vec::len);
        let of = |commit: &Commit| {
            commit.records.iter().chain(&commit.writes).map(size).sum::<usize>()
                + commit.events.len()
        };
        self.commits.iter().map(|commit| 200 + of(commit)).sum()
    }

    /// `receipt` names the key that holds the sender's last batch.
    pub fn script(&self, receipt: &str, if_full: IfFull) -> Pipeline {
        let shards: IndexSet<Shard> = self.commits.iter().map(|commit| commit.shard).collect();
        let shared = shards.iter().flat_map(|&shard| {
            ["log", "format", "snapshot"].map(|what| names::name(shard, what).into_bytes())
        });
        let mut keys: Vec<Vec<u8>> = std::iter::once(receipt.into()).chain(shared).collect();
        let mut arguments =
            Cmd::with_capacity(3 + 9 * self.commits.len(), 200 * self.commits.len());
        arguments.arg(self.number).arg(FORMAT).arg(shards.len());
        for Commit { shard, records, prefixes, writes, events, grows } in &self.commits {
            arguments.arg(2 + 3 * shards.get_index_of(shard).unwrap_or(0));
            if *grows && if_full == IfFull::Shrink {
                arguments.arg(&[NO_ROOM]).arg("");
                continue;
            }
            // One command can check that the first record to be written is absent, and write it.
            let created = writes.first().filter(|(key, value)| {
                value.is_some() && records.iter().any(|(read, seen)| read == key && seen.is_none())
            });
            let is_created = |key: &Key| created.is_some_and(|created| created.0 == *key);
            let records = records.iter().filter(|(key, seen)| seen.is_some() || !is_created(key));
            arguments.arg(records.clone().count() + prefixes.len() + writes.len()).arg(events);
            let mut add = |operation: &str, key: &Key, value: &[u8]| {
                let (hash, field) = names::location(key);
                keys.push(hash);
                arguments.arg(operation).arg(&*field).arg(value);
            };
            prefixes.iter().for_each(|(key, size)| add("size", key, size.to_string().as_bytes()));
            records.for_each(|(key, seen)| add("is", key, seen.as_deref().unwrap_or_default()));
            for (index, (key, value)) in writes.iter().enumerate() {
                let change = match (key.collection, value) {
                    (Collection::VisitorEvents, Some(_)) => "append",
                    _ if index == 0 && created.is_some() => "create",
                    (Collection::VisitorEvents, None) => "erase",
                    (_, Some(_)) => "set",
                    (_, None) => "delete",
                };
                add(change, key, value.as_deref().unwrap_or_default());
            }
        }
        let mut pipeline = redis::pipe();
        pipeline
            .cmd("EVAL")
            .arg(if if_full == IfFull::Fail { SCRIPT } else { SCRIPT_IF_FULL })
            .arg(keys.len())
            .arg(keys);
        for argument in arguments.args_iter() {
            if let Arg::Simple(bytes) = argument {
                pipeline.arg(bytes);
            }
        }
        pipeline
    }
}
