//! Where records live in Redis: each is a field of a hash whose name carries its shard's tag.

use std::borrow::Cow;

use crate::attribution::UnitHash;
use crate::base::{Shard, Uid};
use crate::store::schema::{Collection, Key};

/// Each shard's hash tag. The visitors' are chosen to spread evenly over a cluster's slots.
const TAGS: [&str; Shard::COUNT] = [
    "catalog", "18", "3", "65", "223", "19", "2", "64", "222", "265", "23", "218", "49", "264",
    "22", "219", "48",
];

/// An offset is a stream id: its milliseconds, and its sequence number in this many bits.
const SEQUENCE_BITS: u32 = 20;

pub fn name(shard: Shard, what: &str) -> String {
    ["banditd:{", TAGS[shard.0], "}:", what].concat()
}

fn name_with(shard: Shard, what: &str, suffix: &[u8]) -> Vec<u8> {
    [b"banditd:{", TAGS[shard.0].as_bytes(), b"}:", what.as_bytes(), b":", suffix].concat()
}

/// The hash and the field of a record. A unit's assignments share a hash, and so does each collection
/// of the catalog. A visitor's event has a stream and an id in their place.
pub fn location(key: &Key) -> (Vec<u8>, Cow<'_, [u8]>) {
    if let Some(offset) = key.event_offset() {
        let stream = name_with(key.shard(), key.collection.name(), &key.bytes[..size_of::<Uid>()]);
        return (stream, stream_id(offset).into_bytes().into());
    }
    let suffix_length =
        if key.collection.is_sharded() { key.bytes.len().min(UnitHash::BYTES) } else { 0 };
    let (suffix, field) = key.bytes.split_at(suffix_length);
    (name_with(key.shard(), key.collection.name(), suffix), field.into())
}

/// The field of a snapshot's hash under which `commit.lua` saves a record's old value.
pub fn saved_field(key: &Key) -> Vec<u8> {
    let (hash, field) = location(key);
    [&hash, &*field].concat()
}

/// Matches the hashes of a collection in every shard.
pub fn pattern(collection: Collection) -> String {
    format!("banditd:{{*}}:{}:*", collection.name())
}

/// The inverse of [`location`].
pub fn key(collection: Collection, hash: &[u8], field: &[u8]) -> Key {
    let suffix = hash.splitn(4, |&byte| byte == b':').nth(3).unwrap_or_default();
    Key { collection, bytes: [suffix, field].concat().into() }
}

/// Offset 0, where nothing has been read, becomes `0-1`: the empty entry that every log starts with.
pub fn stream_id(offset: u64) -> String {
    format!("{}-{}", offset >> SEQUENCE_BITS, offset.max(1) % (1 << SEQUENCE_BITS))
}

pub fn offset_of(id: &str) -> Option<u64> {
    let (milliseconds, sequence) = id.split_once('-')?;
    Some((milliseconds.parse::<u64>().ok()? << SEQUENCE_BITS) + sequence.parse::<u64>().ok()?)
}

/// The experiment and the shard whose events the stream of this name holds.
pub fn event_stream(stream: &[u8]) -> Option<(Uid, Shard)> {
    let shard = (0..Shard::COUNT)
        .map(Shard)
        .find(|&shard| stream.starts_with(name(shard, "").as_bytes()))?;
    Some((Uid(u64::from_be_bytes(*stream.last_chunk()?)), shard))
}
