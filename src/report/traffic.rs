//! What one segment was shown, in the form that regret is computed from.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::sets::Members;
use crate::base::VariantNo;
use crate::counts::Timeline;
use crate::experiment::Experiment;
use crate::model::{PositionBias, Posterior};
use crate::stats::Beta;
use crate::stats::regret::Epoch;

/// The traffic of one segment, with the beliefs to judge it by.
#[derive(Clone)]
pub(super) struct Traffic {
    pub beliefs: Vec<Beta>,
    /// The period of each epoch.
    pub periods: Vec<usize>,
    pub epochs: Vec<Epoch>,
    /// How many segments it stands for.
    pub weight: f64,
}

impl Traffic {
    /// `frame` gives the order of `beliefs` and the time effects of the periods.
    pub fn new(
        experiment: &Experiment,
        timeline: &Timeline,
        sets: &Members,
        frame: &Posterior,
        beliefs: &[Beta],
        weight: f64,
    ) -> Self {
        let variants: Vec<_> = frame.positions.iter().map(|&k| &experiment.variants[k]).collect();
        let columns: FxHashMap<VariantNo, usize> =
            variants.iter().map(|v| v.number).zip(0..).collect();
        let (mut periods, mut epochs, bias) = (Vec::new(), Vec::new(), PositionBias::of(timeline));
        for (index, period) in timeline.periods.iter().enumerate() {
            let (mut shown, mut slots) = (Vec::new(), vec![0.0; bias.0.len()]);
            for (number, slot, tally) in period.by_slot() {
                let exposures =
                    frame.time_effects[index] * bias.of_slot(slot) * tally.exposures as f64;
                if let Some(&column) = columns.get(&number) {
                    shown.push((column, exposures));
                    // A choice that was in no ranking is one of the first slot.
                    slots
                        .get_mut(usize::from(slot).max(1))
                        .into_iter()
                        .for_each(|sum| *sum += exposures);
                }
            }
            slots.sort_by(|a, b| b.total_cmp(a));
            if shown.is_empty() {
                continue;
            }
            let available =
                (0..variants.len()).filter(|&k| sets.was_offered(variants[k], period)).collect();
            periods.push(index);
            epochs.push(Epoch { available, shown, slots });
        }
        Self { beliefs: beliefs.to_vec(), periods, epochs, weight }
    }

    pub fn during(self, wanted: Range<usize>) -> Self {
        let all = self.periods.into_iter().zip(self.epochs);
        let (periods, epochs) = all.filter(|(period, _)| wanted.contains(period)).unzip();
        Self { periods, epochs, ..self }
    }
}
