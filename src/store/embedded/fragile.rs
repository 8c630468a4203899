//! A disk for tests, which can lose what was not synced, or fill up.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Embedded;
use super::disk::{Cursor, Disk, KeyRange, View};
use crate::store::schema::Key;
use crate::store::{Store, Write};

#[derive(Default)]
struct Contents {
    written: BTreeMap<Key, Vec<u8>>,
    synced: BTreeMap<Key, Vec<u8>>,
    full: bool,
}

#[derive(Clone, Default)]
pub struct Fragile(Arc<Mutex<Contents>>, Arc<tokio::sync::Mutex<()>>);

impl Fragile {
    pub fn store(&self) -> Arc<dyn Store> {
        Arc::new(Embedded::new(self.clone(), metrics::Histogram::noop()).unwrap())
    }

    /// The disk that a power cut at this instant would leave.
    pub fn after_power_cut(&self) -> Self {
        let synced = self.0.lock().synced.clone();
        Self(
            Arc::new(Mutex::new(Contents { written: synced.clone(), synced, full: false })),
            Arc::default(),
        )
    }

    /// Returns once all that is written has been synced.
    pub fn await_sync(&self) {
        let is_synced = |contents: &Contents| contents.synced == contents.written;
        crate::testing::valkey::eventually("the writer syncs", || {
            is_synced(&self.0.lock()).then_some(())
        });
    }

    /// No sync ends until this is dropped.
    pub async fn stall(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.1.lock().await
    }

    pub fn fill_up(&self) {
        self.0.lock().full = true;
    }
}

impl Disk for Fragile {
    fn get(&self, key: &Key) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().written.get(key).cloned())
    }

    fn view(&self) -> io::Result<View> {
        let written = self.0.lock().written.clone();
        Ok(Box::new(move |KeyRange { collection, start, end }| -> Cursor {
            let records = written.range(
                Key { collection, bytes: start.into() }..Key { collection, bytes: end.into() },
            );
            let records: Vec<_> =
                records.map(|(key, value)| Ok((key.clone(), value.clone()))).collect();
            Box::new(records.into_iter())
        }))
    }

    fn recover(&self) -> io::Result<()> {
        self.write(Vec::new())
    }

    fn write(&self, writes: Vec<Write>) -> io::Result<()> {
        let mut contents = self.0.lock();
        if contents.full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        for (key, value) in writes {
            match value {
                Some(value) => contents.written.insert(key, value),
                None => contents.written.remove(&key),
            };
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        drop(self.1.blocking_lock());
        let mut contents = self.0.lock();
        contents.synced = contents.written.clone();
        Ok(())
    }

    fn compact(&self) -> io::Result<()> {
        Ok(())
    }
}
