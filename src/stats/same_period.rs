//! Same-period comparison: variants are compared only among visitors who arrived together.
//!
//! The model is `successes[c,k] ~ Poisson(trials[c,k] * effect[c] * rate[k])` with a free time effect
//! for each period, so whatever moves all variants at once (a sale, a weekend, conversions still on
//! their way) is credited to the period. `docs/statistics.md` has the derivation.

use nalgebra::{DMatrix, DVector};
use rustc_hash::FxHashMap;

use super::information::Inverse;

/// The counts of one variant in one period.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub period: usize,
    pub variant: usize,
    pub trials: f64,
    pub successes: f64,
}

/// A variant's record over all periods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evidence {
    pub successes: f64,
    /// Trials, each weighted by the time effect of its period.
    pub trials: f64,
    /// The share of this record that had something to be compared with, from 0 to 1.
    pub weight: f64,
}

#[derive(Clone, Debug)]
pub struct PeriodFit {
    pub evidence: Vec<Evidence>,
    /// Each period's time effect. Their mean, weighted by trials, is 1.
    pub time_effects: Vec<f64>,
}

/// Compares the variants; `live` says for each whether it can still be shown. `series` has a number
/// for each period. Periods with the same number had the same kind of visitors, one after another.
pub fn compare(observations: &[Observation], series: &[u32], live: &[bool]) -> PeriodFit {
    let mut evidence = vec![Evidence { successes: 0.0, trials: 0.0, weight: 1.0 }; live.len()];
    let mut period_successes = vec![0.0; series.len()];
    for o in observations {
        evidence[o.variant].successes += o.successes;
        evidence[o.variant].trials += o.trials;
        period_successes[o.period] += o.successes;
    }
    let mut fit = PeriodFit { evidence, time_effects: vec![1.0; series.len()] };
    let Rows { rows, count, damping } =
        Rows::of(observations, series, &period_successes, live.len());
    if count == 0 || (count == 1 && damping.iter().all(|&damping| damping == 1.0)) {
        return fit;
    }

    let mut table = ContingencyTable {
        trials: DMatrix::zeros(count, live.len()),
        by_row: DVector::zeros(count),
        by_variant: DVector::from_fn(live.len(), |k, _| fit.evidence[k].successes),
    };
    for o in observations {
        table.trials[(rows[o.period], o.variant)] += o.trials * damping[o.period];
        table.by_row[rows[o.period]] += o.successes;
    }
    let rates = table.rates();
    let time_effects = table.time_effects(&rates, observations.iter().map(|o| o.trials).sum());
    let trials = table.trials.tr_mul(&time_effects);
    let weights = table.weights(&rates, live);
    for (k, evidence) in fit.evidence.iter_mut().enumerate() {
        evidence.trials = snap(trials[k], evidence.trials);
        evidence.weight = weights.as_ref().map_or(1.0, |weights| snap(weights[k], 1.0));
    }
    fit.time_effects =
        rows.iter().zip(damping).map(|(&row, damping)| time_effects[row] * damping).collect();
    fit
}

/// Like [`compare`], but a series has a new time effect only at each of the `breaks`, and when a
/// variant is first shown. That learns faster while rates are steady, and can be misled if not.
pub fn compare_between(
    breaks: impl Iterator<Item = usize>,
    observations: &[Observation],
    series: &[u32],
    live: &[bool],
) -> PeriodFit {
    let mut is_break = vec![false; series.len()];
    breaks.for_each(|period| is_break[period] = true);
    let mut was_shown = vec![false; live.len()];
    for o in observations {
        is_break[o.period] |= !std::mem::replace(&mut was_shown[o.variant], true);
    }
    let (mut open, mut joined_series) = (FxHashMap::default(), Vec::new());
    let join = |(&number, is_break): (&u32, bool)| {
        if is_break {
            open.clear();
        }
        *open.entry(number).or_insert_with(|| {
            joined_series.push(number);
            joined_series.len() - 1
        })
    };
    let joined: Vec<usize> = series.iter().zip(is_break).map(join).collect();
    let observations: Vec<_> =
        observations.iter().map(|o| Observation { period: joined[o.period], ..*o }).collect();
    let fit = compare(&observations, &joined_series, live);
    PeriodFit {
        time_effects: joined.iter().map(|&period| fit.time_effects[period]).collect(),
        ..fit
    }
}

/// The rows of the table. A period without a success joins the next one of its series that has one,
/// or else the last. Dropping such periods would hide the failures of a variant that never converts.
struct Rows {
    /// For each period: its row, and what its trials count for there.
    rows: Vec<usize>,
    damping: Vec<f64>,
    count: usize,
}

