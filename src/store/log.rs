//! The log of events, which each shard keeps in order.

use crate::base::{Id, Shard, Uid};
use crate::counts::Count;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Counted(Uid, Count),
    /// The definition under this id was written or deleted.
    Defined(Id),
    /// A backup has replaced everything.
    Restored,
}

/// The events of the jobs that were committed together.
#[derive(Debug)]
pub struct LogEntry {
    pub shard: Shard,
    /// Grows from each of a shard's entries to the next.
    pub offset: u64,
    pub events: Vec<Event>,
    /// Whether a newer banditd put more in it than `events` hold.
    pub has_unknown_fields: bool,
}

#[derive(Debug, Default)]
pub struct LogBatch {
    pub entries: Vec<LogEntry>,
    /// There are more entries already.
    pub more: bool,
    /// The log has been trimmed past the offsets that were asked for, so some entries are missing.
    pub gap: bool,
}

/// The offset of the last entry that has been read in each shard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets(pub(super) Vec<u64>);

impl Offsets {
    pub fn of(&self, shard: Shard) -> u64 {
        self.0.get(shard.0).copied().unwrap_or(0)
    }

    pub fn advance(&mut self, shard: Shard, offset: u64) {
        self.0.resize(self.0.len().max(shard.0 + 1), 0);
        self.0[shard.0] = self.0[shard.0].max(offset);
    }

    pub fn catch_up(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(shard, &offset)| self.advance(Shard(shard), offset));
    }

    /// Whether it is at or past `other` in every shard.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().enumerate().all(|(shard, &offset)| offset <= self.of(Shard(shard)))
    }
}
