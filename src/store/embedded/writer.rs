//! The one thread that runs transactions, and commits them in groups.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::disk::{Disk, KeyRange, unreadable};
use super::log::log_key;
use crate::base::{Error, Result};
use crate::store::Records;
use crate::store::job::Job;
use crate::store::schema::{Key, events};
use crate::store::transaction::{Source, overlaid};

/// How long a write that nobody waits to see synced may stay unsynced.
const SYNC_WITHIN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct JobGroup {
    pub jobs: Vec<Box<dyn Job>>,
    pub sync: bool,
}

/// A group, and where to return it with whether it was committed.
pub type Delivery = (JobGroup, oneshot::Sender<(JobGroup, Result<()>)>);

pub struct Writer {
    pub disk: Arc<dyn Disk>,
    /// After a failed write the disk's contents are unknown, so nothing more is written.
    pub failure: Arc<OnceLock<Error>>,
    pub last_offset: u64,
    pub unsynced_since: Option<Instant>,
}

impl Writer {
    /// Returns once nobody can send to `deliveries`.
    pub fn run(mut self, deliveries: &Receiver<Delivery>) {
        loop {
            let first = match self.unsynced_since.filter(|_| self.failure.get().is_none()) {
                Some(since) => deliveries.recv_timeout(SYNC_WITHIN.saturating_sub(since.elapsed())),
                None => deliveries.recv().map_err(RecvTimeoutError::from),
            };
            let closed = matches!(first, Err(RecvTimeoutError::Disconnected));
            let mut batch: Vec<Delivery> = first.into_iter().chain(deliveries.try_iter()).collect();
            let sync = closed
                || batch.iter().any(|(group, _)| group.sync)
                || self.unsynced_since.is_some_and(|since| since.elapsed() >= SYNC_WITHIN);
            let jobs = batch.iter_mut().flat_map(|(group, _)| &mut group.jobs);
            let committed = match self.failure.get() {
                Some(failure) => Err(failure.clone()),
                None => self.commit(jobs, sync).map_err(|error| self.fail(&error)),
            };
            for (group, back) in batch {
                let _ = back.send((group, committed.clone()));
            }
            if closed {
                return;
            }
        }
    }

    fn commit<'a>(
        &mut self,
        jobs: impl Iterator<Item = &'a mut Box<dyn Job>>,
        sync: bool,
    ) -> io::Result<()> {
        let mut overlay = Overlay { disk: &*self.disk, writes: BTreeMap::new() };
        let mut events = Vec::new();
        for job in jobs {
            let effects = job.attempt(&mut overlay);
            overlay.writes.extend(effects.writes);
            events.extend(effects.events.into_iter().map(|(_, event)| event));
        }
        let mut writes: Vec<_> = overlay.writes.into_iter().collect();
        if !events.is_empty() {
            self.last_offset += 1;
            let entry = events::encode(events);
            writes.push((log_key(self.last_offset), Some(entry)));
        }
        if !writes.is_empty() {
            self.disk.write(writes)?;
            self.unsynced_since.get_or_insert_with(Instant::now);
        }
        if sync && self.unsynced_since.take().is_some() {
            self.disk.sync()?;
        }
        Ok(())
    }

    fn fail(&self, error: &io::Error) -> Error {
        let message =
            format!("a write to the disk failed: {error}; mend that, and restart banditd");
        tracing::error!("{message}");
        self.failure.get_or_init(|| Error::Unavailable(message)).clone()
    }
}

/// The disk as it will be once the jobs so far are committed.
struct Overlay<'a> {
    disk: &'a dyn Disk,
    writes: BTreeMap<Key, Option<Vec<u8>>>,
}

impl Source for Overlay<'_> {
    fn get(&mut self, key: &Key) -> Result<Option<Vec<u8>>> {
        let written = self.writes.get(key).cloned();
        written.map_or_else(|| self.disk.get(key).map_err(unreadable), Ok)
    }

    fn get_all(&mut self, prefix: &Key) -> Result<Records> {
        let stored = self.disk.read(vec![KeyRange::under(prefix.collection, &prefix.bytes)]);
        let written = self.writes.range(prefix..).take_while(|(key, _)| key.starts_with(prefix));
        let written = written.map(|(key, value)| (key.clone(), value.clone()));
        Ok(overlaid(stored.collect::<io::Result<_>>().map_err(unreadable)?, written))
    }
}
