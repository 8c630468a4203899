//! What the embedded store needs of a disk, and the fjall database that gives it.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fjall::config::{PartitioningPolicy, PinningPolicy};
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable};

use super::marker;
use crate::base::Error;
use crate::store::schema::{Collection, Key};
use crate::store::{Write, yield_to_requests};

pub type Cursor = Box<dyn Iterator<Item = io::Result<(Key, Vec<u8>)>> + Send>;

/// The keys of one collection from `start`, inclusive, to `end`, exclusive.
pub struct KeyRange {
    pub collection: Collection,
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

impl KeyRange {
    pub fn under(collection: Collection, prefix: &[u8]) -> Self {
        // Only ids, which are ASCII, make a key longer than this.
        Self { collection, start: prefix.to_vec(), end: [prefix, &[0xFF; 48]].concat() }
    }
}

pub trait Disk: Send + Sync + 'static {
    fn get(&self, key: &Key) -> io::Result<Option<Vec<u8>>>;
    /// The ranges one after another, as they all stood at one instant.
    fn read(&self, ranges: Vec<KeyRange>) -> Cursor;
    /// Hands all of `writes` to the operating system, or none. A crash keeps writes in their order.
    fn write(&self, writes: Vec<Write>) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn compact(&self) -> io::Result<()>;
}

pub fn unreadable(error: io::Error) -> Error {
    Error::Unavailable(format!("the disk cannot be read: {error}"))
}

pub struct Fjall {
    database: Database,
    /// In the order of [`Collection::ALL`].
    keyspaces: Vec<Keyspace>,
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
        // This comes after the database is locked, and before anything is written to it.
        if marked != Some(true) {
            marker::write(directory)?;
        }
        Ok(Self { database, keyspaces })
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
        Ok(self
            .keyspace(key.collection)
            .get(&key.bytes)
            .map_err(explain)?
            .map(|value| value.to_vec()))
    }

    fn read(&self, ranges: Vec<KeyRange>) -> Cursor {
        let snapshot = self.database.snapshot();
        let read = |KeyRange { collection, start, end }| {
            snapshot.range(self.keyspace(collection), start..end).map(move |guard| {
                let (key, value) = guard.into_inner().map_err(explain)?;
                Ok((Key { collection, bytes: key.to_vec() }, value.to_vec()))
            })
        };
        Box::new(ranges.into_iter().map(read).collect::<Vec<_>>().into_iter().flatten())
    }

    fn write(&self, writes: Vec<Write>) -> io::Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::Buffer));
        for (key, value) in writes {
            match value {
                Some(value) => batch.insert(self.keyspace(key.collection), key.bytes, value),
                None => batch.remove(self.keyspace(key.collection), key.bytes),
            }
        }
        batch.commit().map_err(explain)
    }

    fn sync(&self) -> io::Result<()> {
        self.database.persist(PersistMode::SyncData).map_err(explain)
    }

    fn compact(&self) -> io::Result<()> {
        let compact = |keyspace: &Keyspace| {
            keyspace.rotate_memtable_and_wait()?;
            keyspace.major_compact()
        };
        self.keyspaces.iter().try_for_each(compact).map_err(explain)
    }
}
