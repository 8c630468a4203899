//! The whole report on an experiment, or on one of its segments.

use super::days_left::days_left;
use super::{
    Analysis, AttributesReport, HoldoutReport, MetricReport, Regret, SlotReport, VariantReport,
    Verdict,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub variants: Vec<VariantReport>,
    pub metrics: Vec<MetricReport>,
    pub slots: Vec<SlotReport>,
    pub attributes: Option<AttributesReport>,
    pub regret: Regret,
    pub verdict: Verdict,
    pub holdout: Option<HoldoutReport>,
    /// The median number of days until the verdict says stop, where that can be told.
    pub days_left: Option<u32>,
}

impl Report {
    pub fn of(analysis: &Analysis<'_>) -> Self {
        let verdict = Verdict::of(analysis);
        let is_undecided = verdict.winner().is_none() && !verdict.uneven_split;
        Self {
            variants: VariantReport::all(analysis),
            metrics: MetricReport::all(analysis),
            slots: SlotReport::all(&analysis.timeline),
            attributes: analysis.attributes.clone(),
            regret: Regret::of(analysis),
            verdict,
            holdout: HoldoutReport::of(analysis),
            days_left: is_undecided.then(|| days_left(analysis)).flatten(),
        }
    }
}
