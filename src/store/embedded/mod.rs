//! The store of a single node, in its data directory.

mod database;
mod disk;
#[cfg(test)]
pub mod fragile;
mod journal;
mod log;
mod marker;
mod snapshot;
mod syncer;
mod writer;

use std::io;

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, StreamExt};
use metrics::Histogram;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub use database::Fjall;
use disk::{Disk, KeyRange, unreadable};
use log::log_range;
use snapshot::{DiskSnapshot, unblock};
use syncer::Failure;
use writer::{Delivery, Overlay, Writer};

use super::job::{Job, Outcome, stopped};
use super::queue::{JobGroup, Queue};
use super::schema::{Collection, Key, keys};
use super::transaction::Source;
use super::{Durability, Health, LogBatch, Offsets, Records, Snapshot, Store};
use crate::base::{Result, Shard, Uid};

/// With this many jobs under way, a read ahead of the writer would mostly find a new unit, and be done twice.
const BUSY: usize = 8;

pub struct Embedded {
    disk: Arc<dyn Disk>,
    intake: Arc<Intake>,
    failure: Failure,
    writer: Option<JoinHandle<()>>,
}

/// The way to the writer.
struct Intake {
    queue: Queue,
    /// `None` once the store is closing.
    writer: Mutex<Option<mpsc::Sender<Delivery>>>,
    latency: Histogram,
}

impl Intake {
    /// Sends the jobs that have gathered to the writer, and finishes each once it is as safe as it must be.
    async fn commit_group(self: Arc<Self>) {
        let (group, began) = (self.queue.take_group().await, Instant::now());
        let ((written, returned), (synced, sync_outcome)) =
            (oneshot::channel(), oneshot::channel());
        let synced = group.iter().any(|job| job.1 == Durability::Synced).then_some(synced);
        let delivery = Delivery { group, written, synced };
        let _ = self.writer.lock().as_ref().map(|writer| writer.send(delivery));
        let (mut group, mut outcome) =
            returned.await.unwrap_or_else(|_| (Vec::new(), Outcome::Committed));
        let finish = |jobs: JobGroup, outcome: &Outcome| {
            self.queue.release(jobs.len());
            jobs.into_iter().for_each(|(job, _)| job.finish(outcome.clone()))
        };
        if matches!(outcome, Outcome::Committed)
            && group.iter().any(|job| job.1 == Durability::Synced)
        {
            finish(group.extract_if(.., |job| job.1 != Durability::Synced).collect(), &outcome);
            outcome = sync_outcome.await.unwrap_or_else(|_| Outcome::InDoubt(stopped()));
        }

        self.latency.record(began.elapsed());
        finish(group, &outcome);
    }
}

impl Embedded {
    pub fn new(disk: impl Disk, latency: Histogram) -> io::Result<Self> {
        let (disk, failure): (Arc<dyn Disk>, _) = (Arc::new(disk), Failure::default());
        let writer = Writer::new(disk.clone(), failure.clone())?;
        let (sender, deliveries) = mpsc::channel();
        let thread = std::thread::Builder::new().name("banditd-writer".into());
        let writer = Some(thread.spawn(move || writer.run(&deliveries))?);
        let intake = Intake { queue: Queue::default(), writer: Mutex::new(Some(sender)), latency };
        Ok(Self { disk, intake: Arc::new(intake), failure, writer })
    }

    fn view(&self) -> Result<DiskSnapshot> {
        self.disk.view().map(DiskSnapshot).map_err(unreadable)
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.intake.writer.lock().take();
        if self.writer.take().is_some_and(|writer| writer.join().is_err()) {
            tracing::error!("the store's writer had died");
        }
    }
}

#[async_trait::async_trait]
impl Store for Embedded {
    fn submit(&self, job: Box<dyn Job>, durability: Durability) {
        if self.intake.queue.push(job, durability) {
            tokio::spawn(self.intake.clone().commit_group());
        }
    }

    fn lend(&self, read: &mut dyn FnMut(&mut dyn Source)) {
        if self.intake.queue.depth() < BUSY {
            read(&mut Overlay { disk: &*self.disk, writes: Default::default() });
        }
    }

    async fn get_bytes(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        self.disk.get(key).map_err(unreadable)
    }

    fn scan(&self, collections: &'static [Collection]) -> BoxStream<'static, Result<Records>> {
        self.view()
            .map_or_else(|error| stream::iter([Err(error)]).boxed(), |view| view.scan(collections))
    }

    async fn follow(&self, after: &Offsets) -> Result<LogBatch> {
        self.view()?.follow(after).await
    }

    async fn visitor_events(
        &self,
        experiment: Uid,
        after: &Offsets,
        most: usize,
    ) -> Result<(Records, bool)> {
        let [start, end] = [after.of(Shard::CATALOG).saturating_add(1), u64::MAX].map(|offset| {
            keys::visitor_event(experiment, Shard::CATALOG, offset).raw.bytes.to_vec()
        });
        let cursor = self.view()?.0(KeyRange { collection: Collection::VisitorEvents, start, end });
        let records: Records =
            unblock(move || cursor.take(most).collect::<io::Result<_>>().map_err(unreadable))
                .await?;
        let is_full = records.len() == most;
        Ok((records, is_full))
    }

    async fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        Ok(Box::new(self.view()?))
    }

    async fn flush(&self) -> Result<()> {
        (self as &dyn Store).transact(Durability::Synced, |_| Ok(())).await
    }

    /// Deletes a few entries at a time, since each deletion holds up the writer.
    async fn trim(&self, offsets: &Offsets) -> Result<()> {
        let mut old = self.view()?.0(log_range(0, offsets.of(Shard::CATALOG)));
        loop {
            let deletions = old.by_ref().take(128).map(|record| Ok((record?.0, None)));
            let deletions: Vec<_> = deletions.collect::<io::Result<_>>().map_err(unreadable)?;
            if deletions.is_empty() {
                return Ok(());
            }
            self.disk.write(deletions).map_err(unreadable)?;
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    async fn reclaim(&self) -> Result<()> {
        let disk = self.disk.clone();
        unblock(move || disk.compact().map_err(unreadable)).await
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn health(&self) -> Health {
        let stopped = self.writer.as_ref().is_none_or(JoinHandle::is_finished);
        let failing = stopped || self.failure.get().is_some();
        Health { failing, unreachable: false, queue_depth: self.intake.queue.depth() }
    }
}
