//! Everything that outlives a process: keys, records, the log's entries, decision ids and backups.
//!
//! Domain types are never stored as they are. Each is converted to a message of `v2.proto`, so it
//! can change freely. Records of format 1 are converted when they are read, and not rewritten.

mod attribution;
pub mod backup;
mod checkpoint;
mod checkpoint_columns;
pub mod decision_id;
mod definition;
pub mod events;
mod format;
mod import_digest;
pub mod keys;
mod meta;
mod migration;
mod orders;
mod profiles;
mod record;
mod team;
#[cfg(test)]
mod tests;
mod unknown_fields;
mod v1;
mod v2;
mod visitor_event;

pub use checkpoint::Checkpoint;
pub use format::{FORMAT, is_current_format};
pub use import_digest::import_digest;
pub use keys::{Collection, Key, Records, TypedKey};
pub use meta::Lease;
pub use orders::UnmatchedEvent;
pub use record::Record;
pub use team::Notice;
