//! Reading and trimming the log, which is one stream in each shard.

use redis::{Cmd, Value, cmd};

use super::error::unreachable;
use super::names::{self, offset_of, stream_id};
use crate::base::{Result, Shard};
use crate::store::LogBatch;
use crate::store::schema::events;

const ENTRIES_PER_READ: usize = 1_000;

/// The next entries of one shard's log.
#[derive(Clone, Copy)]
pub struct Range {
    pub shard: Shard,
    pub after: u64,
    pub end: Option<u64>,
}

impl Range {
    /// The catalog's log is read whole, so that it defines every experiment that the others count for.
    fn most(self) -> usize {
        if self.shard == Shard::CATALOG { u32::MAX as usize } else { ENTRIES_PER_READ }
    }

    /// The entry at `after` is read again, since only its absence shows that the log has been trimmed.
    pub fn command(self) -> Cmd {
        let mut range = cmd("XRANGE");
        range.arg(names::name(self.shard, "log")).arg(stream_id(self.after));
        range.arg(self.end.map_or("+".into(), stream_id)).arg("COUNT").arg(self.most());
        range
    }

    /// Takes the command's reply. A typed one would flatten the nested lists into one list of pairs.
    pub fn read(self, found: Vec<Value>) -> Result<LogBatch> {
        let Self { shard, after, .. } = self;
        let gap = after > 1 || self.end.is_some_and(|end| end > 0);
        let mut batch = LogBatch { entries: Vec::new(), more: found.len() >= self.most(), gap };
        for (i, entry) in found.into_iter().enumerate() {
            let (id, (_, bytes)): (String, (String, Vec<u8>)) =
                redis::from_redis_value(entry).map_err(unreachable)?;
            let offset =
                offset_of(&id).ok_or_else(|| unreachable("its log has a foreign entry"))?;
            batch.gap = if i == 0 { offset != after.max(1) } else { batch.gap };
            if offset > after.max(1) {
                batch.entries.push(events::decode(shard, offset, &bytes)?);
            }
        }
        Ok(batch)
    }
}

pub fn joined(batches: impl IntoIterator<Item = LogBatch>) -> LogBatch {
    batches.into_iter().fold(LogBatch::default(), |mut all, LogBatch { entries, more, gap }| {
        all.entries.extend(entries);
        LogBatch { more: all.more || more, gap: all.gap || gap, ..all }
    })
}

pub fn trim(shard: Shard, before: u64) -> Cmd {
    cmd("XTRIM").arg(names::name(shard, "log")).arg("MINID").arg(stream_id(before)).clone()
}
