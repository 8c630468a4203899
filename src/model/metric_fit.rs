//! One measure, fitted across the tree of segments.

use super::adjustment::Adjustment;
use super::{DataWindow, Measure, Posterior, WindowedCounts};
use crate::base::Timestamp;
use crate::stats::Beta;
use crate::stats::pooling::{self, NodePosterior, RateMoments, SegmentMix, Tree, TreeData};

/// What is to be fitted.
pub struct MetricInput {
    pub data: TreeData,
    pub counts: WindowedCounts,
    pub measure: Measure,
    /// The fit of all segments, if the data covers only some.
    pub overall: Option<Overall>,
}

/// The tree says how segments differ. How the variants compare overall comes from the same model as
/// without segments, so that the first visitor with a segment changes nothing.
#[derive(Clone, Debug)]
pub struct Overall {
    pub posterior: Posterior,
    /// The tree's own estimates of the same rates, which lack the prior.
    standardised: Vec<RateMoments>,
}

impl Overall {
    /// The weight, in the tree, of a period that began at `start`. What segments did before a likely
    /// change says little of them now. A change that is less likely than not costs no weight.
    pub fn relevance(&self, start: Timestamp) -> f64 {
        let later = self.posterior.changes.iter().filter(|change| change.0 > start);
        (2.0 - 2.0 * later.map(|change| change.1).sum::<f64>()).clamp(0.001, 1.0)
    }
}

#[derive(Debug)]
pub struct MetricFit {
    pub tree: Tree,
    pub overall: Overall,
    pub measure: Measure,
    pub window: DataWindow,
    pub adjustment: Adjustment,
    /// The log-linear model has no upper bound, so scores above this are squeezed to stay below 1.
    knee: f64,
}

impl MetricFit {
    pub fn of(MetricInput { mut data, counts, measure, overall }: MetricInput) -> Self {
        let relevance = |overall: &Overall| -> Vec<f64> {
            counts.starts.iter().map(|&start| overall.relevance(start)).collect()
        };
        let (tree, overall) = match overall {
            Some(overall) => {
                data.fade(&relevance(&overall));
                (pooling::fit(&data), overall)
            }
            None => {
                let mut tree = pooling::fit(&data);
                let mix = SegmentMix::of(&tree);
                let posterior = Posterior::fit(&counts, measure, Some(&mix));
                let mut overall = Overall { posterior, standardised: mix.standardised };
                let weights = relevance(&overall);
                if weights.iter().any(|&weight| weight < 1.0) {
                    data.fade(&weights);
                    tree = pooling::fit(&data);
                    overall.standardised = SegmentMix::of(&tree).standardised;
                }
                (tree, overall)
            }
        };
        let knee =
            overall.posterior.beliefs.iter().map(|belief| belief.mean()).fold(0.95, f64::max);
        Self { tree, overall, measure, window: counts.window, adjustment: counts.adjustment, knee }
    }

    pub fn estimate(&self, posterior: &NodePosterior, column: usize) -> RateMoments {
        self.aligned(self.tree.estimate(posterior, column), column)
    }

    /// Moves one of the tree's estimates as the overall posterior moves the tree's standardised
    /// rate. An estimate that is surer than that rate moves less.
    pub fn aligned(&self, estimate: RateMoments, column: usize) -> RateMoments {
        let (from, to) =
            (self.overall.standardised[column], self.overall.posterior.beliefs[column]);
        let slope = (estimate.relative_variance / from.relative_variance).min(1.0);
        let added = slope * slope * (to.relative_variance() - from.relative_variance);
        RateMoments {
            mean: estimate.mean * (to.mean() / self.measure.scale() / from.mean).powf(slope),
            relative_variance: estimate.relative_variance + added,
            ..estimate
        }
    }

    pub fn belief(&self, estimate: RateMoments) -> Beta {
        let (score, room) = (estimate.mean * self.measure.scale(), 1.0 - self.knee);
        let score =
            if score > self.knee { 1.0 - room * room / (score - self.knee + room) } else { score };
        Beta::with_moments(score, estimate.relative_variance)
    }
}
