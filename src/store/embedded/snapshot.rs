//! Reading whole collections and the log, a page at a time, as they stood at one instant.

use futures_util::stream::{self, BoxStream, StreamExt};

use super::disk::{Cursor, KeyRange, View, unreadable};
use super::log::{log_range, offset_of};
use crate::base::{Result, Shard};
use crate::store::job::stopped;
use crate::store::schema::{Collection, events};
use crate::store::{LogBatch, Offsets, Records, Snapshot};

const PAGE_RECORDS: usize = 2_000;
const PAGE_BYTES: usize = 1 << 20;
/// The log's events grow tenfold when they are decoded, and should still fit in a core's cache.
const LOG_PAGE_BYTES: usize = 64 << 10;

pub struct DiskSnapshot(pub View);

#[async_trait::async_trait]
impl Snapshot for DiskSnapshot {
    fn scan(&self, collections: &'static [Collection]) -> BoxStream<'static, Result<Records>> {
        let read = |&collection| self.0(KeyRange::under(collection, &[]));
        let cursors: Vec<Cursor> = collections.iter().map(read).collect();
        let step = |mut cursor: Cursor| {
            unblock(move || {
                let (records, _) = next_page(&mut cursor, PAGE_BYTES)?;
                Ok((!records.is_empty()).then_some((records, cursor)))
            })
        };
        stream::try_unfold(Box::new(cursors.into_iter().flatten()) as Cursor, step).boxed()
    }

    async fn follow(&self, after: &Offsets) -> Result<LogBatch> {
        let after = after.of(Shard::CATALOG);
        let (records, more) = next_page(&mut self.0(log_range(after, u64::MAX)), LOG_PAGE_BYTES)?;
        let gap = records.first().map_or(after > 0, |(key, _)| offset_of(key) != after.max(1));
        let entries = (records.iter().filter(|(key, _)| offset_of(key) > after))
            .map(|(key, bytes)| events::decode(Shard::CATALOG, offset_of(key), bytes));
        Ok(LogBatch { entries: entries.collect::<Result<_>>()?, more, gap })
    }
}

/// The next records of `cursor`, and whether they fill a page.
fn next_page(cursor: &mut Cursor, most_bytes: usize) -> Result<(Records, bool)> {
    let (mut records, mut bytes) = (Records::new(), 0);
    for record in cursor {
        let (key, value) = record.map_err(unreadable)?;
        // The first record is not counted: in the log it has been read before, and may be large.
        bytes += if records.is_empty() { 0 } else { value.len() };
        records.push((key, value));
        if records.len() >= PAGE_RECORDS || bytes >= most_bytes {
            return Ok((records, true));
        }
    }
    Ok((records, false))
}

pub async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(stopped()))
}
