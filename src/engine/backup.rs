//! Backups, in a format that no store has a say in.
//!
//! A backup is [`MAGIC`], the format's version as a byte, frames, and the BLAKE3 hash of all that.
//! A frame is its length as four little-endian bytes, and then a list of keys and records.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio::sync::mpsc;

use super::catalog::restored_key;
use super::checkpoint::Checkpoint;
use super::manage::count_key;
use super::signer::Signer;
use super::{Engine, Live};
use crate::experiment::{Error, Experiment, Result, Span, Timestamp};
use crate::store::{
    Durability, Event, FORMAT, Key, Records, Shard, Store, Table, Transaction, decode, encode,
};

const MAGIC: &[u8] = b"banditd backup\n";
const HEADER_BYTES: u64 = MAGIC.len() as u64 + 1;
const CHUNK_BYTES: usize = 1 << 20;
const VISITOR_TABLES: &[Table] = &[Table::Imports, Table::Assignments, Table::Claims, Table::Links];
/// A restore that has shown no sign of life for this long has died.
const RESTORE_LEASE: Span = Span::seconds(120);

fn restoring_key() -> Key {
    Key::meta("restoring")
}

/// Which restore is under way, and until when.
type Lease = (u64, Timestamp);

/// Fails if a restore other than the `own` holds the lease.
fn require_free(lease: Option<Lease>, own: Option<u64>, now: Timestamp) -> Result<()> {
    match lease.is_some_and(|(holder, until)| Some(holder) != own && now < until) {
        true => Err(Error::Precondition(
            "a backup is being restored; if that was cut off, wait two minutes".into(),
        )),
        false => Ok(()),
    }
}

pub async fn require_no_restore(store: &dyn Store, now: Timestamp) -> Result<()> {
    require_free(store.get(&restoring_key()).await?.as_deref().map(decode).transpose()?, None, now)
}

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::invalid("backup", reason.to_string())
}

/// Checks that `file` is a whole backup, and returns a reader of its frames.
pub fn verify_backup(mut file: File) -> Result<impl Read + Send> {
    let mut header = Vec::new();
    file.rewind()
        .and_then(|()| (&file).take(HEADER_BYTES).read_to_end(&mut header))
        .map_err(damaged)?;
    match header.strip_prefix(MAGIC) {
        Some([FORMAT]) => {}
        Some([format]) => {
            return Err(damaged(format!("is in format {format}; run a newer banditd")));
        }
        _ => return Err(damaged("is not a file that `banditd backup` wrote")),
    }
    let length = file.metadata().map_err(damaged)?.len().saturating_sub(blake3::OUT_LEN as u64);
    let mut check = || -> io::Result<bool> {
        let (mut hasher, mut stated) = (blake3::Hasher::new(), Vec::new());
        file.rewind()?;
        hasher.update_reader((&file).take(length))?;
        file.read_to_end(&mut stated)?;
        file.seek(io::SeekFrom::Start(HEADER_BYTES))?;
        Ok(hasher.finalize() == stated[..])
    };
    match check().map_err(damaged)? {
        true => Ok(BufReader::new(file).take(length.saturating_sub(HEADER_BYTES))),
        false => Err(damaged("is truncated or damaged: its checksum does not match")),
    }
}

fn next_frame(frames: &mut impl Read) -> Result<Option<Records>> {
    let mut read = |length: u64| {
        let mut bytes = Vec::new();
        frames.by_ref().take(length).read_to_end(&mut bytes).map(|_| bytes).map_err(damaged)
    };
    let Ok(length) = read(4)?.try_into().map(u32::from_le_bytes) else { return Ok(None) };
    decode(&read(length.into())?).map(Some)
}

struct Sink {
    chunks: mpsc::Sender<Result<Vec<u8>>>,
    hasher: blake3::Hasher,
}

impl Sink {
    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let sent = self.chunks.send(Ok(chunk.to_vec())).await;
            sent.map_err(|_| Error::Unavailable("the caller hung up".into()))?;
        }
        Ok(())
    }

    async fn frame(&mut self, records: &Records) -> Result<()> {
        let bytes = encode(records)?;
        let length = u32::try_from(bytes.len()).map_err(damaged)?;
        self.write(&[&length.to_le_bytes(), &bytes[..]].concat()).await
    }
}

fn records_of(lives: &[Arc<Live>]) -> Result<Records> {
    let mut records = Records::new();
    for live in lives {
        let experiment = live.experiment();
        records.push((Key::definition(experiment.id.as_str()), experiment.to_record()?));
        records.push((Key::checkpoint(live.uid), live.checkpoint()?.0));
    }
    Ok(records)
}

