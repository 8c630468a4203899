//! The one thread that runs transactions, and commits them in groups.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::disk::{Disk, KeyRange, unreadable};
use super::log::{log_key, offset_of};
use super::syncer::{self, Failure};
use crate::base::{Result, Shard};
use crate::store::Records;
use crate::store::job::{Job, Outcome};
use crate::store::queue::JobGroup;
use crate::store::schema::{Collection, Key, events, keys};
use crate::store::transaction::{Source, overlaid};

/// The offset of a visitor's event is that of its entry in the log, and then its index in this many bits.
const APPENDED_BITS: u32 = 26;
const RECOVER_EVERY: Duration = Duration::from_secs(1);

pub struct Delivery {
    pub group: JobGroup,
    /// Where to return the group, with whether it was written.
    pub written: oneshot::Sender<(JobGroup, Outcome)>,
    /// Where to say whether it was synced, if one of its jobs waits for that.
    pub synced: Option<oneshot::Sender<Outcome>>,
}

pub struct Writer {
    disk: Arc<dyn Disk>,
    failure: Failure,
    last_offset: u64,
}

impl Writer {
    pub fn new(disk: Arc<dyn Disk>, failure: Failure) -> io::Result<Self> {
        let mut log = disk.view()?(KeyRange::under(Collection::Log, &[]));
        let last_offset = log.try_fold(0, |_, record| record.map(|(key, _)| offset_of(&key)))?;
        Ok(Self { disk, failure, last_offset })
    }

    /// Returns once nobody can send to `deliveries`, and all is synced.
    pub fn run(mut self, deliveries: &Receiver<Delivery>) {
        while self.write_until_failure(deliveries) && self.refuse_until_recovered(deliveries) {}
    }

    /// Returns whether it has stopped for a failure. The syncer has then answered all who wait.
    fn write_until_failure(&mut self, deliveries: &Receiver<Delivery>) -> bool {
        let (disk, failure, (syncer, requests)) =
            (self.disk.clone(), self.failure.clone(), std::sync::mpsc::channel());
        std::thread::scope(move |scope| {
            scope.spawn(move || syncer::run(&*disk, &failure, &requests));
            while self.failure.get().is_none() {
                let first = match deliveries.recv_timeout(RECOVER_EVERY) {
                    Ok(first) => first,
                    Err(RecvTimeoutError::Timeout) => continue,
                    Err(RecvTimeoutError::Disconnected) => return false,
                };
                let mut batch: Vec<Delivery> =
                    std::iter::once(first).chain(deliveries.try_iter()).collect();
                let jobs =
                    batch.iter_mut().flat_map(|delivery| &mut delivery.group).map(|(job, _)| job);
                let error = self
                    .failure
                    .get()
                    .or_else(|| self.commit(jobs).err().map(|error| self.failure.note(&error)));
                batch
                    .iter_mut()
                    .filter_map(|delivery| delivery.synced.take())
                    .for_each(|reply| drop(syncer.send(reply)));
                let outcome = error.map_or(Outcome::Committed, Outcome::Failed);
                batch.into_iter().for_each(|Delivery { group, written, .. }| {
                    drop(written.send((group, outcome.clone())))
                });
            }
            true
        })
    }

    /// Returns whether the disk has recovered, and not that the store is closing.
    fn refuse_until_recovered(&self, deliveries: &Receiver<Delivery>) -> bool {
        let mut due = Instant::now() + RECOVER_EVERY;
        while let Some(failure) = self.failure.get() {
            match deliveries.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Delivery { group, written, .. }) => {
                    drop(written.send((group, Outcome::Failed(failure))))
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return false,
            }
            if due <= Instant::now() {
                if self.disk.recover().is_ok() {
                    tracing::info!("the disk takes writes again");
                    *self.failure.0.lock() = None;
                }
                due = Instant::now() + RECOVER_EVERY;
            }
        }
        true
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
            events.extend(Some(effects.events).filter(|own| !own.is_empty()));
        }
        let (mut writes, mut offset) = (Vec::from_iter(overlay.writes), self.last_offset);
        if !(events.is_empty() && appended.is_empty()) {
            offset += 1;
            writes.append(&mut appended);
            writes.push((
                log_key(offset),
                Some(events::encode(events.into_iter().flatten().map(|(_, event)| event))),
            ));
        }
        if !writes.is_empty() {
            self.disk.write(writes)?;
            self.last_offset = offset;
        }
        Ok(())
    }
}

/// The disk as it will be once the jobs so far are committed.
pub struct Overlay<'a> {
    pub disk: &'a dyn Disk,
    pub writes: BTreeMap<Key, Option<Vec<u8>>>,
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
