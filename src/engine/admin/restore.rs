//! Restoring a backup.
//!
//! Records that nothing refers to yet are written first, under a lease that keeps the sweep away.
//! One last transaction writes the definitions, so the experiments appear together or not at all.

use std::fs::File;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

use super::backup::COPIED;
use crate::base::{Error, Result, Shard, Span, Timestamp};
use crate::engine::Engine;
use crate::experiment::Experiment;
use crate::store::Durability::Synced;
use crate::store::schema::backup::BackupReader;
use crate::store::schema::{Checkpoint, Collection, Lease, Record, keys};
use crate::store::{Event, Records, Transaction, Write};

/// A restore that has not renewed its lease for this long has died.
const LEASE: Span = Span::seconds(120);

/// Returns how many experiments it restored.
pub async fn restore(engine: &Engine, file: File) -> Result<usize> {
    let mut backup = engine.compute(move || BackupReader::open(file)).await?;
    let holder: u64 = rand::random();
    stage(engine, holder, Vec::new()).await?;
    // A deleted experiment may have left records behind, which its restored copy would take as its own.
    let mut leftovers = engine.store.scan(COPIED);
    while let Some(records) = leftovers.try_next().await? {
        stage(engine, holder, records.into_iter().map(|(key, _)| (key, None)).collect()).await?;
    }
    let ((_, offsets), mut last, mut staged) = (engine.sync().await?, Records::new(), Vec::new());
    while let Some(records) = backup.next_frame()? {
        for (key, bytes) in records {
            match key.collection {
                Collection::Meta | Collection::Definitions => last.push((key, bytes)),
                Collection::Checkpoints => {
                    staged.push((key, Some(Checkpoint::with_offsets(&bytes, &offsets)?)))
                }
                _ => staged.push((key, Some(bytes))),
            }
        }
        if staged.len() >= 1_000 {
            stage(engine, holder, std::mem::take(&mut staged)).await?;
        }
    }
    stage(engine, holder, staged).await?;
    // A backup may have a record twice.
    last.sort_unstable();
    last.dedup();
    let definitions = last.iter().filter(|(key, _)| key.collection == Collection::Definitions);
    let count = definitions
        .map(|(_, bytes)| Experiment::decode(bytes).map(|_| 1))
        .sum::<Result<usize>>()?;
    let now = engine.now();
    let finish = engine.store.transact(Synced, move |transaction| {
        require_restorable(transaction, holder, now)?;
        last.iter().for_each(|(key, bytes)| transaction.put_bytes(key.clone(), bytes.clone()));
        transaction.log(Shard::CATALOG, Event::Restored);
        transaction.put(keys::experiment_count(), &(count as u64))?;
        transaction.delete(keys::restore_lease().raw);
        transaction.put(keys::last_restore(), &holder)
    });
    finish.await?;
    engine.sync().await.map(|_| count)
}

/// Takes or renews the lease, and then applies `writes`.
async fn stage(engine: &Engine, holder: u64, writes: Vec<Write>) -> Result<()> {
    let now = engine.now();
    let renew = engine.store.transact(Synced, move |transaction| {
        require_restorable(transaction, holder, now)?;
        transaction.put(keys::restore_lease(), &Lease { holder, until: now + LEASE })
    });
    renew.await?;
    let write = |(key, bytes): Write| {
        engine.store.transact(Synced, move |transaction| {
            match bytes.clone() {
                Some(bytes) => transaction.put_bytes(key.clone(), bytes),
                None => transaction.delete(key.clone()),
            }
            Ok(())
        })
    };
    for writes in writes.chunks(4_000) {
        try_join_all(writes.iter().cloned().map(write)).await?;
    }
    Ok(())
}

/// Fails unless the server is empty, and no other restore is under way.
fn require_restorable(
    transaction: &mut Transaction<'_>,
    holder: u64,
    now: Timestamp,
) -> Result<()> {
    require_lapsed(
        transaction.get(&keys::restore_lease())?.filter(|lease| lease.holder != holder),
        now,
    )?;
    match transaction.get(&keys::experiment_count())?.unwrap_or(0) {
        0 => Ok(()),
        count => Err(Error::Precondition(format!(
            "a backup is restored only into a server without experiments, and this one has {count}"
        ))),
    }
}

pub async fn require_no_restore(engine: &Engine) -> Result<()> {
    require_lapsed(engine.store.get(&keys::restore_lease()).await?, engine.now())
}

fn require_lapsed(lease: Option<Lease>, now: Timestamp) -> Result<()> {
    lease.is_none_or(|lease| lease.until <= now).then_some(()).ok_or_else(|| {
        Error::Precondition(
            "a backup is being restored; if that was cut off, wait two minutes".into(),
        )
    })
}
