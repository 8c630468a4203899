//! What one exposure is worth as a trial, in each period and for each variant.

use rustc_hash::FxHashMap;

use super::PositionBias;
use super::maturity::Maturity;
use crate::base::VariantNo;
use crate::counts::Timeline;

#[derive(Clone, Debug)]
pub struct Adjustment {
    pub maturity: Maturity,
    /// For slots and attributes: for each period, and in it each variant. It is empty without either.
    offsets: Vec<f32>,
    variants: usize,
}

impl Adjustment {
    pub fn of(
        timeline: &Timeline,
        columns: &FxHashMap<VariantNo, usize>,
        maturity: Maturity,
    ) -> Self {
        let (bias, mut offsets) = (PositionBias::of(timeline), Vec::new());
        if !bias.0.is_empty() || timeline.periods.iter().any(|period| !period.offsets.is_empty()) {
            offsets.resize(timeline.periods.len() * columns.len(), 1.0);
            for (period, offsets) in timeline.periods.iter().zip(offsets.chunks_mut(columns.len()))
            {
                for (variant, tally) in &period.tallies {
                    if let Some(&column) = columns.get(variant) {
                        offsets[column] = bias.offset(period, *variant, tally.exposures) as f32;
                    }
                }
            }
        }
        Self { maturity, offsets, variants: columns.len() }
    }

    pub fn factor(&self, period: usize, variant: usize) -> f64 {
        let offset =
            self.offsets.get(period * self.variants + variant).map_or(1.0, |&offset| offset.into());
        offset * self.maturity.factor(period, variant)
    }
}
