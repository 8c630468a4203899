//! Reading and trimming the log, which is one stream in each shard.

use redis::cmd;

use super::error::unreachable;
use super::names;
use super::pool::ConnectionPool;
use crate::base::{Result, Shard};
use crate::store::LogBatch;
use crate::store::schema::events;

/// An offset is a stream id: its milliseconds, and its sequence number in this many bits.
const SEQUENCE_BITS: u32 = 20;

/// Offset 0, where nothing has been read, becomes `0-1`: the empty entry that every log starts with.
fn stream_id(offset: u64) -> String {
    format!("{}-{}", offset >> SEQUENCE_BITS, offset.max(1) % (1 << SEQUENCE_BITS))
}

fn offset_of(id: &str) -> Option<u64> {
    let (milliseconds, sequence) = id.split_once('-')?;
    Some((milliseconds.parse::<u64>().ok()? << SEQUENCE_BITS) + sequence.parse::<u64>().ok()?)
}

/// The entry at `after` is read again, since only its absence shows that the log has been trimmed.
pub async fn follow(
    pool: &ConnectionPool,
    shard: Shard,
    after: u64,
    most: usize,
) -> Result<LogBatch> {
    let mut range = cmd("XRANGE");
    range.arg(names::name(shard, "log")).arg(stream_id(after)).arg("+").arg("COUNT").arg(most);
    // A typed reply would flatten the nested lists into one list of pairs.
    let found: Vec<redis::Value> = pool.probe(shard, range).await?;
    let mut batch = LogBatch { entries: Vec::new(), more: found.len() >= most, gap: after > 1 };
    for (i, entry) in found.into_iter().enumerate() {
        let (id, (_, bytes)): (String, (String, Vec<u8>)) =
            redis::from_redis_value(entry).map_err(unreachable)?;
        let offset = offset_of(&id).ok_or_else(|| unreachable("its log has a foreign entry"))?;
        batch.gap = if i == 0 { offset != after.max(1) } else { batch.gap };
        if offset > after.max(1) {
            batch.entries.push(events::decode(shard, offset, &bytes)?);
        }
    }
    Ok(batch)
}

pub async fn trim(pool: &ConnectionPool, shard: Shard, before: u64) -> Result<()> {
    let mut trim = cmd("XTRIM");
    trim.arg(names::name(shard, "log")).arg("MINID").arg(stream_id(before));
    pool.read(shard, trim).await
}
