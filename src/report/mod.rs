//! What people are told about an experiment: its variants, its verdict, its regret and its segments.

mod analysis;
mod caps;
mod compare;
mod days_left;
mod duration;
mod forecast;
mod full;
mod guardrails;
mod holdout;
mod metric_counts;
mod metrics;
mod plan;
mod regret;
mod sample_ratio;
mod segment_view;
mod segments;
mod sets;
mod snapshot;
mod summary;
mod traffic;
mod variants;
mod verdict;

pub use analysis::Analysis;
pub use compare::{Comparison, Counts, compare, compare_with};
pub use duration::min_duration_judged;
pub use full::Report;
pub use guardrails::Breach;
pub use holdout::HoldoutReport;
pub use metrics::MetricReport;
pub use plan::Plan;
pub use regret::{Regret, log_spaced};
pub use segments::{SegmentOrder, SegmentSummary, list_segments};
pub use snapshot::Snapshot;
pub use summary::Summary;
pub use variants::VariantReport;
pub use verdict::{STOP_VARIANT, Verdict, VerdictState};
