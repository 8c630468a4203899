//! What operators do: manage experiments, import counts, back up and restore.

mod backup;
mod definitions;
mod experiments;
mod import;
mod restore;
mod review;

pub use backup::backup;
pub use experiments::{Change, change, create, delete, get};
pub use import::import;
pub(super) use restore::require_no_restore;
pub use restore::restore;
pub(super) use review::review;
