//! Noticing that the variants have changed against each other.
//!
//! Now and then all variants' rates are drawn afresh. The posterior of when that last happened comes
//! from a recursion over blocks of periods (Fearnhead, "Exact and efficient Bayesian inference for
//! multiple changepoint problems", 2006), with a normal likelihood for each block's log rates.

use super::mixture::normalise;
use super::same_period::{Evidence, Observation, PeriodFit};
use super::shifts::Shift;

/// The standard deviation of the lift between two variants after a change.
pub const SPREAD: f64 = 0.4;
/// The changes that are expected while the successes grow by a factor of e. Changes thus get rarer
/// with age, which keeps the cost of looking out for them logarithmic.
const HAZARD: f64 = 0.015;
/// The same in a block where all rates seem to shift. That is how a change in the variant that has
/// most of the traffic shows first. It is for a lone shift. One among many, as in
/// a daily cycle, gets little of it.
const HAZARD_AT_SHIFT: f64 = 2.0;
/// Changes are rare until there have been about this many successes.
const WARM_UP: f64 = 500.0;
/// A block has at least this many successes, and this share of all those that came after it.
const SMALLEST_BLOCK: f64 = 20.0;
const BLOCK_SHARE: f64 = 0.4;

/// One time at which the last change may have come.
pub struct Change {
    /// The first period after it.
    pub period: usize,
    pub probability: f64,
    /// Each variant's record since then.
    pub evidence: Vec<Evidence>,
}

/// How one variant did over some periods, against its rate over all of them.
#[derive(Clone, Copy, Default)]
struct Score {
    expected: f64,
    /// Successes above the expected.
    residual: f64,
    /// The information on its log rate that is left once the time effects are fitted.
    information: f64,
}

/// The changes that are worth a thought. The rest of the probability is that there has been none.
/// `weights` multiply each variant's information, and the observations are ordered by period.
pub fn last_change(
    observations: &[Observation],
    fit: &PeriodFit,
    shifts: &[Shift],
    weights: &[f64],
) -> Vec<Change> {
    let history = History::of(observations, fit);
    let blocks = history.successes.len() - 1;
    if blocks < 2 {
        return Vec::new();
    }
    // For each block, the log odds of the data before it together with a change at its start.
    let mut starts = vec![0.0];
    let ending_at = |end: usize, starts: &[f64]| {
        let logs = (0..end).map(|start| starts[start] + history.log_evidence(start, end, weights));
        normalise(&logs.collect::<Vec<_>>())
    };
    let all_shifts: f64 = shifts.iter().map(|shift| shift.statistic).sum();
    for block in 1..blocks {
        let [before, after] = [block, block + 1].map(|i| history.successes[i] + WARM_UP);
        let periods = history.periods[block]..history.periods[block + 1];
        let own = shifts.iter().filter(|shift| periods.contains(&shift.period));
        let hazard = own
            .map(|shift| HAZARD_AT_SHIFT * (shift.statistic / all_shifts).powi(2))
            .fold(HAZARD, f64::max);
        let odds = (hazard * (after / before).ln()).exp_m1();
        starts.push(ending_at(block, &starts).1 + odds.ln());
    }
    let probabilities = ending_at(blocks, &starts).0.into_iter().enumerate().skip(1);
    let change = |(start, probability): (usize, f64)| {
        let evidence =
            history.records(start, blocks).zip(&history.rates).map(|((size, residual), rate)| {
                Evidence { successes: (size + residual).max(0.0), trials: size / rate, weight: 1.0 }
            });
        Change { period: history.periods[start], probability, evidence: evidence.collect() }
    };
    probabilities.filter(|&(_, probability)| probability > 1e-6).map(change).collect()
}

/// Running totals at the start of each block, and at the end of the last.
struct History {
    /// Each variant's rate if nothing has changed.
    rates: Vec<f64>,
    periods: Vec<usize>,
    successes: Vec<f64>,
    scores: Vec<Vec<Score>>,
}

