//! One fitted tree, and what it measures.

use std::sync::Arc;

use super::DataWindow;
use crate::counts::Tally;
use crate::stats::Beta;
use crate::stats::pooling::{RateMoments, Tree};

/// What a tree counts as a success.
#[derive(Clone, Copy, Debug)]
pub enum Measure {
    Conversions,
    /// Value, in units that make its variance that of a Poisson count.
    Value {
        unit: f64,
        max: f64,
    },
}

impl Measure {
    pub fn successes(self, tally: Tally) -> f64 {
        match self {
            Self::Conversions => tally.conversions.min(tally.exposures) as f64,
            Self::Value { unit, .. } => tally.value / unit,
        }
    }
}

/// Before it is fitted, `T` is the tree's data.
#[derive(Clone, Debug)]
pub struct MetricFit<T = Arc<Tree>> {
    pub tree: T,
    pub measure: Measure,
    pub window: DataWindow,
}

impl MetricFit {
    pub fn belief(&self, estimate: RateMoments) -> Beta {
        let scale = match self.measure {
            Measure::Conversions => 1.0,
            Measure::Value { unit, max } => unit / max,
        };
        let rate = estimate.mean * scale;
        // The log-linear model has no upper bound, so rates above 0.95 are squeezed to stay below 1.
        let rate = if rate > 0.95 { 1.0 - 0.05 * 0.05 / (rate - 0.9) } else { rate };
        Beta::with_moments(rate, estimate.relative_variance)
    }
}
