//! What a visitor's attributes do to each variant's rate, as factors on the rate of the average visitor.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{DataWindow, Measure, WindowedCounts};
use crate::base::{Timestamp, VariantNo, limits};
use crate::counts::profiles::{COLUMNS, Dictionary, Profile, SLOT};
use crate::counts::{ExperimentCounts, Timeline};
use crate::experiment::{Experiment, Mode};
use crate::stats::attributes::{Cell, Problem, Term};
use crate::stats::shares::CubeRoot;

/// The average visitor is worked out from about this many cells.
const SAMPLE: usize = 4_000;

/// A copy of an experiment's counts by attributes, which can be fitted while counting goes on.
pub struct AttributeInput {
    dictionary: Dictionary,
    cells: Vec<Cell<COLUMNS>>,
    /// The numbers of the variants and of the periods that the cells' indexes stand for.
    variants: Vec<VariantNo>,
    periods: Vec<u32>,
    is_binomial: bool,
    is_bandit: bool,
}

#[derive(Debug)]
pub struct AttributeModel {
    pub dictionary: Dictionary,
    pub terms: Vec<Term>,
    columns: FxHashMap<VariantNo, usize>,
    /// For each variant, the log of the mean of its factor over all visitors.
    log_averages: Vec<f64>,
    /// For each period by its number, the mean factor of each variant's own visitors. A bandit sends a
    /// variant those whom it suits, which would otherwise flatter it.
    offsets: FxHashMap<u32, Vec<(VariantNo, f64)>>,
}

/// What attributes do to the belief in one variant.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shift {
    pub log_factor: f64,
    pub relative_variance: f64,
}

impl Shift {
    pub(super) fn cube_root(self) -> CubeRoot {
        CubeRoot { root: (self.log_factor / 3.0).exp(), relative_variance: self.relative_variance }
    }
}

impl AttributeInput {
    /// `None` if the experiment has no attributes.
    pub fn take(
        experiment: &Experiment,
        counts: &ExperimentCounts,
        now: Timestamp,
    ) -> Option<Self> {
        let (profiles, timeline) = (counts.profiles.as_deref()?, &counts.timeline);
        let windowed = WindowedCounts::of(experiment, timeline, DataWindow::Present(now), now);
        let variants: Vec<VariantNo> =
            windowed.positions.iter().map(|&k| experiment.variants[k].number).collect();
        let columns: FxHashMap<VariantNo, u16> = variants.iter().copied().zip(0..).collect();
        let mut cells = Vec::new();
        for ((period, weight), index) in timeline.periods.iter().zip(&windowed.weights).zip(0..) {
            let own = profiles
                .periods
                .get(&period.number)
                .into_iter()
                .flatten()
                .filter(|_| *weight > 0.0);
            cells.extend(own.filter_map(|(&(values, variant), &tally)| {
                let [trials, successes] = [tally.exposures as f64, windowed.goal.successes(tally)]
                    .map(|count| (weight * count) as f32);
                Some(Cell {
                    values,
                    variant: *columns.get(&variant)?,
                    period: index,
                    trials,
                    successes,
                })
            }));
        }
        Some(Self {
            dictionary: profiles.dictionary.clone(),
            cells,
            variants,
            periods: timeline.periods.iter().map(|period| period.number).collect(),
            is_binomial: matches!(windowed.goal, Measure::Conversions),
            is_bandit: experiment.settings.mode == Mode::Bandit,
        })
    }