impl History {
    fn of(observations: &[Observation], fit: &PeriodFit) -> Self {
        let sum = |of: fn(&Evidence) -> f64| fit.evidence.iter().map(of).sum::<f64>();
        let (total, trials) = (sum(|e| e.successes), sum(|e| e.trials));
        let rate = |e: &Evidence| (e.successes + 1.0) / (e.trials + (trials + 1.0) / (total + 1.0));
        let rates: Vec<f64> = fit.evidence.iter().map(rate).collect();
        let expected = |o: &Observation| o.trials * fit.time_effects[o.period] * rates[o.variant];

        // Blocks are cut from the newest period back, so these totals are negative.
        let (mut score, mut so_far) = (vec![Score::default(); rates.len()], 0.0);
        let (mut scores, mut successes) = (vec![score.clone()], vec![total]);
        let mut periods = vec![usize::MAX];
        for period in observations.chunk_by(|a, b| a.period == b.period).rev() {
            let later = total - successes[successes.len() - 1];
            if so_far - later >= SMALLEST_BLOCK.max(BLOCK_SHARE * later)
                && total - so_far >= SMALLEST_BLOCK
            {
                scores.push(score.clone());
                successes.push(total - so_far);
                periods.push(period[0].period + 1);
            }
            let all = period.iter().map(expected).sum::<f64>().max(f64::MIN_POSITIVE);
            for o in period {
                let (score, expected) = (&mut score[o.variant], expected(o));
                score.expected -= expected;
                score.residual -= o.successes - expected;
                score.information -= expected * (1.0 - expected / all);
                so_far += o.successes;
            }
        }
        scores.push(score);
        successes.push(0.0);
        periods.push(0);
        periods.reverse();
        scores.reverse();
        successes.reverse();
        Self { rates, periods, successes, scores }
    }

    /// For each variant, the expected successes of one period that would tell as much as these
    /// blocks do, and its residual.
    fn records(&self, start: usize, end: usize) -> impl Iterator<Item = (f64, f64)> + Clone {
        let scores = self.scores[start].iter().zip(&self.scores[end]);
        let all: f64 = scores.clone().map(|(from, to)| to.expected - from.expected).sum();
        scores.map(move |(from, to)| {
            let expected = (to.expected - from.expected).max(0.0);
            let in_one_period = expected * (1.0 - expected / all.max(f64::MIN_POSITIVE));
            let share = (to.information - from.information + 1e-3) / (in_one_period + 1e-3);
            (expected * share.clamp(0.0, 1.0), to.residual - from.residual)
        })
    }

    /// The log of the likelihood of these blocks if their rates were drawn afresh, over their
    /// likelihood at [`Self::rates`]. The level that all variants share is left free.
    fn log_evidence(&self, start: usize, end: usize, weights: &[f64]) -> f64 {
        let prior_variance = SPREAD.powi(2) / 2.0;
        let [mut log, mut information, mut slope, mut precision, mut sum] = [0.0; 5];
        for (k, (size, residual)) in self.records(start, end).enumerate().filter(|r| r.1.0 > 1e-6) {
            let (own, shift) = (weights[k] * size, residual / size);
            let (marginal, log_rate) =
                (own / (1.0 + own * prior_variance), self.rates[k].ln() + shift);
            log += own * shift * shift - marginal * log_rate * log_rate - (own / marginal).ln();
            (information, slope) = (information + own, slope + own * shift);
            (precision, sum) = (precision + marginal, sum + marginal * log_rate);
        }
        let level =
            sum * sum / precision - slope * slope / information - (precision / information).ln();
        if information > 0.0 { (log + level) / 2.0 } else { 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::same_period::compare;

    /// Twenty periods of each pair of `(successes, trials)`.
    fn changes(phases: &[[(f64, f64); 2]]) -> Vec<Change> {
        let periods = phases.iter().flat_map(|phase| [phase; 20]).enumerate();
        let observations: Vec<Observation> = periods
            .flat_map(|(period, cells)| {
                [0, 1].map(|variant| Observation {
                    period,
                    variant,
                    successes: cells[variant].0,
                    trials: cells[variant].1,
                })
            })
            .collect();
        let fit = compare(&observations, &vec![0; 20 * phases.len()], &[true; 2]);
        last_change(&observations, &fit, &[], &[1.0; 2])
    }

    fn probability(changes: &[Change]) -> f64 {
        changes.iter().map(|change| change.probability).sum()
    }

    #[test]
    fn a_sale_and_a_new_split_are_no_change() {
        let changes = changes(&[[(40.0, 1e3), (50.0, 1e3)], [(24.0, 300.0), (170.0, 1_700.0)]]);
        assert!(probability(&changes) < 0.1);
    }

    #[test]
    fn only_what_came_after_the_last_of_two_changes_counts() {
        let (first, second) = ([(40.0, 1e3), (60.0, 1e3)], [(60.0, 1e3), (40.0, 1e3)]);
        let changes = changes(&[first, second, second, first]);
        let likeliest =
            changes.iter().max_by(|a, b| a.probability.total_cmp(&b.probability)).unwrap();
        let [a, b] = [0, 1].map(|k| likeliest.evidence[k].successes / likeliest.evidence[k].trials);
        assert!(probability(&changes) > 0.999 && (1.35..1.55).contains(&(b / a)), "{a} {b}");
    }
}
