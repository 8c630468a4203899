//! The metrics that are measured beside the goal.

use super::{Analysis, VariantReport, guardrails};
use crate::base::Id;

#[derive(Clone, Debug, PartialEq)]
pub struct MetricReport {
    pub id: Id,
    pub minimize: bool,
    /// Set if it has a guardrail.
    pub max_harm: Option<f64>,
    pub variants: Vec<VariantReport>,
}

impl MetricReport {
    /// A segment has none.
    pub fn all(analysis: &Analysis<'_>) -> Vec<Self> {
        let report = |counts: &super::metric_counts::MetricCounts| {
            let own = Analysis::plain(&counts.experiment, counts.timeline.clone(), analysis.now);
            let mut variants = VariantReport::all(&own);
            let chances = guardrails::breach_probabilities(counts, analysis.now);
            for (&position, chance) in counts.experiment.variants.live().iter().zip(chances).skip(1)
            {
                variants[position].breach_probability = Some(chance).filter(|_| own.has_data());
            }
            let metric = &counts.metric;
            let max_harm = metric.guardrail.map(|guardrail| guardrail.max_harm);
            Self { id: metric.id.clone(), minimize: metric.minimize, max_harm, variants }
        };
        analysis.metrics.iter().map(report).collect()
    }
}
