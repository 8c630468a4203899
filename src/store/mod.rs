//! Facts, and no policy: records under keys, and a log of what was counted.
//!
//! A transaction changes records and appends to the log in one step. Every node follows the log to
//! keep its counts in memory, so a count is never incremented in place and cannot be applied twice.

mod attribution;
mod backend;
#[cfg(test)]
mod contract;
pub mod embedded;
mod job;
mod log;
mod priority;
mod queue;
pub mod redis;
pub mod schema;
mod transaction;

pub use backend::{Durability, Health, Snapshot, Store};
pub use log::{Event, LogBatch, LogEntry, Offsets};
pub use priority::yield_to_requests;
pub use schema::Records;
pub use transaction::{Transaction, Write};