impl Rows {
    fn of(
        observations: &[Observation],
        series: &[u32],
        successes: &[f64],
        variants: usize,
    ) -> Self {
        let mut order: Vec<usize> = (0..series.len()).collect();
        order.sort_by_key(|&period| series[period]);
        let all_series = || order.chunk_by(|&a, &b| series[a] == series[b]);
        let (mut rows, mut count) = (vec![0; series.len()], 0);
        let mut is_trailing = vec![false; series.len()];
        for periods in all_series() {
            let own = periods.iter().filter(|&&period| successes[period] > 0.0).count();
            let end = count + own;
            for &period in periods {
                (rows[period], is_trailing[period]) =
                    (count.min(end.saturating_sub(1)), count == end);
                count += usize::from(successes[period] > 0.0);
            }
        }
        let mut damping = vec![1.0; series.len()];
        if count > 0 && is_trailing.contains(&true) {
            let expected = expected_successes(observations, &is_trailing, variants);
            for periods in all_series() {
                let (before, trailing) =
                    periods.split_at(periods.partition_point(|&p| !is_trailing[p]));
                let sum =
                    |periods: &[usize], of: &[f64]| periods.iter().map(|&p| of[p]).sum::<f64>();
                let effect = trailing_effect(
                    sum(before, successes),
                    sum(trailing, &expected) / sum(before, &expected),
                );
                trailing.iter().for_each(|&period| damping[period] = effect);
            }
        }
        Self { rows, damping, count }
    }
}

