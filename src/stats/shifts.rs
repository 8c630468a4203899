//! Finding the times at which all variants' rates rose or fell together, by binary segmentation.

use rustc_hash::FxHashMap;

use super::same_period::Observation;

/// A split of the periods is a shift if the square of its z-score is above this.
const CLEAR: f64 = 14.0;
/// A z-score means little if its variance, about the successes on the smaller side, is below this.
const LEAST_VARIANCE: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub struct Shift {
    /// The first period after it.
    pub period: usize,
    /// The square of its z-score.
    pub statistic: f64,
}

/// The shifts, in order. The observations are ordered by period. Each
/// variant is compared only with itself in the same series, so a new split of traffic is no shift.
pub fn find(observations: &[Observation], series: &[u32]) -> Vec<Shift> {
    let mut groups = FxHashMap::default();
    let regroup = |o: &Observation| {
        let next = groups.len();
        Observation { variant: *groups.entry((series[o.period], o.variant)).or_insert(next), ..*o }
    };
    let grouped: Vec<Observation> = observations.iter().map(regroup).collect();
    let (mut shifts, mut pending) = (Vec::new(), vec![&grouped[..]]);
    let mut sums = vec![Sums::default(); groups.len()];
    while let Some(observations) = pending.pop() {
        if let Some((split, statistic)) = best_split(observations, &mut sums) {
            shifts.push(Shift { period: observations[split].period, statistic });
            pending.extend([&observations[..split], &observations[split..]]);
        }
    }
    shifts.sort_unstable_by_key(|shift| shift.period);
    shifts
}

#[derive(Clone, Copy, Default)]
struct Sums {
    successes: f64,
    trials: f64,
    /// The share of the trials that come before the split.
    before: f64,
}

/// The score test of a common factor between the observations before and after each split.
fn best_split(observations: &[Observation], sums: &mut [Sums]) -> Option<(usize, f64)> {
    observations.iter().for_each(|o| sums[o.variant] = Sums::default());
    for o in observations {
        sums[o.variant].successes += o.successes;
        sums[o.variant].trials += o.trials;
    }
    let (mut score, mut variance, mut best) = (0.0, 0.0, (CLEAR, None));
    for (i, pair) in observations.windows(2).enumerate() {
        let (o, own) = (pair[0], &mut sums[pair[0].variant]);
        let share = o.trials / own.trials;
        score += o.successes - share * own.successes;
        variance += own.successes * share * (1.0 - 2.0 * own.before - share);
        own.before += share;
        if pair[1].period != o.period
            && variance > LEAST_VARIANCE
            && score * score > best.0 * variance
        {
            best = (score * score / variance, Some(i + 1));
        }
    }
    best.1.map(|split| (split, best.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each period: the level of both rates, and the first variant's trials out of 1,000.
    fn shifts(periods: impl Iterator<Item = (f64, f64)>) -> Vec<usize> {
        let cells =
            periods.enumerate().flat_map(|(period, (level, first))| {
                [(0, 0.02, first), (1, 0.06, 1e3 - first)].map(|(variant, rate, trials)| {
                    Observation { period, variant, trials, successes: level * rate * trials }
                })
            });
        find(&cells.collect::<Vec<_>>(), &[0; 30]).iter().map(|shift| shift.period).collect()
    }

    #[test]
    fn both_ends_of_a_sale_are_found() {
        assert_eq!(
            shifts((0..30).map(|i| (if (10..17).contains(&i) { 2.0 } else { 1.0 }, 500.0))),
            [10, 17]
        );
    }

    #[test]
    fn more_traffic_to_the_better_variant_is_no_shift() {
        assert!(shifts((0..30).map(|i| (1.0, if i < 10 { 900.0 } else { 50.0 }))).is_empty());
    }
}
