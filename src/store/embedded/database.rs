//! The fjall database that serves as the disk.

use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use fjall::config::{PartitioningPolicy, PinningPolicy};
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable};
use parking_lot::Mutex;

use super::disk::{Cursor, Disk, KeyRange, View};
use super::journal::{self, JournalSync};
use super::marker;
use crate::store::schema::{Collection, Key};
use crate::store::{Write, yield_to_requests};

/// After a failure, the database is opened again once this much can be written.
const PROBE_BYTES: usize = 1 << 20;

pub struct Fjall {
    path: PathBuf,
    /// fjall takes no write after a failed one, so it has to be closed and opened again.
    open: ArcSwapOption<OpenDatabase>,
    /// The first sequence number of a write that failed. It may yet reach the journal, and must not count.
    failed_from: Mutex<Option<u64>>,
}

struct OpenDatabase {
    /// In the order of [`Collection::ALL`].
    keyspaces: Vec<Keyspace>,
    database: Database,
    journal: JournalSync,
}

impl Fjall {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let (marked, path) = (marker::read(directory)?, directory.join("store"));
        if marked.is_some() && !path.try_exists()? {
            return Err(io::Error::other("its store folder is missing; restore a backup"));
        }
        // It holds keys and the signing secret, and the directory may be one that others can read.
        std::fs::create_dir_all(&path)?;
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o700))?;
        let open = ArcSwapOption::from_pointee(OpenDatabase::new(&path, None)?);
        // This comes after the database is locked, and before anything is written to it.
        if marked != Some(true) {
            marker::write(directory)?;
        }
        Ok(Self { path, open, failed_from: Mutex::default() })
    }

    fn current(&self) -> io::Result<Arc<OpenDatabase>> {
        self.open
            .load_full()
            .ok_or_else(|| io::Error::other("it is recovering from a failed write"))
    }
}

impl OpenDatabase {
    fn new(path: &Path, failed_from: Option<u64>) -> io::Result<Self> {
        // The journal must not be touched while another process writes to it.
        if let Ok(lock) = std::fs::File::open(path.join("lock")) {
            lock.try_lock().map_err(|_| explain(fjall::Error::Locked))?;
            let repaired = journal::repair(path, failed_from);
            lock.unlock().and(repaired)?;
        }
        let builder = Database::builder(path).cache_size(96 << 20).max_journaling_size(64 << 20);
        // With compression, a start would spend most of its time unpacking the journal.
        let builder = builder.journal_compression(CompressionType::None);
        // fjall starts its compaction threads now, and they inherit this lower priority.
        let open = std::thread::spawn(|| {
            yield_to_requests(5);
            builder.open().map_err(explain)
        });
        let database = open.join().unwrap_or_else(|_| Err(io::Error::other("it is damaged")))?;
        let keyspace =
            |collection: &Collection| database.keyspace(collection.name(), || options(*collection));
        let keyspaces: Vec<Keyspace> =
            Collection::ALL.iter().map(keyspace).collect::<Result<_, _>>().map_err(explain)?;
        // What the journal has replayed would otherwise stay in memory until the next write.
        if database.write_buffer_size() > 8 << 20 {
            keyspaces
                .iter()
                .try_for_each(|keyspace| keyspace.rotate_memtable().map(drop))
                .map_err(explain)?;
        }
        Ok(Self { keyspaces, database, journal: JournalSync::open(path)? })
    }

    fn keyspace(&self, collection: Collection) -> &Keyspace {
        &self.keyspaces[collection as usize]
    }
}

fn options(collection: Collection) -> KeyspaceCreateOptions {
    // A new visitor's key is in no file, and Bloom filters say so without a disk read. Those of the
    // two small levels stay in memory. Those of larger levels go through the cache, which bounds memory.
    let near = [true, true, false];
    KeyspaceCreateOptions::default()
        .max_memtable_size(if collection.is_sharded() { 24 << 20 } else { 8 << 20 })
        .filter_block_pinning_policy(PinningPolicy::new(near))
        .filter_block_partitioning_policy(PartitioningPolicy::new(near.map(|near| !near)))
}

fn explain(error: fjall::Error) -> io::Error {
    match error {
        fjall::Error::Io(error) => error,
        fjall::Error::Locked => io::Error::other(
            "another banditd has it open; stop that one, or give this one its own --data-dir",
        ),
        fjall::Error::Poisoned => io::Error::other("an earlier write to the disk failed"),
        other => io::Error::other(other),
    }
}

impl Disk for Fjall {
    fn get(&self, key: &Key) -> io::Result<Option<Vec<u8>>> {
        let value = self.current()?.keyspace(key.collection).get(&key.bytes).map_err(explain)?;
        Ok(value.map(|value| value.to_vec()))
    }

    fn view(&self) -> io::Result<View> {
        let open = self.current()?;
        // A view that is kept for long must not keep a failed database from closing.
        let (snapshot, open) = (open.database.snapshot(), Arc::downgrade(&open));
        Ok(Box::new(move |KeyRange { collection, start, end }| -> Cursor {
            let Some(open) = open.upgrade() else {
                return Box::new(std::iter::once(Err(explain(fjall::Error::Poisoned))));
            };
            Box::new(snapshot.range(open.keyspace(collection), start..end).map(move |guard| {
                let (key, value) = guard.into_inner().map_err(explain)?;
                Ok((Key { collection, bytes: key[..].into() }, value.to_vec()))
            }))
        }))
    }

    fn write(&self, writes: Vec<Write>) -> io::Result<()> {
        let open = self.current()?;
        let mut batch = open.database.batch().durability(Some(PersistMode::Buffer));
        for (key, value) in writes {
            match value {
                Some(value) => batch.insert(open.keyspace(key.collection), &key.bytes[..], value),
                None => batch.remove(open.keyspace(key.collection), &key.bytes[..]),
            }
        }
        // The lock keeps other writes from taking this sequence number.
        let mut failed_from = self.failed_from.lock();
        open.journal.note_write(|| {
            let sequence = open.database.seqno();
            batch
                .commit()
                .map(|()| sequence)
                .map_err(explain)
                .inspect_err(|_| _ = failed_from.get_or_insert(sequence))
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.current()?.journal.sync()
    }

    fn compact(&self) -> io::Result<()> {
        let open = self.current()?;
        let compact = |keyspace: &Keyspace| {
            keyspace.rotate_memtable()?;
            while keyspace.sealed_memtable_count() > 0 {
                // This fails if the flush has, as on a full disk. fjall's own wait would never end.
                open.database.persist(PersistMode::Buffer)?;
                std::thread::sleep(Duration::from_millis(10));
            }
            keyspace.major_compact()
        };
        open.keyspaces.iter().try_for_each(compact).map_err(explain)
    }

    fn recover(&self) -> io::Result<()> {
        // Until there is room, the failed database stays open for reading.
        let mut probe = tempfile::tempfile_in(&self.path)?;
        probe.write_all(&vec![1; PROBE_BYTES]).and_then(|()| probe.sync_data())?;
        drop(probe);
        self.open.store(None);
        let mut failed_from = self.failed_from.lock();
        let open = OpenDatabase::new(&self.path, *failed_from)?;
        *failed_from = None;
        self.open.store(Some(Arc::new(open)));
        Ok(())
    }
}
