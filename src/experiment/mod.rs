//! The domain: definitions, life cycle, counts, beliefs and reports. Time and randomness are arguments.

mod analysis;
mod beliefs;
mod census;
mod compare;
mod decision;
mod definition;
mod error;
mod file;
mod fits;
mod fold;
mod history;
mod ids;
mod import;
mod lifecycle;
pub mod limits;
mod period_clock;
mod pooled;
mod posterior;
mod regret;
mod report;
mod segment_list;
mod segments;
mod settings;
mod time;
mod timeline;
mod variant;
mod verdict;

pub use analysis::{Analysis, Moment, Summary};
pub use beliefs::{Beliefs, Offer, Route, Visit};
pub use census::Census;
pub use compare::{Comparison, Counts, compare};
pub use decision::{
    Admission, Assignment, CLOCK_SKEW, Claim, Conversion, Decision, Exposure, Outcome, Reason,
    Ticket,
};
pub use definition::{Draft, Experiment};
pub use error::{Error, Result, require};
pub use file::TomlFile;
pub use fits::Fits;
pub use history::History;
pub use ids::{Id, Segment, Uid, VariantNo, check_length};
pub use import::ImportRow;
pub use lifecycle::{Review, State};
pub use period_clock::PeriodClock;
pub use pooled::Pooled;
pub use posterior::{Lens, Posterior};
pub use regret::{Regret, log_spaced};
pub use report::{Report, VariantReport};
pub use segment_list::{SegmentOrder, SegmentSummary};
pub use segments::Segments;
pub use settings::{BrowserAccess, Goal, GoalKind, Mode, Settings};
pub use time::{Span, Timestamp};
pub use timeline::{Count, Period, Tally, Timeline};
pub use variant::{Variant, VariantDraft, Variants, check_prior};
pub use verdict::{Verdict, VerdictState};
