//! What has been counted: exposures and conversions by period, variant and segment.

mod compaction;
mod count;
mod experiment_counts;
mod export;
mod import;
mod period;
mod period_clock;
pub mod profiles;
mod segment_tree;
mod tally;
mod timeline;

pub use count::{Count, DelayBucket, Excess};
pub use experiment_counts::ExperimentCounts;
pub use export::{ExportCursor, export};
pub use import::{ImportRow, RowIdentity};
pub use period::Period;
pub use period_clock::PeriodClock;
pub use segment_tree::{SegmentNode, SegmentTree};
pub use tally::{Tally, Withdrawn};
pub use timeline::Timeline;
