//! Writing a backup.

use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tokio::sync::mpsc;

use crate::base::{Error, Result};
use crate::engine::{Engine, ExperimentState};
use crate::store::Records;
use crate::store::schema::backup::BackupWriter;
use crate::store::schema::{Collection, Record, keys};

const CHUNK_BYTES: usize = 1 << 20;
const EXPERIMENTS_PER_FRAME: usize = 16;

/// The collections that a backup copies record by record.
pub(super) const COPIED: &[Collection] = &[
    Collection::Imports,
    Collection::Assignments,
    Collection::AttributionStates,
    Collection::Links,
];

/// The chunks of a backup that holds all that was acknowledged before the call.
pub fn backup(engine: &Arc<Engine>) -> mpsc::Receiver<Result<Vec<u8>>> {
    let (source, (chunks, receiver)) = (engine.clone(), mpsc::channel(2));
    engine.spawn(async move {
        if let Err(error) = write(&source, &chunks).await {
            let _ = chunks.send(Err(error)).await;
        }
    });
    receiver
}

async fn write(engine: &Engine, chunks: &mpsc::Sender<Result<Vec<u8>>>) -> Result<()> {
    let (mut writer, header) = BackupWriter::start();
    send(chunks, &header).await?;
    let mut pages = engine.store.scan(COPIED);
    while let Some(records) = pages.try_next().await? {
        send(chunks, &writer.frame(records)?).await?;
    }
    // The counts come last, so that they hold the exposure of every assignment above.
    let (catalog, _) = engine.sync().await?;
    let secret = (keys::secret().raw, catalog.signer.secret.encode());
    send(chunks, &writer.frame(vec![secret])?).await?;
    for states in catalog.all().chunks(EXPERIMENTS_PER_FRAME) {
        send(chunks, &writer.frame(records_of(engine, states.to_vec()).await?)?).await?;
    }
    catalog.require_all_counts()?;
    send(chunks, &writer.finish()).await
}

async fn send(chunks: &mpsc::Sender<Result<Vec<u8>>>, bytes: &[u8]) -> Result<()> {
    for chunk in bytes.chunks(CHUNK_BYTES) {
        let sent = chunks.send(Ok(chunk.to_vec())).await;
        sent.map_err(|_| Error::Unavailable("the caller hung up".into()))?;
    }
    Ok(())
}

/// Definitions are copied from the store, where they still have any fields that this node does not
/// know. They are read after the counts, so they list every variant that has been counted.
async fn records_of(engine: &Engine, states: Vec<Arc<ExperimentState>>) -> Result<Records> {
    let key = |state: &Arc<ExperimentState>| keys::definition(state.experiment().id.as_str()).raw;
    let definitions: Vec<_> = states.iter().map(key).collect();
    let checkpoint =
        |state: &Arc<ExperimentState>| (keys::checkpoint(state.uid).raw, state.checkpoint().0);
    let mut records: Records =
        engine.compute(move || Ok(states.iter().map(checkpoint).collect())).await?;
    let stored = try_join_all(definitions.iter().map(|key| engine.store.get_bytes(key))).await?;
    records
        .extend(definitions.into_iter().zip(stored).filter_map(|(key, bytes)| Some((key, bytes?))));
    Ok(records)
}
