//! A numbered batch of commits, as `commit.lua` takes it. Sending one twice does no harm.

use redis::Pipeline;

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
    pub fn script(&self, shard: Shard, receipt: &str, if_full: IfFull) -> Pipeline {
        let shared =
            ["log", "format", "snapshot"].map(|what| names::name(shard, what).into_bytes());
        let mut keys: Vec<Vec<u8>> = std::iter::once(receipt.into()).chain(shared).collect();
        let number = |number: usize| number.to_string().into_bytes();
        let mut arguments = vec![self.number.to_string().into_bytes(), number(FORMAT.into())];
        for Commit { records, prefixes, writes, events, grows } in &self.commits {
            let checks = number(records.len() + prefixes.len());
            if *grows && if_full == IfFull::Shrink {
                arguments.extend([vec![NO_ROOM], number(0), Vec::new()]);
                continue;
            }
            arguments.extend([checks, number(writes.len()), events.clone()]);
            let value = |value: &Option<Vec<u8>>| value.clone().unwrap_or_default();
            let change = |key: &Key, value: &Option<_>| match (key.collection, value) {
                (Collection::VisitorEvents, Some(_)) => "append",
                (Collection::VisitorEvents, None) => "erase",
                (_, Some(_)) => "set",
                (_, None) => "delete",
            };
            let operations = (records.iter().map(|(key, seen)| ("is", key, value(seen))))
                .chain(prefixes.iter().map(|(key, size)| ("size", key, number(*size))))
                .chain(writes.iter().map(|(key, new)| (change(key, new), key, value(new))));
            for (operation, key, value) in operations {
                let (hash, field) = names::location(key);
                keys.push(hash);
                arguments.extend([operation.into(), number(keys.len()), field.to_vec(), value]);
            }
        }
        let (mut pipeline, script) =
            (redis::pipe(), if if_full == IfFull::Fail { SCRIPT } else { SCRIPT_IF_FULL });
        pipeline.cmd("EVAL").arg(script).arg(keys.len()).arg(keys).arg(arguments);
        pipeline
    }
}
