//! An experiment's counts as one window sees them, ready to be fitted.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::adjustment::Adjustment;
use super::maturity::Maturity;
use super::{DataWindow, Measure};
use crate::base::{Timestamp, VariantNo};
use crate::counts::{Tally, Timeline};
use crate::experiment::{CandidateSet, Experiment, Mode};
use crate::stats::Beta;
use crate::stats::value::{OrderValuePrior, Orders};

/// A set of candidates with fewer exposures than this holds no comparison, so it joins the mixed sets.
const FEWEST_IN_SET: u64 = 30;

/// The counts of one variant in one period.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub period: usize,
    pub variant: usize,
    pub tally: Tally,
}

#[derive(Clone, Debug)]
pub struct WindowedCounts {
    pub window: DataWindow,
    /// The variants that take part, first the live ones. The next three lists follow this one.
    pub positions: Vec<usize>,
    pub live: Vec<bool>,
    pub priors: Vec<Option<Beta>>,
    pub orders: Vec<Orders>,
    /// Each period's start, its weight, and the number of its set of candidates.
    pub starts: Vec<Timestamp>,
    pub weights: Vec<f64>,
    pub series: Vec<u32>,
    /// Ordered by period.
    pub entries: Vec<Entry>,
    pub adjustment: Adjustment,
    /// What the goal ranks variants by.
    pub goal: Measure,
    /// A bandit wants the best variant of today, and an A/B test the best over its whole time.
    pub follows_changes: bool,
}

impl WindowedCounts {
    pub fn of(
        experiment: &Experiment,
        timeline: &Timeline,
        window: DataWindow,
        now: Timestamp,
    ) -> Self {
        let (positions, settings) = (window.variants(experiment), &experiment.settings);
        let variants = || positions.iter().map(|&position| &experiment.variants[position]);
        let columns: FxHashMap<VariantNo, usize> = variants().map(|v| v.number).zip(0..).collect();
        let weights: Vec<f64> =
            timeline.periods.iter().map(|p| window.weight(p, experiment)).collect();
        let (mut entries, mut orders) = (Vec::new(), vec![Orders::default(); positions.len()]);
        for (period, &weight) in weights.iter().enumerate().filter(|entry| *entry.1 > 0.0) {
            for &(number, tally) in &timeline.periods[period].tallies {
                let Some(&variant) = columns.get(&number) else { continue };
                entries.push(Entry { period, variant, tally });
                orders[variant].count += weight * tally.conversions as f64;
                orders[variant].sum += weight * tally.value;
                orders[variant].square_sum += weight * tally.value_square;
            }
        }
        let value = |max| Measure::Value { orders: OrderValuePrior::of(&orders, max), max };
        Self {
            window,
            live: variants().map(|variant| variant.is_live()).collect(),
            priors: variants().map(|variant| variant.prior).collect(),
            adjustment: Adjustment::of(
                timeline,
                &columns,
                match window {
                    DataWindow::Closed(_) => Maturity::default(),
                    _ => {
                        Maturity::of(timeline, &columns, &weights, settings.conversion_window, now)
                    }
                },
            ),
            goal: settings.goal.max_value.map_or(Measure::Conversions, value),
            follows_changes: settings.mode == Mode::Bandit && window != DataWindow::Hindsight,
            starts: timeline.periods.iter().map(|period| period.start).collect(),
            series: series(timeline),
            positions,
            orders,
            weights,
            entries,
        }
    }

    /// The same, with counts in these periods alone.
    pub fn during(&self, periods: Range<usize>) -> Self {
        let mut counts = self.clone();
        counts.entries.retain(|entry| periods.contains(&entry.period));
        counts
    }
}

fn series(timeline: &Timeline) -> Vec<u32> {
    let mut exposures: FxHashMap<CandidateSet, u64> = FxHashMap::default();
    for period in timeline.periods.iter().filter(|period| period.candidates != CandidateSet::ALL) {
        let sum = exposures.entry(period.candidates).or_default();
        *sum = sum.saturating_add(period.total().exposures);
    }
    let is_rare = |set| exposures.get(&set).is_some_and(|&count| count < FEWEST_IN_SET);
    let sets = timeline.periods.iter().map(|period| period.candidates);
    sets.map(|set| if is_rare(set) { CandidateSet::MIXED.0 } else { set.0 }).collect()
}
