//! What runs in the background: following the log, writing checkpoints and sweeping.

mod announcer;
pub(super) mod checkpoint;
mod follower;
mod startup;
pub(super) mod sweep;

pub use startup::start;
