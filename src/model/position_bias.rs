//! How often each slot of a ranking is looked at, against the first.

use rustc_hash::FxHashMap;

use crate::base::VariantNo;
use crate::counts::{Period, Tally, Timeline};
use crate::stats::same_period::{self, Observation};

/// By slot. Slot 0 is for the choices that were in no ranking. It is empty if all were in none.
#[derive(Clone, Debug, Default)]
pub struct PositionBias(pub Vec<f64>);

impl PositionBias {
    /// Slots are compared among the showings of one variant, just as variants are within one period.
    pub fn of(timeline: &Timeline) -> Self {
        let mut sums = FxHashMap::<(VariantNo, u8), Tally>::default();
        if timeline.is_ranked() {
            for (variant, slot, tally) in timeline.periods.iter().flat_map(Period::by_slot) {
                *sums.entry((variant, slot)).or_default() += tally;
            }
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_unstable_by_key(|entry| entry.0);
        let Some(slots) = sums.iter().map(|((_, slot), _)| usize::from(*slot) + 1).max() else {
            return Self::default();
        };
        let rows = sums.chunk_by(|a, b| a.0.0 == b.0.0);
        let observe = |row: usize| {
            move |&((_, slot), tally): &((VariantNo, u8), Tally)| Observation {
                period: row,
                variant: slot.into(),
                trials: tally.exposures as f64,
                successes: tally.conversions as f64,
            }
        };
        let observations: Vec<_> = rows
            .clone()
            .enumerate()
            .flat_map(|(row, own)| own.iter().map(observe(row)))
            .filter(|o| o.trials > 0.0)
            .collect();
        let evidence =
            same_period::compare(&observations, &vec![0; rows.count()], &vec![true; slots])
                .evidence;
        // Each slot starts from a few conversions at the rate of all.
        let total =
            |of: fn(&same_period::Evidence) -> f64| evidence.iter().map(of).sum::<f64>() + 1.0;
        let usual = total(|own| own.successes) / total(|own| own.trials);
        let rates: Vec<f64> =
            evidence.iter().map(|own| (own.successes + 2.0) / (own.trials + 2.0 / usual)).collect();
        Self(rates.iter().map(|rate| rate / rates[1]).collect())
    }

    pub fn of_slot(&self, slot: u8) -> f64 {
        self.0.get(usize::from(slot)).copied().unwrap_or(1.0)
    }

    /// What a variant's exposures in `period` are each worth, for their slots and for their visitors' attributes.
    pub fn offset(&self, period: &Period, variant: VariantNo, exposures: u64) -> f64 {
        let first = period.slots.partition_point(|entry| entry.0.0 < variant);
        let own = period.slots[first..].iter().take_while(|entry| entry.0.0 == variant);
        let gained: f64 = own
            .map(|((_, slot), tally)| {
                (self.of_slot(*slot) - self.of_slot(0)) * tally.exposures as f64
            })
            .sum();
        (self.of_slot(0) + gained / (exposures as f64).max(1.0)) * period.offset(variant)
    }
}
