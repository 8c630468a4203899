//! Where records live in Redis: each is a field of a hash whose name carries its shard's tag.

use crate::attribution::UnitHash;
use crate::base::Shard;
use crate::store::schema::{Collection, Key};

/// Each shard's hash tag. The visitors' are chosen to spread evenly over a cluster's slots.
const TAGS: [&str; Shard::COUNT] = [
    "catalog", "18", "3", "65", "223", "19", "2", "64", "222", "265", "23", "218", "49", "264",
    "22", "219", "48",
];

pub fn name(shard: Shard, what: &str) -> String {
    format!("banditd:{{{}}}:{what}", TAGS[shard.0])
}

/// The hash and the field of a record. A unit's assignments share a hash, and so does each collection
/// of the catalog.
pub fn location(key: &Key) -> (Vec<u8>, &[u8]) {
    let suffix_length =
        if key.collection.is_sharded() { key.bytes.len().min(UnitHash::BYTES) } else { 0 };
    let (suffix, field) = key.bytes.split_at(suffix_length);
    ([name(key.shard(), key.collection.name()).as_bytes(), b":", suffix].concat(), field)
}

/// The field of a snapshot's hash under which `commit.lua` saves a record's old value.
pub fn saved_field(key: &Key) -> Vec<u8> {
    let (hash, field) = location(key);
    [&hash, field].concat()
}

/// Matches the hashes of a collection in every shard.
pub fn pattern(collection: Collection) -> String {
    format!("banditd:{{*}}:{}:*", collection.name())
}

/// The inverse of [`location`].
pub fn key(collection: Collection, hash: &[u8], field: &[u8]) -> Key {
    let suffix = hash.splitn(4, |&byte| byte == b':').nth(3).unwrap_or_default();
    Key { collection, bytes: [suffix, field].concat() }
}
