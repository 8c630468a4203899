//! One exposure, reward or refund, as it is kept for experiments with an `event_retention`.

use crate::base::{Attributes, Id, Segment, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EventKind {
    #[default]
    Exposure,
    Reward,
    Refund,
}

/// What the caller sent. Text that is empty was not given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventLabels {
    pub unit_id: String,
    pub event: String,
    pub reward_id: String,
    pub refund_id: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VisitorEvent {
    pub kind: EventKind,
    pub time: Timestamp,
    pub labels: EventLabels,
    /// The order's value, or the refund's, as it was sent.
    pub value: Option<f64>,
    /// The nonce of its impression, which an exposure shares with its rewards.
    pub impression: u64,
    pub variant_id: Id,
    pub propensity: Option<f64>,
    pub segment: Segment,
    pub attributes: Attributes,
    pub slot: u8,
    pub is_for_holdout: bool,
    pub metric_id: Option<Id>,
    /// What it changed in the counts.
    pub conversions: i8,
    pub counted_value: f64,
}