/// What each period would bring at the variants' plain rates in the periods that are not trailing.
fn expected_successes(
    observations: &[Observation],
    is_trailing: &[bool],
    variants: usize,
) -> Vec<f64> {
    let mut totals = vec![(0.0, 0.0); variants];
    for o in observations.iter().filter(|o| !is_trailing[o.period]) {
        totals[o.variant] = (totals[o.variant].0 + o.successes, totals[o.variant].1 + o.trials);
    }
    let (successes, trials) =
        totals.iter().fold((0.0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
    let mut expected = vec![0.0; is_trailing.len()];
    for o in observations {
        let own = totals[o.variant];
        expected[o.period] += o.trials * (own.0 + 1.0) / (own.1 + trials / successes);
    }
    expected
}

/// The time effect of the periods after a series' last success, relative to the period of that
/// success. Their size is `share` of that of the periods before, which had `successes`.
///
/// If they should have had more than a few successes, something has lowered all rates, as when
/// conversions are still on their way. Their trials then count for less, or the variant with the
/// most traffic would look worse than it is. A series without any success tells nothing.
fn trailing_effect(successes: f64, share: f64) -> f64 {
    const PLAUSIBLY_MISSED: f64 = 5.0;
    // A rate from few successes is itself unsure, so more may plausibly be missed.
    let plausible = PLAUSIBLY_MISSED * (1.0 + 2.0 * PLAUSIBLY_MISSED / successes);
    if successes > 0.0 { (plausible / (successes * share)).min(1.0) } else { 1e-12 }
}

/// Removes rounding, so that proportional counts give exactly the textbook posterior.
fn snap(value: f64, exact: f64) -> f64 {
    if (value - exact).abs() <= 1e-9 * exact { exact } else { value }
}

struct ContingencyTable {
    trials: DMatrix<f64>,
    /// Successes in each row, and of each variant.
    by_row: DVector<f64>,
    by_variant: DVector<f64>,
}

impl ContingencyTable {
    /// Maximises the likelihood with the time effects profiled out, by Newton's method on the log rates.
    /// One pseudo-success per variant at the pooled rate keeps every rate positive.
    fn rates(&self) -> DVector<f64> {
        let pseudo_trials = self.trials.sum() / self.by_row.sum();
        let successes = self.by_variant.add_scalar(1.0);
        let mut rates =
            successes.component_div(&self.trials.row_sum_tr().add_scalar(pseudo_trials));
        for _ in 0..200 {
            let (expected, u) = self.expectations(&rates);
            let expected = expected + &rates * pseudo_trials;
            let Some(inverse) = Inverse::of(&expected, &u) else { break };
            let step = inverse.times(&(&successes - expected));
            // This damping guarantees ascent for a log-sum-exp objective, so no line search is needed.
            let size = (step.max().max(0.0) - step.min().min(0.0)).max(f64::MIN_POSITIVE);
            rates.zip_apply(&step, |rate, step| *rate *= (step * size.ln_1p() / size).exp());
            if size < 1e-4 {
                break;
            }
        }
        rates
    }

    /// Each variant's expected successes, and the `U` for which the information is their diagonal
    /// matrix less `UᵀU`.
    fn expectations(&self, rates: &DVector<f64>) -> (DVector<f64>, DMatrix<f64>) {
        let roots = self.by_row.map(f64::sqrt);
        let scale = roots.component_div(&(&self.trials * rates));
        let u = self.trials.map_with_location(|row, k, trials| trials * rates[k] * scale[row]);
        (u.tr_mul(&roots), u)
    }

    /// Each row's time effect, scaled so that the weighted trials add up to `total`.
    fn time_effects(&self, rates: &DVector<f64>, total: f64) -> DVector<f64> {
        let time_effects = self.by_row.component_div(&(&self.trials * rates));
        &time_effects * (total / self.trials.column_sum().dot(&time_effects))
    }

    /// For each variant, the variance of its contrast with the live variants if all visitors had
    /// come in one period, over the variance that it really has.
    fn weights(&self, rates: &DVector<f64>, live: &[bool]) -> Option<DVector<f64>> {
        let (expected, u) = self.expectations(rates);
        let reference = expected.map_with_location(|k, _, e| if live[k] { e } else { 0.0 });
        let reference = (reference.sum() > 0.0).then(|| &reference / reference.sum())?;
        let diagonal = expected.add_scalar(1.0);
        let one_period = DMatrix::from_row_slice(1, live.len(), expected.as_slice());
        let assumed = Inverse::of(&diagonal, &(one_period / expected.sum().sqrt()))?;
        let real = Inverse::of(&diagonal, &u)?.contrast_variances(&reference);
        // A variant that is the whole reference has no contrast, and nothing to discount.
        Some(assumed.contrast_variances(&reference).zip_map(&real, |assumed, real| {
            if assumed > 1e-15 && real > assumed { assumed / real } else { 1.0 }
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn compare_rows(rows: &[Vec<(f64, f64)>]) -> Vec<Evidence> {
        let mut observations = Vec::new();
        for (period, row) in rows.iter().enumerate() {
            for (variant, &(successes, trials)) in row.iter().enumerate() {
                observations.push(Observation { period, variant, trials, successes });
            }
        }
        compare(&observations, &vec![0; rows.len()], &vec![true; rows[0].len()]).evidence
    }

    #[test]
    fn the_variant_that_wins_each_day_leads_though_the_totals_differ() {
        let e = compare_rows(&[
            vec![(100.0, 1000.0), (120.0, 1000.0)],
            vec![(2.0, 100.0), (46.0, 1900.0)],
        ]);
        let lift = (e[1].successes / e[1].trials) / (e[0].successes / e[0].trials);
        assert!((lift - 1.2).abs() < 0.01, "{lift}");
    }

    #[test]
    fn variants_that_met_only_each_other_carry_little_weight() {
        let (none, some) = ((0.0, 0.0), (500.0, 10_000.0));
        let e = compare_rows(&[vec![some, some, none, none], vec![none, none, some, some]]);
        assert!(e.iter().all(|e| e.weight < 0.02), "{e:?}");
    }

    #[test]
    fn periods_without_a_success_still_count_against_a_variant() {
        let e = compare_rows(&[
            vec![(10.0, 100.0), (0.0, 100.0)],
            vec![(10.0, 100.0), (0.0, 100.0)],
            vec![(0.0, 0.0), (0.0, 5000.0)],
        ]);
        assert!(e[1].trials > 2.0 * e[0].trials, "{e:?}");
    }

    #[test]
    fn a_long_silence_is_not_held_against_the_variant_that_had_the_traffic() {
        let e = compare_rows(&[
            vec![(100.0, 1000.0), (130.0, 1000.0)],
            vec![(0.0, 100.0), (0.0, 5000.0)],
        ]);
        let lift = (e[1].successes / e[1].trials) / (e[0].successes / e[0].trials);
        assert!(lift > 1.24, "{lift}");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn proportional_counts_give_the_plain_totals(
            shares in prop::collection::vec(1..50u32, 2..8),
            periods in prop::collection::vec((1..1000u32, 0.0..1.0f64), 1..8),
        ) {
            let rows: Vec<Vec<(f64, f64)>> = periods.iter().map(|&(size, rate)| {
                let trials = shares.iter().map(|&share| f64::from(share * size));
                trials.enumerate().map(|(k, n)| ((n * rate / (k + 1) as f64).floor(), n)).collect()
            }).collect();
            for (k, evidence) in compare_rows(&rows).iter().enumerate() {
                prop_assert_eq!(evidence.weight, 1.0);
                prop_assert_eq!(evidence.trials, rows.iter().map(|row| row[k].1).sum::<f64>());
            }
        }

        #[test]
        fn any_table_keeps_its_trials_and_gives_weights_within_bounds(
            cells in prop::collection::vec(prop::collection::vec((-3.0..9.0f64, 0.0..1.0f64), 6), 1..10),
        ) {
            let rows: Vec<Vec<(f64, f64)>> = cells.iter().map(|row| row.iter().map(|&(size, rate)| {
                let trials = 10f64.powf(size).floor();
                ((trials * rate.powi(4)).floor(), trials)
            }).collect()).collect();
            let evidence = compare_rows(&rows);
            let total: f64 = rows.iter().flatten().map(|cell| cell.1).sum();
            prop_assert!((evidence.iter().map(|e| e.trials).sum::<f64>() - total).abs() <= 1e-6 * total);
            prop_assert!(evidence.iter().all(|e| e.weight > 0.0 && e.weight <= 1.0));
        }
    }
}
