//! Where records live in Redis: each is a field of a hash whose name carries its shard's tag.

use crate::store::{Key, Shard, Table, Unit};

/// After the catalog's, these hash to the middle of each sixteenth of a cluster's slots.
const TAGS: [&str; Shard::COUNT] = [
    "catalog", "18", "3", "65", "223", "19", "2", "64", "222", "265", "23", "218", "49", "264",
    "22", "219", "48",
];

pub fn name(shard: Shard, what: &str) -> String {
    format!("banditd:{{{}}}:{what}", TAGS[shard.0])
}

/// The hash and the field of a record. A unit's assignments share a hash, and so does each table
/// of the catalog.
pub fn place(key: &Key) -> (Vec<u8>, &[u8]) {
    let row_length = if key.table.is_spread() { key.bytes.len().min(Unit::BYTES) } else { 0 };
    let (row, field) = key.bytes.split_at(row_length);
    ([name(key.shard(), key.table.name()).as_bytes(), b":", row].concat(), field)
}

/// Matches the hashes of a table in every shard.
pub fn pattern(table: Table) -> String {
    format!("banditd:{{*}}:{}:*", table.name())
}

/// The inverse of [`place`].
pub fn key(table: Table, hash: &[u8], field: &[u8]) -> Key {
    let row = hash.splitn(4, |&byte| byte == b':').nth(3).unwrap_or_default();
    Key { table, bytes: [row, field].concat() }
}