    pub fn fit(self) -> AttributeModel {
        let Self { dictionary, cells, variants, periods, is_binomial, is_bandit } = self;
        let sum = |of: fn(&Cell<COLUMNS>) -> f32| {
            cells.iter().map(|cell| f64::from(of(cell))).sum::<f64>()
        };
        let trials = sum(|cell| cell.trials);
        let slots = cells.iter().map(|cell| usize::from(cell.values[SLOT])).max().unwrap_or(0);
        let problem = Problem {
            cells: &cells,
            sizes: std::array::from_fn(|column| {
                1 + dictionary.0.get(column).map_or(slots, |column| column.values.len())
            }),
            attributes: limits::ATTRIBUTES,
            variants: variants.len(),
            periods: periods.len(),
            dispersion: if is_binomial {
                (1.0 - sum(|cell| cell.successes) / (trials + 1.0)).max(0.2)
            } else {
                1.0
            },
        };
        let (columns, offsets) =
            (variants.iter().copied().zip(0..).collect(), FxHashMap::default());
        let mut model = AttributeModel {
            terms: problem.fit(),
            dictionary,
            columns,
            log_averages: Vec::new(),
            offsets,
        };

        let (mut sums, mut passed, step) = (vec![0.0; variants.len()], 0.0, trials / SAMPLE as f64);
        for cell in &cells {
            passed += f64::from(cell.trials);
            if passed >= step {
                sums.iter_mut()
                    .enumerate()
                    .for_each(|(k, sum)| *sum += passed * model.log_factor(&cell.values, k).exp());
                passed = 0.0;
            }
        }
        let averages: Vec<f64> =
            sums.iter().map(|sum| if *sum > 0.0 { sum / (trials - passed) } else { 1.0 }).collect();
        model.log_averages = averages.iter().map(|average| average.ln()).collect();

        for own in cells.chunk_by(|a, b| a.period == b.period).filter(|_| is_bandit) {
            let mut sums = vec![(0.0, 0.0); variants.len()];
            for cell in own {
                let (k, trials) = (usize::from(cell.variant), f64::from(cell.trials));
                sums[k] = (
                    sums[k].0 + trials * model.log_factor(&cell.values, k).exp(),
                    sums[k].1 + trials,
                );
            }
            let shown = sums.iter().enumerate().filter(|(_, sum)| sum.1 > 0.0);
            let mut offsets: Vec<_> =
                shown.map(|(k, sum)| (variants[k], sum.0 / sum.1 / averages[k])).collect();
            offsets.sort_by_key(|entry| entry.0);
            model.offsets.insert(periods[usize::from(own[0].period)], offsets);
        }
        model
    }
}

impl AttributeModel {
    fn log_factor(&self, profile: &Profile, column: usize) -> f64 {
        self.terms.iter().map(|term| f64::from(term.of(profile)[column].mean)).sum()
    }

    /// One for each of `variants`. Only the terms that `is_known` picks add variance. A variant that
    /// has joined since the fit is taken to be like the first.
    pub fn shifts(
        &self,
        profile: &Profile,
        variants: impl Iterator<Item = VariantNo>,
        is_known: impl Fn(&Term) -> bool,
    ) -> impl Iterator<Item = Shift> {
        let effects: SmallVec<[_; 24]> =
            self.terms.iter().map(|term| (term.of(profile), is_known(term))).collect();
        variants.map(move |variant| {
            let column = self.columns.get(&variant).copied().unwrap_or(0);
            let (mean, variance) = effects.iter().fold((0.0, 0.0), |sum, (effects, is_known)| {
                (
                    sum.0 + effects[column].mean,
                    sum.1 + if *is_known { effects[column].variance } else { 0.0 },
                )
            });
            Shift {
                log_factor: f64::from(mean) - self.log_averages[column],
                relative_variance: variance.into(),
            }
        })
    }

    /// Tells the timeline whom each variant was shown to. A period that is newer than the fit is like the one before.
    pub fn set_offsets(&self, timeline: &mut Timeline) {
        let mut last = &Vec::new();
        let newest = self.offsets.keys().copied().max();
        for period in &mut timeline.periods {
            match self.offsets.get(&period.number) {
                Some(own) => (period.offsets, last) = (own.clone(), own),
                None if newest.is_some_and(|newest| period.number > newest) => {
                    period.offsets = last.clone()
                }
                None => period.offsets.clear(),
            }
        }
    }
}
