//! A choice that was made, and when its variant was shown.

use super::UnitHash;
use crate::base::{
    Attributes, MetricNo, MetricSet, Segment, Shard, Span, Timestamp, Uid, VariantNo,
};
use crate::counts::{Count, DelayBucket, Excess, Tally};
use crate::experiment::{CandidateSet, Group, Stratum};

/// How long after its window has closed a reward with an `event_time` inside it still counts.
pub(super) const GRACE: Span = Span::hours(72);

/// What a decision id holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub experiment: Uid,
    pub variant: VariantNo,
    /// `None` if the choice is never counted.
    pub impression: Option<Impression>,
}

/// One visitor's place in an experiment. It counts for at most one exposure and one conversion.
#[derive(Clone, Debug, PartialEq)]
pub struct Impression {
    /// A random number that tells it from other impressions of the same instant.
    pub nonce: u64,
    pub segment: Segment,
    pub candidates: CandidateSet,
    pub group: Group,
    pub exposure_state: ExposureState,
    pub attributes: Attributes,
    /// From 1 in a ranking, and otherwise 0.
    pub slot: u8,
    pub stratum: Stratum,
    /// Both are set only where events are kept.
    pub propensity: Option<f64>,
    pub unit: Option<UnitHash>,
}

/// Whether the exposure was counted when the choice was made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExposureState {
    Exposed(Exposure),
    /// The exposure may follow until `expires`, or at any time if that is `None`.
    Deferred {
        issued: Timestamp,
        expires: Option<Timestamp>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exposure {
    pub time: Timestamp,
    /// The start of the period that it, and its conversion, are counted in.
    pub period: Timestamp,
    /// The end of the conversion window as it was set at the time.
    pub closes: Timestamp,
    /// The metrics that were live at the time. Its visitor counts in no others.
    pub metrics: MetricSet,
}

/// What one exposure, order or refund adds to the counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Increment {
    pub metric: MetricNo,
    pub withdrawn: u64,
    pub tally: Tally,
    pub delay: Option<DelayBucket>,
    pub excess: Excess,
}

impl Increment {
    pub(super) fn exposure() -> Self {
        Self { tally: Tally::EXPOSURE, ..Self::default() }
    }

    pub(super) fn is_nothing(&self) -> bool {
        (self.tally, self.excess, self.withdrawn) == Default::default()
    }
}

impl Exposure {
    pub(super) fn is_measured_in(self, metric: MetricNo) -> bool {
        metric == MetricNo::GOAL || self.metrics.contains(metric)
    }

    /// Whether it is too late for any reward, even a backdated one.
    pub(super) fn is_settled(self, now: Timestamp) -> bool {
        self.closes + GRACE < now
    }
}

impl Impression {
    /// One with nothing known of its visitor.
    pub fn new(nonce: u64, exposure_state: ExposureState) -> Self {
        let (segment, candidates, group, attributes, slot, stratum, propensity, unit) =
            Default::default();
        Self {
            nonce,
            segment,
            candidates,
            group,
            exposure_state,
            attributes,
            slot,
            stratum,
            propensity,
            unit,
        }
    }

    pub fn issued(&self) -> Timestamp {
        match self.exposure_state {
            ExposureState::Exposed(exposure) => exposure.time,
            ExposureState::Deferred { issued, .. } => issued,
        }
    }

    /// Its exposure, unless that was deferred.
    pub fn immediate_exposure(&self) -> Option<Exposure> {
        match self.exposure_state {
            ExposureState::Exposed(exposure) => Some(exposure),
            ExposureState::Deferred { .. } => None,
        }
    }

    /// The last time at which it can be exposed; `None` if there is no limit.
    pub(super) fn expires(&self) -> Option<Timestamp> {
        match self.exposure_state {
            ExposureState::Exposed(exposure) => Some(exposure.time),
            ExposureState::Deferred { expires, .. } => expires,
        }
    }

    /// The shard that holds its state and logs its counts.
    pub fn shard(&self) -> Shard {
        Shard::of(self.nonce)
    }

    /// It as its orders are counted. Those of a visitor under a holdout count among the others by another impression.
    pub(super) fn converting(&self) -> Self {
        Self {
            group: if self.group.counts_for_variant() { Group::NoHoldout } else { self.group },
            ..self.clone()
        }
    }

    pub fn count(&self, variant: VariantNo, exposure: Exposure, increment: Increment) -> Count {
        let (Exposure { period, time, .. }, Increment { metric, withdrawn, tally, delay, excess }) =
            (exposure, increment);
        let (segment, candidates) = (self.segment.clone(), self.candidates);
        Count {
            period,
            time,
            candidates,
            variant,
            segment,
            tally,
            delay,
            excess,
            group: self.group,
            metric,
            shared_with: exposure.metrics,
            stratum: self.stratum,
            slot: self.slot,
            attributes: self.attributes.clone(),
            withdrawn: crate::counts::Withdrawn { conversions: withdrawn, exposures: 0 },
        }
    }
}
