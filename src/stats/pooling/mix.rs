//! How the mix of segments that each variant was shown in bears on the overall comparison.

use super::{LeafSample, RateMoments, Tree};

pub struct SegmentMix {
    /// Each variant's rate if all visitors were shown it.
    pub standardised: Vec<RateMoments>,
    /// For each period, and in it each variant: its rate among the visitors that it was shown to,
    /// over its standardised rate.
    pub factors: Vec<f64>,
    /// For each variant, the share of its evidence that speaks of all visitors. It is low if the
    /// variant was seldom shown in some segments.
    pub weights: Vec<f64>,
}

impl SegmentMix {
    pub fn of(tree: &Tree) -> Self {
        let (sample, variants) = (LeafSample::new(tree, 0), tree.root.variants.len());
        let standardised: Vec<RateMoments> = (0..variants)
            .map(|k| sample.standardised(k).unwrap_or_else(|| tree.estimate(&tree.root, k)))
            .collect();
        let factors = tree.shown_rates.iter().zip(standardised.iter().cycle());
        let weights = tree.precisions.iter().zip(&standardised);
        Self {
            factors: factors.map(|(&shown, all)| f64::from(shown) / all.mean).collect(),
            weights: weights
                .map(|(own, all)| (own * all.relative_variance).recip().min(1.0))
                .collect(),
            standardised: standardised
                .iter()
                .map(|rate| RateMoments { mean: rate.mean * tree.mean_time_effect, ..*rate })
                .collect(),
        }
    }
}
