//! The keys of the log, which is a collection with one record for each group of jobs.

use super::disk::KeyRange;
use crate::store::schema::{Collection, Key};

pub fn log_key(offset: u64) -> Key {
    Key { collection: Collection::Log, bytes: offset.to_be_bytes()[..].into() }
}

pub fn offset_of(key: &Key) -> u64 {
    key.bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

pub fn log_range(start: u64, end: u64) -> KeyRange {
    KeyRange {
        collection: Collection::Log,
        start: log_key(start).bytes.to_vec(),
        end: log_key(end).bytes.to_vec(),
    }
}
