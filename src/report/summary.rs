//! The part of a report that is cheap enough to compute for every experiment on each scrape.

use super::{Analysis, MetricReport, Regret, Verdict};
use crate::base::{Id, VariantNo};

#[derive(Clone, Debug)]
pub struct Summary {
    /// For the live variants, in order.
    pub variants: Vec<VariantSummary>,
    pub metrics: Vec<MetricReport>,
    pub regret: f64,
    pub verdict: Verdict,
    pub exposures: u64,
    pub conversions: u64,
}

#[derive(Clone, Debug)]
pub struct VariantSummary {
    pub id: Id,
    pub number: VariantNo,
    /// Both are `None` while there is no data.
    pub win_probability: Option<f64>,
    pub expected_loss: Option<f64>,
}

impl Summary {
    pub fn of(analysis: &Analysis<'_>) -> Self {
        let (contest, variants) = (analysis.contest(), &analysis.experiment.variants);
        let (scale, total) =
            (analysis.delay_correction() * analysis.goal_scale(), analysis.timeline.total());
        let has_data = analysis.has_data();
        let summary = |(index, &position): (usize, &usize)| VariantSummary {
            id: variants[position].id.clone(),
            number: variants[position].number,
            win_probability: has_data.then_some(contest.win_probability[index]),
            expected_loss: has_data.then_some(contest.expected_loss[index] * scale),
        };
        Self {
            variants: variants.live().iter().enumerate().map(summary).collect(),
            metrics: MetricReport::all(analysis),
            regret: Regret::expected(analysis),
            verdict: Verdict::of(analysis),
            exposures: total.exposures,
            conversions: total.conversions,
        }
    }
}
