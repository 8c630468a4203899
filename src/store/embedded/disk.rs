//! What the embedded store needs of a disk.

use std::io;

use crate::base::Error;
use crate::store::Write;
use crate::store::schema::{Collection, Key};

pub type Cursor = Box<dyn Iterator<Item = io::Result<(Key, Vec<u8>)>> + Send>;

/// Reads the records as they all stood at one instant, in the order of their keys.
pub type View = Box<dyn Fn(KeyRange) -> Cursor + Send + Sync>;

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
    fn view(&self) -> io::Result<View>;
    /// Hands all of `writes` to the operating system, or none. A crash keeps writes in their order.
    fn write(&self, writes: Vec<Write>) -> io::Result<()>;
    /// Makes safe what was written before the call. Writes may go on meanwhile.
    fn sync(&self) -> io::Result<()>;
    fn compact(&self) -> io::Result<()>;
    /// Makes it take writes again after one has failed, if the cause is gone.
    fn recover(&self) -> io::Result<()>;
}

pub fn unreadable(error: io::Error) -> Error {
    Error::Unavailable(format!("the disk cannot be read: {error}"))
}
