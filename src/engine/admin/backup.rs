//! Writing a backup.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::mpsc;

use super::events::Erasure;
use crate::base::{Error, Result, Shard, Timestamp, Uid};
use crate::counts::Count;
use crate::engine::{Aggregates, Engine};
use crate::experiment::Experiment;
use crate::store::schema::backup::BackupWriter;
use crate::store::schema::{Checkpoint, Collection, Record, keys};
use crate::store::{Event, Offsets, Snapshot};

const CHUNK_BYTES: usize = 1 << 20;
/// A snapshot makes the store keep old values, so a caller who reads nothing for this long loses it.
const LONGEST_STALL: Duration = Duration::from_secs(300);

/// The collections that a backup copies record by record.
pub(super) const COPIED: &[Collection] = &[
    Collection::Imports,
    Collection::Revisions,
    Collection::Assignments,
    Collection::AttributionStates,
    Collection::Links,
    Collection::Rankings,
    Collection::VisitorEvents,
];

/// The chunks of a backup of the store as it stands at one instant, which is after the call.
pub fn backup(engine: &Arc<Engine>) -> mpsc::Receiver<Result<Vec<u8>>> {
    let (source, (chunks, receiver)) = (engine.clone(), mpsc::channel(2));
    engine.spawn(async move {
        if let Err(error) = write(&source, &chunks).await {
            let _ = chunks.send(Err(error)).await;
        }
    });
    receiver
}

/// An experiment's counts in the log, each with its place there.
type Logged = Vec<(Shard, u64, Count)>;

async fn write(engine: &Engine, chunks: &mpsc::Sender<Result<Vec<u8>>>) -> Result<()> {
    let (mut writer, header) = BackupWriter::start();
    send(chunks, &header).await?;
    let snapshot = engine.store.snapshot().await?;
    engine.sync().await?.0.require_all_counts()?;
    let mut meta = snapshot.scan(&[Collection::Meta]).try_concat().await?;
    let low_watermark = meta.iter().find(|(key, _)| *key == keys::low_watermark().raw);
    let low_watermark = low_watermark.map(|(_, bytes)| Offsets::decode(bytes)).transpose()?;
    // The log comes first, since a shared one may be trimmed later.
    let mut logged = read_log(&*snapshot, low_watermark.unwrap_or_default()).await?;
    meta.retain(|(key, _)| key.is_backed_up_meta());
    send(chunks, &writer.frame(meta)?).await?;

    // The definitions of the experiments whose checkpoints lack counts that the log has.
    let mut behind: FxHashMap<Uid, (Experiment, Logged)> = FxHashMap::default();
    let mut pages = snapshot.scan(&[Collection::Definitions]);
    while let Some(records) = pages.try_next().await? {
        for (_, bytes) in &records {
            let experiment = Experiment::decode(bytes)?;
            behind.extend(
                logged.remove(&experiment.uid).map(|counts| (experiment.uid, (experiment, counts))),
            );
        }
        send(chunks, &writer.frame(records)?).await?;
    }
    let (mut pages, now) = (snapshot.scan(&[Collection::Checkpoints]), engine.now());
    let mut seen = FxHashSet::default();
    while let Some(records) = pages.try_next().await? {
        for (key, mut bytes) in records {
            let Some(uid) = key.uid().filter(|&uid| seen.insert(uid)) else { continue };
            if let Some((experiment, counts)) = behind.remove(&uid) {
                let update =
                    move || Ok(with_counts(Checkpoint::decode(&bytes)?, experiment, &counts, now));
                bytes = engine.compute(update).await?;
            }
            send(chunks, &writer.frame(vec![(key, bytes)])?).await?;
        }
    }
    for (uid, (experiment, counts)) in behind {
        let first = move || Ok(with_counts(Checkpoint::default(), experiment, &counts, now));
        let record = (keys::checkpoint(uid).raw, engine.compute(first).await?);
        send(chunks, &writer.frame(vec![record])?).await?;
    }
    let (mut pages, erasure) = (snapshot.scan(COPIED), Erasure::load(engine).await?);
    while let Some(mut records) = pages.try_next().await? {
        records.retain(|record| !erasure.covers_record(&engine.catalog(), record, now));
        send(chunks, &writer.frame(records)?).await?;
    }
    send(chunks, &writer.finish()).await
}

async fn send(chunks: &mpsc::Sender<Result<Vec<u8>>>, bytes: &[u8]) -> Result<()> {
    for chunk in bytes.chunks(CHUNK_BYTES) {
        let sent = chunks.send_timeout(Ok(chunk.to_vec()), LONGEST_STALL).await;
        sent.map_err(|_| Error::Unavailable("the caller has stopped reading".into()))?;
    }
    Ok(())
}

async fn read_log(snapshot: &dyn Snapshot, mut offsets: Offsets) -> Result<FxHashMap<Uid, Logged>> {
    let mut logged: FxHashMap<Uid, Logged> = FxHashMap::default();
    loop {
        let batch = snapshot.follow(&offsets).await?;
        if batch.gap {
            return Err(Error::Unavailable(
                "the log was trimmed while it was being read; try again".into(),
            ));
        }
        for entry in batch.entries {
            offsets.advance(entry.shard, entry.offset);
            for event in entry.events {
                if let Event::Counted(uid, count) = event {
                    logged.entry(uid).or_default().push((entry.shard, entry.offset, count));
                }
            }
        }
        if !batch.more {
            return Ok(logged);
        }
    }
}

/// `checkpoint` with those of the `logged` counts that it lacks, encoded. A restore sets its offsets.
fn with_counts(
    checkpoint: Checkpoint,
    experiment: Experiment,
    logged: &Logged,
    now: Timestamp,
) -> Vec<u8> {
    let Checkpoint { offsets, counts, .. } = checkpoint;
    let mut aggregates = Aggregates::new(Arc::new(experiment), counts, Offsets::default());
    let new = logged.iter().filter(|(shard, offset, _)| *offset > offsets.of(*shard));
    aggregates.add(new.map(|(.., count)| count), now);
    Checkpoint::encode_borrowed(&offsets, &aggregates.counts)
}
