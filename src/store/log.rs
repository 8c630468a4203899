//! The log of events, which each shard keeps in order.

use std::collections::hash_map;

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use super::record::{body, damaged};
use super::{Shard, encode};
use crate::experiment::{Count, Id, Result, Uid};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Counted(Uid, Count),
    /// The definition under this id was written or deleted.
    Defined(Id),
    /// A backup has replaced everything.
    Restored,
}

/// The events of the jobs that were committed together.
#[derive(Debug)]
pub struct Entry {
    pub shard: Shard,
    /// Grows from each of a shard's entries to the next.
    pub mark: u64,
    pub events: Vec<Event>,
}

impl Entry {
    /// `bytes` is any number of encoded lists of events, end to end.
    pub(super) fn decode(shard: Shard, mark: u64, mut bytes: &[u8]) -> Result<Self> {
        let mut events = Vec::new();
        while !bytes.is_empty() {
            let (more, rest): (Vec<Event>, _) =
                postcard::take_from_bytes(body(bytes)?).map_err(damaged)?;
            events.extend(more);
            bytes = rest;
        }
        Ok(Self { shard, mark, events })
    }
}

/// Encodes `events` with the counts that differ only in their tally and time added together.
pub(super) fn encode_events(events: Vec<Event>) -> Result<Vec<u8>> {
    let mut kept = Vec::with_capacity(events.len());
    let mut places = FxHashMap::with_capacity_and_hasher(events.len(), FxBuildHasher);
    for event in events {
        if let Event::Counted(uid, count) = &event {
            match places.entry((*uid, count.period, count.variant, count.segment.clone())) {
                hash_map::Entry::Vacant(place) => drop(place.insert(kept.len())),
                hash_map::Entry::Occupied(place) => {
                    if let Event::Counted(_, sum) = &mut kept[*place.get()] {
                        sum.tally += count.tally;
                        sum.time = sum.time.max(count.time);
                    }
                    continue;
                }
            }
        }
        kept.push(event);
    }
    encode(&kept)
}

#[derive(Debug, Default)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// There are more entries already.
    pub more: bool,
    /// The log no longer holds the position that was asked for, so what follows from it is void.
    pub gap: bool,
}

/// The mark of the last entry that has been read in each shard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position(Vec<u64>);

impl Position {
    pub fn mark(&self, shard: Shard) -> u64 {
        self.0.get(shard.0).copied().unwrap_or(0)
    }

    pub fn advance(&mut self, shard: Shard, mark: u64) {
        self.0.resize(self.0.len().max(shard.0 + 1), 0);
        self.0[shard.0] = self.0[shard.0].max(mark);
    }

    pub fn catch_up(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(shard, &mark)| self.advance(Shard(shard), mark));
    }

    /// Whether it is at or past `other` in every shard.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().enumerate().all(|(shard, &mark)| mark <= self.mark(Shard(shard)))
    }
}
