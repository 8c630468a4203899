//! The decision that a unit keeps getting.

use super::{Decision, Exposure, Impression, UnitHash};
use crate::base::{Segment, Timestamp, Uid, VariantNo};
use crate::experiment::{Experiment, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AssignmentKey {
    pub unit: UnitHash,
    pub experiment: Uid,
    /// A digest of the segment, if the experiment is `sticky_per_segment`.
    pub segment: Option<[u8; 12]>,
}

impl AssignmentKey {
    pub(super) fn new(unit: UnitHash, experiment: &Experiment, segment: &Segment) -> Self {
        match experiment.settings.sticky_per_segment {
            true => Self::of_ranking(unit, experiment, segment),
            false => Self { unit, experiment: experiment.uid, segment: None },
        }
    }

    /// A unit has a ranking in each segment.
    pub(super) fn of_ranking(unit: UnitHash, experiment: &Experiment, segment: &Segment) -> Self {
        let hash = blake3::hash(segment.as_bytes());
        Self {
            unit,
            experiment: experiment.uid,
            segment: Some(std::array::from_fn(|i| hash.as_bytes()[i])),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub experiment: Uid,
    pub variant: VariantNo,
    pub impression: Impression,
    /// Empty unless events are kept.
    pub unit_id: String,
}

impl Assignment {
    pub fn decision(&self) -> Decision {
        let impression = Some(self.impression.clone());
        Decision { experiment: self.experiment, variant: self.variant, impression }
    }

    /// Whether the unit is still to get this variant. `exposure` is the impression's, if it has one.
    pub(super) fn is_current(
        &self,
        exposure: Option<Exposure>,
        settings: &Settings,
        now: Timestamp,
    ) -> bool {
        match exposure {
            Some(exposure) => settings.effective_ttl().is_none_or(|ttl| now < exposure.time + ttl),
            None => self.impression.expires().is_none_or(|expires| now <= expires),
        }
    }
}

/// The order that a unit was last given.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranking {
    pub experiment: Uid,
    pub time: Timestamp,
    /// Where events are kept it lasts as long as its impressions do, since it holds the unit's id.
    pub expires: Timestamp,
    /// By slot.
    pub items: Vec<Decision>,
    pub unit_id: String,
}
