//! The one thread that runs transactions, and commits them in groups.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::disk::{Disk, KeyRange, unreadable};
use super::log::{log_key, offset_of};
use crate::base::{Error, Result, Shard};
use crate::store::Records;
use crate::store::job::{Job, Outcome};
use crate::store::schema::{Collection, Key, events, keys};
use crate::store::transaction::{Source, overlaid};

/// How long a write that nobody waits to see synced may stay unsynced.
const SYNC_WITHIN: Duration = Duration::from_millis(500);
/// The offset of a visitor's event is that of its entry in the log, and then its index in this many bits.
const APPENDED_BITS: u32 = 26;
const RECOVER_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct JobGroup {
    pub jobs: Vec<Box<dyn Job>>,
    pub sync: bool,
}

/// A group, and where to return it with whether it was committed.
pub type Delivery = (JobGroup, oneshot::Sender<(JobGroup, Outcome)>);

pub struct Writer {
    disk: Arc<dyn Disk>,
    /// After a failed write, nothing more is written until the disk has recovered.
    failure: Arc<Mutex<Option<Error>>>,
    last_offset: u64,
    /// When to sync what has been written, or after a failure when to try to recover.
    due: Option<Instant>,
}

impl Writer {
    pub fn new(disk: Arc<dyn Disk>, failure: Arc<Mutex<Option<Error>>>) -> io::Result<Self> {
        let mut log = disk.view()?(KeyRange::under(Collection::Log, &[]));
        let last_offset = log.try_fold(0, |_, record| record.map(|(key, _)| offset_of(&key)))?;
        Ok(Self { disk, failure, last_offset, due: None })
    }

    /// Returns once nobody can send to `deliveries`.
    pub fn run(mut self, deliveries: &Receiver<Delivery>) {
        loop {
            let first = match self.due {
                Some(due) => deliveries.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => deliveries.recv().map_err(RecvTimeoutError::from),
            };
            let closed = matches!(first, Err(RecvTimeoutError::Disconnected));
            let mut batch: Vec<Delivery> = first.into_iter().chain(deliveries.try_iter()).collect();
            let is_due = closed || self.due.is_some_and(|due| due <= Instant::now());
            let sync = is_due || batch.iter().any(|(group, _)| group.sync);
            let failure = self.failure.lock().clone();
            let outcome = match &failure {
                Some(failure) => Outcome::Failed(failure.clone()),
                None => {
                    match self.commit(batch.iter_mut().flat_map(|(group, _)| &mut group.jobs)) {
                        Err(error) => Outcome::Failed(self.fail(&error)),
                        Ok(()) if sync && self.due.take().is_some() => match self.disk.sync() {
                            Ok(()) => Outcome::Committed,
                            Err(error) => Outcome::InDoubt(self.fail(&error)),
                        },
                        Ok(()) => Outcome::Committed,
                    }
                }
            };
            for (group, back) in batch {
                let _ = back.send((group, outcome.clone()));
            }
            if failure.is_some() && is_due {
                self.recover();
            }
            if closed {
                return;
            }
        }
    }

    fn commit<'a>(&mut self, jobs: impl Iterator<Item = &'a mut Box<dyn Job>>) -> io::Result<()> {
        let mut overlay = Overlay { disk: &*self.disk, writes: BTreeMap::new() };
        let (mut events, mut appended) = (Vec::new(), Vec::new());
        for job in jobs {
            let effects = job.attempt(&mut overlay);
            for (key, value) in effects.writes {
                match key
                    .uid()
                    .filter(|_| key.collection == Collection::VisitorEvents && value.is_some())
                {
                    Some(experiment) => {
                        let offset =
                            ((self.last_offset + 1) << APPENDED_BITS) + appended.len() as u64;
                        appended.push((
                            keys::visitor_event(experiment, Shard::CATALOG, offset).raw,
                            value,
                        ));
                    }
                    None => drop(overlay.writes.insert(key, value)),
                }
            }
            events.extend(effects.events.into_iter().map(|(_, event)| event));
        }
        let (mut writes, mut offset) = (Vec::from_iter(overlay.writes), self.last_offset);
        if !(events.is_empty() && appended.is_empty()) {
            offset += 1;
            writes.append(&mut appended);
            writes.push((log_key(offset), Some(events::encode(events))));
        }
        if !writes.is_empty() {
            self.disk.write(writes)?;
            self.last_offset = offset;
            self.due.get_or_insert_with(|| Instant::now() + SYNC_WITHIN);
        }
        Ok(())
    }

    fn fail(&mut self, error: &io::Error) -> Error {
        let message =
            format!("a write to the disk failed: {error}; banditd goes on once that is mended");
        tracing::error!("{message}");
        self.due = Some(Instant::now() + RECOVER_EVERY);
        self.failure.lock().insert(Error::Unavailable(message)).clone()
    }

    fn recover(&mut self) {
        let recovered = self.disk.recover();
        self.due = recovered.is_err().then(|| Instant::now() + RECOVER_EVERY);
        if recovered.is_ok() {
            tracing::info!("the disk takes writes again");
            *self.failure.lock() = None;
        }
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
        let stored = self.disk.view().map_err(unreadable)?(KeyRange::under(
            prefix.collection,
            &prefix.bytes,
        ));
        let written = self.writes.range(prefix..).take_while(|(key, _)| key.starts_with(prefix));
        let written = written.map(|(key, value)| (key.clone(), value.clone()));
        Ok(overlaid(stored.collect::<io::Result<_>>().map_err(unreadable)?, written))
    }
}
