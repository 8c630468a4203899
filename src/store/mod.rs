//! Facts, and no policy: records under keys, and a log of what was counted.
//!
//! A transaction changes records and appends to the log in one step. Every node follows the log to
//! keep its counts in memory, so a count is never incremented in place and cannot be applied twice.

#[cfg(test)]
mod contract;
pub mod embedded;
mod log;
mod record;
pub mod redis;
mod transaction;

use futures_util::stream::BoxStream;

pub use log::{Entry, Event, Page, Position};
pub use record::{FORMAT, Key, Shard, Table, Unit, decode, encode};
pub use transaction::{Job, Transaction, transact};

use crate::experiment::Result;

/// Jobs beyond this many are refused, so that overload costs neither memory nor latency.
const QUEUE_LIMIT: usize = 8_192;

/// What a job waits for before it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// It survives the death of this process, and reaches the disk within a second.
    Written,
    /// It survives the loss of power, or of one machine of a replicated store.
    Synced,
}

#[derive(Clone, Copy, Debug)]
pub struct Health {
    pub failing: bool,
    pub queue_depth: usize,
}

pub type Records = Vec<(Key, Vec<u8>)>;

#[async_trait::async_trait]
pub trait Store: Send + Sync {
    /// Runs `job`, whether or not anyone waits for it. Use [`transact`].
    fn submit(&self, job: Box<dyn Job>, durability: Durability);

    async fn get(&self, key: &Key) -> Result<Option<Vec<u8>>>;

    /// Every record of `tables`, in pages. A record may come twice.
    fn scan(&self, tables: &'static [Table]) -> BoxStream<'static, Result<Records>>;

    /// The next entries of the log. An experiment's definition comes no later than its counts.
    async fn follow(&self, after: &Position) -> Result<Page>;

    /// Returns once all that has been followed is as safe as a `Synced` job.
    async fn secure(&self) -> Result<()>;

    /// Drops the entries that come before `position`.
    async fn trim(&self, position: &Position) -> Result<()>;

    /// Gives back the room of deleted records now, where that would otherwise wait.
    async fn reclaim(&self) -> Result<()>;

    /// Whether other nodes may write to it.
    fn is_shared(&self) -> bool;

    fn health(&self) -> Health;
}

/// Lowers the priority of this thread, and of those that it starts, by a `niceness` from 1 to 19.
/// Only Linux gives each thread its own.
pub fn yield_to_requests(#[allow(unused_variables, reason = "elsewhere")] niceness: i32) {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), niceness);
}
