//! One addition to an experiment's counts.

use super::{Tally, Withdrawn};
use crate::base::{Attributes, MetricNo, MetricSet, Segment, Span, Timestamp, VariantNo};
use crate::experiment::{CandidateSet, Group, Stratum};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Count {
    /// The start of the period, or [`Period::UNDATED`](super::Period::UNDATED).
    pub period: Timestamp,
    /// When the latest of these exposures took place.
    pub time: Timestamp,
    pub candidates: CandidateSet,
    pub variant: VariantNo,
    pub segment: Segment,
    pub tally: Tally,
    /// How long its conversions took, if that is known.
    pub delay: Option<DelayBucket>,
    pub excess: Excess,
    pub group: Group,
    pub metric: MetricNo,
    /// The metrics that its exposures count for too.
    pub shared_with: MetricSet,
    /// Metrics compare variants within it.
    pub stratum: Stratum,
    /// From 1 in a ranking, and otherwise 0.
    pub slot: u8,
    pub attributes: Attributes,
    /// Where this is set, the values in `tally` may be negative.
    pub withdrawn: Withdrawn,
}

/// A range of delays from exposure to conversion. Bucket 0 is "at once". Bucket 1 starts at one
/// second, and each later one starts twice as late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DelayBucket(pub u8);

impl DelayBucket {
    /// Enough for a conversion window of 100 years.
    pub const LAST: Self = Self(32);

    /// The longest delay that counts as none: about four minutes in a window of three days.
    pub fn resolution(window: Span) -> Span {
        Span(window.0 / 1_000).max(Span::seconds(1))
    }

    pub fn of(delay: Span, window: Span) -> Self {
        let is_at_once = delay < Self::resolution(window);
        Self(if is_at_once { 0 } else { 1 + (delay.0 / 1_000).ilog2() as u8 })
    }

    pub fn start(self) -> Span {
        Span::seconds((1 << self.0) / 2)
    }

    pub fn end(self) -> Span {
        Span::seconds(1 << self.0)
    }
}

/// What a value goal's `max_value` cut off.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Excess {
    /// How many visitors' orders passed the cap.
    pub visitors: i64,
    /// What the sum of the values, and that of their squares, would gain without the cap.
    pub value: f64,
    pub value_square: f64,
}

impl std::ops::AddAssign for Excess {
    fn add_assign(&mut self, other: Self) {
        self.visitors = self.visitors.saturating_add(other.visitors);
        self.value += other.value;
        self.value_square += other.value_square;
    }
}
