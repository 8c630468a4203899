//! A conversion that a caller reports, and what can come of it.

use super::EventLabels;
use crate::base::{MetricNo, Span, Timestamp};

/// How far a caller's clock may be behind ours before its event seems to precede the exposure.
const CLOCK_SKEW: Span = Span::seconds(5);

/// What came of an exposure, a reward or a refund. `decision_service.proto` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Recorded,
    Capped,
    Duplicate,
    Late,
    NotExposed,
    OtherEvent,
    AwaitingOrder,
}

impl Outcome {
    /// Whether the impression knows the order of a reward with this outcome.
    pub(super) fn has_order(self) -> bool {
        matches!(self, Self::Recorded | Self::Capped | Self::Duplicate)
    }
}

/// A digest of a `reward_id` or a `refund_id`. Stored records hold it, so it must never be computed differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OrderId(pub u64);

impl OrderId {
    /// Stands for a reward without an id.
    pub const NONE: Self = Self(0);

    /// An order counts once in each metric, so it is known there by a digest of its own.
    pub(super) fn in_metric(self, metric: MetricNo) -> Self {
        Self(self.0 ^ u64::from(metric.0))
    }

    /// Whether it is [`Self::NONE`] in some metric.
    pub(super) fn is_anonymous(self) -> bool {
        self.0 < u64::from(u64::BITS)
    }

    pub fn of(reward_id: &str) -> Self {
        if reward_id.is_empty() {
            return Self::NONE;
        }
        let hash = blake3::hash(reward_id.as_bytes());
        Self(u64::from_le_bytes(std::array::from_fn(|i| hash.as_bytes()[i])).max(1))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Conversion {
    pub labels: EventLabels,
    pub value: Option<f64>,
    pub order: OrderId,
    /// When it took place, if the caller says so.
    pub time: Option<Timestamp>,
}

impl Conversion {
    pub(super) fn time_by(&self, now: Timestamp) -> Timestamp {
        self.time.map_or(now, |time| time.min(now))
    }

    pub(super) fn precedes(&self, time: Timestamp) -> bool {
        self.time.is_some_and(|own| own + CLOCK_SKEW < time)
    }
}
