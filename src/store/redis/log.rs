//! Reading and trimming the log, which is one stream in each shard.

use redis::streams::{StreamId, StreamReadReply};
use redis::{Cmd, cmd};

use super::error::unreachable;
use super::names::{self, offset_of, stream_id};
use crate::base::{Result, Shard};
use crate::store::schema::events;
use crate::store::{LogBatch, Offsets};

const ENTRIES_PER_READ: usize = 1_000;

/// Asks for the next entries of one shard's log, up to the offset `end`. The entry at `after` is read
/// again, since only its absence shows that the log has been trimmed.
pub fn range(shard: Shard, after: u64, end: u64) -> Cmd {
    cmd("XRANGE")
        .arg(names::name(shard, "log"))
        .arg(stream_id(after))
        .arg(stream_id(end))
        .arg("COUNT")
        .arg(ENTRIES_PER_READ)
        .clone()
}

/// Asks the same of several shards of one server, with no end.
pub fn tails(shards: &[Shard], after: &Offsets) -> Cmd {
    let mut command = cmd("XREAD");
    command.arg("COUNT").arg(ENTRIES_PER_READ).arg("STREAMS");
    shards.iter().for_each(|&shard| _ = command.arg(names::name(shard, "log")));
    for after in shards.iter().map(|&shard| after.of(shard)) {
        command.arg(if after > 1 { stream_id(after - 1) } else { "0".into() });
    }
    command
}

/// Takes the reply to [`tails`].
pub fn read_tails(
    shards: &[Shard],
    after: &Offsets,
    reply: Option<StreamReadReply>,
) -> Result<Vec<LogBatch>> {
    let mut streams = reply.unwrap_or_default().keys;
    let batch = |&shard: &Shard| {
        let name = names::name(shard, "log");
        let found = streams
            .iter_mut()
            .find(|stream| stream.key == name)
            .map(|stream| std::mem::take(&mut stream.ids));
        read(shard, after.of(shard), 0, found.unwrap_or_default())
    };
    shards.iter().map(batch).collect()
}

/// Takes the entries that were `found` in one shard, whose log is known to reach to `end`.
pub fn read(shard: Shard, after: u64, end: u64, found: Vec<StreamId>) -> Result<LogBatch> {
    let mut batch = LogBatch {
        entries: Vec::new(),
        more: found.len() >= ENTRIES_PER_READ,
        gap: after > 1 || end > 0,
    };
    let foreign = || unreachable("its log has a foreign entry");
    for (i, entry) in found.into_iter().enumerate() {
        let offset = offset_of(&entry.id).ok_or_else(foreign)?;
        batch.gap = if i == 0 { offset != after.max(1) } else { batch.gap };
        if offset > after.max(1) {
            batch.entries.push(events::decode(
                shard,
                offset,
                &entry.get::<Vec<u8>>("events").ok_or_else(foreign)?,
            )?);
        }
    }
    Ok(batch)
}

/// The catalog's batch is the first. Until that is read to its end the others wait, since they may
/// count for experiments that it has yet to define.
pub fn joined(mut batches: Vec<LogBatch>) -> LogBatch {
    if batches[0].more {
        batches.truncate(1);
    }
    batches.into_iter().fold(LogBatch::default(), |mut all, LogBatch { entries, more, gap }| {
        all.entries.extend(entries);
        LogBatch { more: all.more || more, gap: all.gap || gap, ..all }
    })
}

pub fn trim(shard: Shard, before: u64) -> Cmd {
    cmd("XTRIM").arg(names::name(shard, "log")).arg("MINID").arg(stream_id(before)).clone()
}
