//! Dividing visitors on purpose: holdouts, layers, and an A/B test's weights.

use serde::{Deserialize, Serialize};

use super::Variants;
use crate::base::{Id, Result, Timestamp, VariantNo, require};

/// Older splits are forgotten, and their visitors are left out of the sample ratio check.
pub const SPLITS_KEPT: usize = 64;

/// Visitors who keep the control, to measure what the others gain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Holdout {
    pub share: f64,
    pub name: Option<Id>,
}

impl Holdout {
    pub(super) fn validate(&self) -> Result<()> {
        let share = self.share;
        require(share > 0.0 && share < 1.0, "holdout.share", || {
            format!("must be above 0 and below 1, not {share}")
        })
    }
}

/// Where a visitor stands towards an experiment's holdout, which decides what they count for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Group {
    /// They count for their variant.
    #[default]
    NoHoldout,
    /// They count for their variant, and among the others that the holdout is compared with.
    Enrolled,
    HeldOut,
    /// They count among the others alone, as do those who come after the conclusion and get the winner.
    Shipped,
}

impl Group {
    pub fn counts_for_variant(self) -> bool {
        matches!(self, Self::NoHoldout | Self::Enrolled)
    }
}

/// A slice of the numbers from 0 to 1, of which each visitor has one for each layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layer {
    pub name: Id,
    pub start: f64,
    pub end: f64,
}

impl Layer {
    pub(super) fn validate(&self) -> Result<()> {
        let Self { start, end, .. } = *self;
        require(0.0 <= start && start < end && end <= 1.0, "layer", || {
            format!("needs a start and a later end from 0 to 1, not {start} and {end}")
        })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.name == other.name && self.start < other.end && other.start < self.end
    }
}

/// How new visitors were meant to be divided from some time on.
#[derive(Clone, Debug, PartialEq)]
pub struct Split {
    pub since: Timestamp,
    /// Ordered by variant. Empty if they were all equal.
    pub weights: Vec<(VariantNo, f64)>,
    /// Whether an A/B test had been made a bandit, which intends no split.
    pub is_adaptive: bool,
}

impl Split {
    /// Adds the split of an experiment that is or was an A/B test to `history`, if it is another than the last.
    /// The history of one that has always been even stays empty.
    pub(super) fn record(
        history: &mut Vec<Self>,
        variants: &Variants,
        is_adaptive: bool,
        now: Timestamp,
    ) {
        let weights = variants.weights(variants.live());
        let last =
            history.last().map_or((&[][..], false), |last| (&last.weights, last.is_adaptive));
        if last != (&weights, is_adaptive) {
            history.pop_if(|last| last.since == now);
            history.push(Self { since: now, weights, is_adaptive });
            history.drain(..history.len().saturating_sub(SPLITS_KEPT));
        }
    }
}