impl Engine {
    /// The chunks of a backup that holds all that was acknowledged before the call.
    pub fn backup(self: &Arc<Self>) -> mpsc::Receiver<Result<Vec<u8>>> {
        let (engine, (chunks, receiver)) = (self.clone(), mpsc::channel(2));
        self.spawn(async move {
            let mut sink = Sink { chunks, hasher: blake3::Hasher::new() };
            if let Err(error) = engine.write_backup(&mut sink).await {
                let _ = sink.chunks.send(Err(error)).await;
            }
        });
        receiver
    }

    async fn write_backup(&self, sink: &mut Sink) -> Result<()> {
        sink.write(&[MAGIC, &[FORMAT]].concat()).await?;
        let mut pages = self.store.scan(VISITOR_TABLES);
        while let Some(records) = pages.try_next().await? {
            sink.frame(&records).await?;
        }
        // The counts come last, so that they hold the exposure of every assignment above.
        let (catalog, _) = self.sync().await?;
        sink.frame(&vec![(Signer::key(), encode(&catalog.signer.secret)?)]).await?;
        for lives in catalog.all().chunks(16).map(<[_]>::to_vec) {
            sink.frame(&self.compute(move || records_of(&lives)).await?).await?;
        }
        let hash = sink.hasher.finalize();
        sink.write(hash.as_bytes()).await
    }

    /// Returns how many experiments it restored. They appear together, or not at all.
    pub async fn restore(&self, file: File) -> Result<usize> {
        let mut frames = self.compute(move || verify_backup(file)).await?;
        let token: u64 = rand::random();
        // A deleted experiment may have left records that its restored self would take for its own.
        self.stage(token, Vec::new()).await?;
        let mut leftovers = self.store.scan(VISITOR_TABLES);
        while let Some(records) = leftovers.try_next().await? {
            self.stage(token, records.into_iter().map(|(key, _)| (key, None)).collect()).await?;
        }
        let ((_, position), mut last, mut staged) =
            (self.sync().await?, Records::new(), Vec::new());
        while let Some(records) = next_frame(&mut frames)? {
            for (key, bytes) in records {
                match key.table {
                    Table::Meta | Table::Definitions => last.push((key, bytes)),
                    Table::Checkpoints => {
                        let (_, history): Checkpoint = decode(&bytes)?;
                        staged.push((key, Some(encode(&(&position, history))?)));
                    }
                    _ => staged.push((key, Some(bytes))),
                }
            }
            if staged.len() >= 1_000 {
                self.stage(token, std::mem::take(&mut staged)).await?;
            }
        }
        self.stage(token, staged).await?;
        let definitions = last.iter().filter(|(key, _)| key.table == Table::Definitions);
        let count = definitions
            .map(|(_, bytes)| Experiment::from_record(bytes).map(|_| 1))
            .sum::<Result<usize>>()?;
        let now = self.now();
        self.transact(Durability::Synced, move |transaction| {
            require_turn(transaction, token, now)?;
            last.iter().for_each(|(key, bytes)| transaction.put_bytes(key.clone(), bytes.clone()));
            transaction.log(Shard::CATALOG, Event::Restored);
            transaction.put(count_key(), &(count as u64))?;
            transaction.delete(restoring_key());
            transaction.put(restored_key(), &token)
        })
        .await?;
        self.sync().await.map(|_| count)
    }

    /// Writes records that nothing refers to yet, and keeps the sweeper away from them.
    async fn stage(&self, token: u64, writes: Vec<(Key, Option<Vec<u8>>)>) -> Result<()> {
        let now = self.now();
        let lease = self.transact(Durability::Synced, move |transaction| {
            require_turn(transaction, token, now)?;
            transaction.put(restoring_key(), &(token, now + RESTORE_LEASE))
        });
        lease.await?;
        let write = |(key, bytes): (Key, Option<Vec<u8>>)| {
            self.transact(Durability::Synced, move |transaction| {
                match bytes.clone() {
                    Some(bytes) => transaction.put_bytes(key.clone(), bytes),
                    None => transaction.delete(key.clone()),
                }
                Ok(())
            })
        };
        for writes in writes.chunks(4_000) {
            futures_util::future::try_join_all(writes.iter().cloned().map(write)).await?;
        }
        Ok(())
    }
}

/// Fails unless the server is empty, and no other restore is under way.
fn require_turn(transaction: &mut Transaction<'_>, token: u64, now: Timestamp) -> Result<()> {
    require_free(transaction.get(&restoring_key())?, Some(token), now)?;
    match transaction.get::<u64>(&count_key())?.unwrap_or(0) {
        0 => Ok(()),
        count => Err(Error::Precondition(format!(
            "a backup is restored only into a server without experiments, and this one has {count}"
        ))),
    }
}
