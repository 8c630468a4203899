//! Checkpoints: each experiment's counts written whole, so that the log can be trimmed and a start
//! has little to replay.
//!
//! Any node may write a round of them. It first stores the low watermark that the round will lead
//! to, and each write checks that no other node has stored a later one. A slow node therefore
//! cannot overwrite a newer checkpoint whose part of the log is gone.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::{Error, Result, Span, Timestamp};
use crate::engine::state::Catalog;
use crate::engine::{Engine, ExperimentState};
use crate::store::Durability::Synced;
use crate::store::Offsets;
use crate::store::schema::keys;

/// A round is due after this many events.
const FEWEST_EVENTS: u64 = 100_000;
/// After a large round, the next waits for one event for every this many bytes that it wrote.
const BYTES_PER_EVENT: u64 = 16;
/// That longer wait ends once no event has come for this long, as after an import.
const IDLE: Span = Span::seconds(5);
const LONGEST_WAIT: Span = Span::seconds(600);
const CHUNK_BYTES: usize = 1 << 20;

pub struct CheckpointSchedule {
    /// When the last round ended, how much it wrote, and the low watermark after it.
    last: Timestamp,
    bytes: u64,
    low_watermark: Option<Offsets>,
    /// The backlog at the last look, and since when it has been that.
    seen: (u64, Timestamp),
}

impl CheckpointSchedule {
    pub fn new(now: Timestamp) -> Self {
        Self { last: now, bytes: 0, low_watermark: None, seen: (0, now) }
    }

    fn is_due(&mut self, backlog: u64, now: Timestamp) -> bool {
        if backlog != self.seen.0 {
            self.seen = (backlog, now);
        }
        let worth_writing = if now - self.seen.1 > IDLE { 0 } else { self.bytes / BYTES_PER_EVENT };
        backlog >= FEWEST_EVENTS.max(worth_writing)
            || (backlog > 0 && now - self.last > LONGEST_WAIT)
    }

    pub async fn run_if_due(&mut self, engine: &Engine) -> Result<()> {
        if !self.is_due(engine.catalog().backlog.load(Relaxed), engine.clock.monotonic()) {
            return Ok(());
        }
        // If the low watermark has moved, another node has done this round.
        let stored = low_watermark(engine).await?;
        if self.low_watermark.as_ref().is_none_or(|seen| *seen == stored) {
            self.bytes = checkpoint(engine).await?;
        }
        engine.catalog().backlog.store(0, Relaxed);
        (self.last, self.low_watermark) =
            (engine.clock.monotonic(), Some(low_watermark(engine).await?));
        Ok(())
    }
}

async fn low_watermark(engine: &Engine) -> Result<Offsets> {
    engine.store.get(&keys::low_watermark()).await.map(Option::unwrap_or_default)
}

/// Writes one round, and returns how many bytes that was.
pub async fn checkpoint(engine: &Engine) -> Result<u64> {
    let overtaken = || Error::Stale("another node is writing one".into());
    // A node that cannot finish a round must not interrupt one that can.
    engine.catalog().require_all_counts()?;
    engine.store.flush().await?;
    let (catalog, offsets) = engine.sync().await?;
    let target = offsets.clone();
    let announce = engine.store.transact(Synced, move |transaction| {
        let announced = transaction.get(&keys::next_low_watermark())?.unwrap_or_default();
        if !target.covers(&announced) {
            return Err(overtaken());
        }
        transaction.put(keys::next_low_watermark(), &target)
    });
    announce.await?;

    // After this, what this node holds is no older than anything that another has written.
    engine.sync().await?;
    let (mut waiting, mut bytes) = (catalog.all(), 0);
    loop {
        let chunk;
        (waiting, chunk) = engine.compute(move || Ok(next_chunk(waiting))).await?;
        confirm(engine, &catalog).await?;
        bytes += chunk.iter().map(|(_, bytes, _)| bytes.len() as u64).sum::<u64>();
        let (chunk, is_last, target) = (Arc::new(chunk), waiting.is_empty(), offsets.clone());
        let written = chunk.clone();
        let write = engine.store.transact(Synced, move |transaction| {
            if transaction.get(&keys::next_low_watermark())?.as_ref() != Some(&target) {
                return Err(overtaken());
            }
            let former = transaction.get(&keys::low_watermark())?.unwrap_or_default();
            for (state, bytes, _) in written.iter() {
                transaction.put_bytes(keys::checkpoint(state.uid).raw, bytes.clone());
            }
            transaction.put(keys::low_watermark(), if is_last { &target } else { &former })?;
            Ok(former)
        });
        let former = write.await?;
        chunk.iter().for_each(|(state, _, version)| state.aggregates().saved_version = *version);
        if is_last {
            // Other nodes may be a little behind, so a shared log keeps one more round.
            let keep_from = if engine.store.is_shared() { &former } else { &offsets };
            return engine.store.trim(keep_from).await.map(|()| bytes);
        }
    }
}

/// Makes sure that `catalog` lacks no count, and holds none that a failover could take back.
async fn confirm(engine: &Engine, catalog: &Arc<Catalog>) -> Result<()> {
    engine.store.flush().await?;
    if !Arc::ptr_eq(catalog, &engine.sync().await?.0) {
        return Err(Error::Stale("the counts were read again".into()));
    }
    catalog.require_all_counts()
}

/// Experiments, each with its checkpoint and the version of its counts that that holds.
type Chunk = Vec<(Arc<ExperimentState>, Vec<u8>, u64)>;

/// Takes experiments from `waiting` until the checkpoints of those that changed fill a chunk.
fn next_chunk(mut waiting: Vec<Arc<ExperimentState>>) -> (Vec<Arc<ExperimentState>>, Chunk) {
    let (mut chunk, mut size) = (Chunk::new(), 0);
    while size < CHUNK_BYTES
        && let Some(state) = waiting.pop()
    {
        if state.has_unsaved_counts() {
            let (bytes, version) = state.checkpoint();
            size += bytes.len() + 200;
            chunk.push((state, bytes, version));
        }
    }
    (waiting, chunk)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_checkpoint_waits_until_the_log_is_idle_or_has_grown_in_proportion() {
        let at = |seconds| Timestamp(0) + Span::seconds(seconds);
        let mut schedule =
            CheckpointSchedule { bytes: 16_000_000, ..CheckpointSchedule::new(at(0)) };
        let looks =
            [(10, 1), (10, 9), (200_000, 10), (300_000, 20), (300_000, 26), (1_000_000, 27)];
        let due = looks.map(|(backlog, seconds)| schedule.is_due(backlog, at(seconds)));
        assert_eq!(due, [false, false, false, false, true, true]);
    }
}
