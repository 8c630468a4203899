//! The whole report on an experiment, or on one of its segments.

use super::{Analysis, Regret, VariantReport, Verdict};

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub variants: Vec<VariantReport>,
    pub regret: Regret,
    pub verdict: Verdict,
}

impl Report {
    pub fn of(analysis: &Analysis<'_>) -> Self {
        Self {
            variants: VariantReport::all(analysis),
            regret: Regret::of(analysis),
            verdict: Verdict::of(analysis),
        }
    }
}
