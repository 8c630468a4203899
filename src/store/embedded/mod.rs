//! The store of a single node, in its data directory.

mod database;
mod disk;
#[cfg(test)]
pub mod fragile;
mod journal;
mod log;
mod marker;
mod snapshot;
mod writer;

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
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
use writer::{Delivery, JobGroup, Writer};

use super::backend::QUEUE_LIMIT;
use super::job::{Job, Outcome};
use super::schema::{Collection, Key, keys};
use super::{Durability, Health, LogBatch, Offsets, Records, Snapshot, Store};
use crate::base::{Error, Result, Shard, Uid};

pub struct Embedded {
    disk: Arc<dyn Disk>,
    queue: Arc<Queue>,
    failure: Arc<Mutex<Option<Error>>>,
    writer: Option<JoinHandle<()>>,
}

struct Queue {
    gathering: Mutex<JobGroup>,
    /// `None` once the store is closing.
    writer: Mutex<Option<mpsc::Sender<Delivery>>>,
    depth: AtomicUsize,
    latency: Histogram,
}

impl Embedded {
    pub fn new(disk: impl Disk, latency: Histogram) -> io::Result<Self> {
        let (disk, failure): (Arc<dyn Disk>, _) = (Arc::new(disk), Arc::default());
        let writer = Writer::new(disk.clone(), Arc::clone(&failure))?;
        let (sender, deliveries) = mpsc::channel();
        let thread = std::thread::Builder::new().name("banditd-writer".into());
        let writer = Some(thread.spawn(move || writer.run(&deliveries))?);
        let queue = Queue {
            gathering: Mutex::default(),
            writer: Mutex::new(Some(sender)),
            depth: AtomicUsize::new(0),
            latency,
        };
        Ok(Self { disk, queue: Arc::new(queue), failure, writer })
    }

    fn view(&self) -> Result<DiskSnapshot> {
        self.disk.view().map(DiskSnapshot).map_err(unreadable)
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.queue.writer.lock().take();
        if self.writer.take().is_some_and(|writer| writer.join().is_err()) {
            tracing::error!("the store's writer had died");
        }
    }
}

impl Queue {
    /// Sends the jobs that have gathered to the writer as one group, and finishes them when it
    /// returns. Threads then wake each other once for a group, not once for each job.
    async fn commit_group(self: Arc<Self>) {
        // Lets every request that has arrived add its job first.
        tokio::task::yield_now().await;
        let (group, began) = (std::mem::take(&mut *self.gathering.lock()), Instant::now());
        let ((back, returned), size) = (oneshot::channel(), group.jobs.len());
        if let Some(writer) = &*self.writer.lock() {
            let _ = writer.send((group, back));
        } else {
            drop((group, back));
        }
        let (group, outcome) =
            returned.await.unwrap_or_else(|_| (JobGroup::default(), Outcome::Committed));
        self.depth.fetch_sub(size, Relaxed);
        self.latency.record(began.elapsed());
        group.jobs.into_iter().for_each(|job| job.finish(outcome.clone()));
    }
}

#[async_trait::async_trait]
impl Store for Embedded {
    fn submit(&self, job: Box<dyn Job>, durability: Durability) {
        if self.queue.depth.fetch_add(1, Relaxed) >= QUEUE_LIMIT {
            self.queue.depth.fetch_sub(1, Relaxed);
            return job.finish(Outcome::Failed(Error::Busy));
        }
        let mut group = self.queue.gathering.lock();
        group.sync |= durability == Durability::Synced;
        group.jobs.push(job);
        if group.jobs.len() == 1 {
            tokio::spawn(self.queue.clone().commit_group());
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
        let [start, end] = [after.of(Shard::CATALOG).saturating_add(1), u64::MAX]
            .map(|offset| keys::visitor_event(experiment, Shard::CATALOG, offset).raw.bytes);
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
        let failing = stopped || self.failure.lock().is_some();
        Health { failing, unreachable: false, queue_depth: self.queue.depth.load(Relaxed) }
    }
}
