//! A conversion that a caller reports, and what can come of it.

use crate::base::{Span, Timestamp};
use crate::experiment::Goal;

/// How far a caller's clock may be behind ours before its event seems to precede the exposure.
const CLOCK_SKEW: Span = Span::seconds(5);

/// What came of an exposure or a reward. `decision_service.proto` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Recorded,
    Capped,
    Duplicate,
    Late,
    NotExposed,
    OtherEvent,
}

/// A digest of a `reward_id`. Stored records hold it, so it must never be computed differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OrderId(pub u64);

impl OrderId {
    /// Stands for a reward without an id.
    pub const NONE: Self = Self(0);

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
    /// Empty if it has no name.
    pub event: String,
    pub value: Option<f64>,
    pub order: OrderId,
    /// When it took place, if the caller says so.
    pub time: Option<Timestamp>,
}

impl Conversion {
    /// A goal or a conversion without an event name matches any.
    pub fn matches(&self, goal: &Goal) -> bool {
        goal.event.is_empty() || self.event.is_empty() || goal.event == self.event
    }

    pub fn lacks_value_for(&self, goal: &Goal) -> bool {
        self.value.is_none() && goal.max_value.is_some()
    }

    pub(super) fn precedes(&self, time: Timestamp) -> bool {
        self.time.is_some_and(|own| own + CLOCK_SKEW < time)
    }
}
