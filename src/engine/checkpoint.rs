//! Checkpoints: each experiment's counts written whole, so that the log can be trimmed and a start
//! has little to replay.
//!
//! Any node may do a round. It first claims the position that it will trim to, and every write checks
//! that claim, so a slow node cannot put an old checkpoint over one that the log was trimmed for.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::catalog::Catalog;
use super::{Engine, Live};
use crate::experiment::{Error, History, Result, Span, Timestamp};
use crate::store::{Durability, Key, Position, Store, decode, encode};

/// A round is due after this many events, or one for every few bytes that the last round wrote.
const FEWEST_EVENTS: u64 = 100_000;
const BYTES_PER_EVENT: u64 = 16;
/// The fewest are enough once none has come for this long, as after an import.
const LULL: Span = Span::seconds(5);
const LONGEST_WAIT: Span = Span::seconds(600);
const CHUNK_BYTES: usize = 1 << 20;

/// Counts, and how far into the log they reach.
pub type Checkpoint = (Position, History);

fn floor_key() -> Key {
    Key::meta("floor")
}

fn claim_key() -> Key {
    Key::meta("checkpointing")
}

/// The position up to which checkpoints hold every count.
pub async fn floor(store: &dyn Store) -> Result<Position> {
    store.get(&floor_key()).await?.map_or_else(|| Ok(Position::default()), |bytes| decode(&bytes))
}

pub struct Schedule {
    last: Timestamp,
    bytes: u64,
    floor: Option<Position>,
    /// The backlog at the last look, and since when it has been that.
    seen: (u64, Timestamp),
}

impl Schedule {
    pub fn new(now: Timestamp) -> Self {
        Self { last: now, bytes: 0, floor: None, seen: (0, now) }
    }

    fn is_due(&mut self, backlog: u64, now: Timestamp) -> bool {
        if backlog != self.seen.0 {
            self.seen = (backlog, now);
        }
        let worth_writing = if now - self.seen.1 > LULL { 0 } else { self.bytes / BYTES_PER_EVENT };
        backlog >= FEWEST_EVENTS.max(worth_writing)
            || (backlog > 0 && now - self.last > LONGEST_WAIT)
    }
}

impl Live {
    /// Its checkpoint, and the version of the ledger that it holds.
    pub(super) fn checkpoint(&self) -> Result<(Vec<u8>, u64)> {
        let ledger = self.ledger.lock();
        Ok((encode(&(&ledger.position, &ledger.history))?, ledger.version))
    }
}

impl Engine {
    pub(super) async fn checkpoint_if_due(&self, schedule: &mut Schedule) -> Result<()> {
        let backlog = self.catalog.load().backlog.load(Relaxed);
        if !schedule.is_due(backlog, self.now()) {
            return Ok(());
        }
        // Where the floor has moved, another node has done the round.
        let stored = floor(&*self.store).await?;
        if schedule.floor.as_ref().is_none_or(|seen| *seen == stored) {
            schedule.bytes = self.checkpoint().await?;
        }
        self.catalog.load().backlog.store(0, Relaxed);
        (schedule.last, schedule.floor) = (self.now(), Some(floor(&*self.store).await?));
        Ok(())
    }

    /// Returns how many bytes it wrote.
    pub(super) async fn checkpoint(&self) -> Result<u64> {
        let overtaken = || Error::Stale("another node is writing one".into());
        self.store.secure().await?;
        let (catalog, position) = self.sync().await?;
        let claim = position.clone();
        self.transact(Durability::Synced, move |transaction| {
            let claimed: Position = transaction.get(&claim_key())?.unwrap_or_default();
            if claim.covers(&claimed) {
                transaction.put(claim_key(), &claim)
            } else {
                Err(overtaken())
            }
        })
        .await?;

        // What is written from here on is no older than anything that another node has written.
        self.sync().await?;
        let (mut waiting, mut bytes) = (catalog.all(), 0);
        loop {
            let chunk;
            (waiting, chunk) = self.compute(move || next_chunk(waiting)).await?;
            self.confirm(&catalog).await?;
            bytes += chunk.iter().map(|(_, bytes, _)| bytes.len() as u64).sum::<u64>();
            let (chunk, is_last, claim) = (Arc::new(chunk), waiting.is_empty(), position.clone());
            let written = chunk.clone();
            let write = self.transact(Durability::Synced, move |transaction| {
                if transaction.get(&claim_key())?.as_ref() != Some(&claim) {
                    return Err(overtaken());
                }
                let former: Position = transaction.get(&floor_key())?.unwrap_or_default();
                for (live, bytes, _) in written.iter() {
                    transaction.put_bytes(Key::checkpoint(live.uid), bytes.clone());
                }
                transaction.put(floor_key(), if is_last { &claim } else { &former })?;
                Ok(former)
            });
            let former = write.await?;
            chunk.iter().for_each(|(live, _, version)| live.ledger.lock().saved_version = *version);
            if is_last {
                // Other nodes may be a little behind, so a shared log keeps one more round.
                let keep_from = if self.store.is_shared() { &former } else { &position };
                return self.store.trim(keep_from).await.map(|()| bytes);
            }
        }
    }

    /// Makes sure that no failover can take back anything that `catalog` has counted so far.
    async fn confirm(&self, catalog: &Arc<Catalog>) -> Result<()> {
        self.store.secure().await?;
        let is_same = Arc::ptr_eq(catalog, &self.sync().await?.0);
        is_same.then_some(()).ok_or_else(|| Error::Stale("the counts were read anew".into()))
    }
}

type Chunk = Vec<(Arc<Live>, Vec<u8>, u64)>;

/// Takes experiments from `waiting` until the checkpoints of those that changed fill a chunk.
fn next_chunk(mut waiting: Vec<Arc<Live>>) -> Result<(Vec<Arc<Live>>, Chunk)> {
    let (mut chunk, mut size) = (Chunk::new(), 0);
    while size < CHUNK_BYTES
        && let Some(live) = waiting.pop()
    {
        let is_saved = |ledger: &super::ledger::Ledger| ledger.version == ledger.saved_version;
        if !is_saved(&live.ledger.lock()) {
            let (bytes, version) = live.checkpoint()?;
            size += bytes.len() + 200;
            chunk.push((live, bytes, version));
        }
    }
    Ok((waiting, chunk))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_checkpoint_waits_for_a_lull_or_for_as_many_events_as_pay_for_it() {
        let at = |seconds| Timestamp(0) + Span::seconds(seconds);
        let mut schedule = Schedule { bytes: 16_000_000, ..Schedule::new(at(0)) };
        let looks =
            [(10, 1), (10, 9), (200_000, 10), (300_000, 20), (300_000, 26), (1_000_000, 27)];
        let due = looks.map(|(backlog, seconds)| schedule.is_due(backlog, at(seconds)));
        assert_eq!(due, [false, false, false, false, true, true]);
    }
}
