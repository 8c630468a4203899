//! What a reward or a refund has done.

use super::Outcome;
use super::impression::Increment;
use crate::base::{MetricNo, VariantNo};
use crate::counts::Tally;

/// What it did for the goal or for one metric, in one experiment or in one segment of it.
#[derive(Clone, Copy, Debug)]
pub struct Credit {
    /// `None` if the unit has no assignment.
    pub variant: Option<VariantNo>,
    pub metric: MetricNo,
    pub outcome: Outcome,
    /// What it added to the variant's counts.
    pub added: Tally,
}

impl Credit {
    pub(super) fn nothing(variant: Option<VariantNo>, metric: MetricNo, outcome: Outcome) -> Self {
        Self { variant, metric, outcome, added: Tally::default() }
    }
}

/// What it did for the goal or for one metric, in one impression's state.
#[derive(Clone, Copy, Debug)]
pub struct Effect {
    pub metric: MetricNo,
    pub outcome: Outcome,
    /// `None` if the state is as it was.
    pub increment: Option<Increment>,
}

impl Effect {
    pub(super) fn nothing(metric: MetricNo, outcome: Outcome) -> Self {
        Self { metric, outcome, increment: None }
    }
}
