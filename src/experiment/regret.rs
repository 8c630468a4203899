//! The regret block of a report.

use std::borrow::Cow;

use rand::RngExt;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::StandardNormal;
use rustc_hash::FxHashMap;

use super::{Analysis, Experiment, Lens, Posterior, Timeline, VariantNo};
use crate::stats::Beta;
use crate::stats::regret::{self, Draw, Loss, Stretch};
use crate::stats::value::Market;

/// What was lost against always showing the best variant then live, in the goal's unit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Regret {
    pub expected: f64,
    /// Nearer the truth where the best variants are equal, which a posterior never believes.
    pub debiased: f64,
    pub low: f64,
    pub high: f64,
    pub even_split: f64,
    pub per_log_exposure: f64,
    pub lai_robbins_rate: Option<f64>,
    /// Exposures, and the regret by then.
    pub curve: Vec<(u64, f64)>,
    pub even_split_curve: Vec<(u64, f64)>,
}

/// The traffic of one segment, with the beliefs to judge it by.
#[derive(Clone)]
pub(super) struct Ledger {
    beliefs: Vec<Beta>,
    /// The period of each stretch.
    periods: Vec<usize>,
    stretches: Vec<Stretch>,
    /// How many segments it stands for.
    weight: f64,
}

impl Ledger {
    /// `frame` gives the order of `beliefs` and the levels of the periods.
    pub fn new(
        experiment: &Experiment,
        timeline: &Timeline,
        frame: &Posterior,
        beliefs: &[Beta],
        weight: f64,
    ) -> Self {
        let variants: Vec<_> = frame.positions.iter().map(|&k| &experiment.variants[k]).collect();
        let columns: FxHashMap<VariantNo, usize> =
            variants.iter().map(|v| v.number).zip(0..).collect();
        let (mut periods, mut stretches) = (Vec::new(), Vec::new());
        for (index, period) in timeline.periods.iter().enumerate() {
            let shown: Vec<(usize, f64)> = (period.tallies.iter())
                .filter_map(|(number, tally)| {
                    Some((*columns.get(number)?, frame.levels[index] * tally.exposures as f64))
                })
                .collect();
            if shown.is_empty() {
                continue;
            }
            let live =
                (0..variants.len()).filter(|&k| variants[k].was_live_at(period.last_exposure));
            let mut on_offer: Vec<usize> = live.chain(shown.iter().map(|shown| shown.0)).collect();
            on_offer.sort_unstable();
            on_offer.dedup();
            periods.push(index);
            stretches.push(Stretch { on_offer, shown });
        }
        Self { beliefs: beliefs.to_vec(), periods, stretches, weight }
    }
}

impl Analysis<'_> {
    fn ledgers(&self) -> Cow<'_, [Ledger]> {
        self.ledgers.as_deref().map(Cow::Borrowed).unwrap_or_else(|| {
            let hindsight = Posterior::fit(self.experiment, &self.timeline, Lens::Hindsight);
            vec![Ledger::new(self.experiment, &self.timeline, &hindsight, &hindsight.scores, 1.0)]
                .into()
        })
    }

    /// The loss of each period.
    fn losses(&self, ledgers: &[Ledger]) -> Vec<Loss> {
        let direction = self.experiment.settings.goal.direction();
        let mut by_period = vec![Loss::default(); self.timeline.periods.len()];
        for Ledger { beliefs, periods, stretches, weight } in ledgers {
            let losses = regret::losses(stretches, beliefs, direction);
            for (&period, loss) in periods.iter().zip(losses) {
                by_period[period].expected += weight * self.unit() * loss.expected;
                by_period[period].even_split += weight * self.unit() * loss.even_split;
                // Pooling has drawn the beliefs of segments together already.
                by_period[period].curse +=
                    if self.is_segmented() { 0.0 } else { self.unit() * loss.curse };
            }
        }
        by_period
    }

    pub(super) fn expected_regret(&self) -> f64 {
        total(&self.losses(&self.ledgers()), |loss| loss.expected)
    }

    pub fn regret(&self) -> Regret {
        let (ledgers, exposures) = (self.ledgers(), self.timeline.total().exposures);
        let losses = self.losses(&ledgers);
        let accumulate = |of: fn(&Loss) -> f64| {
            let mut knots = vec![(0, 0.0)];
            for (period, loss) in self.timeline.periods.iter().zip(&losses) {
                let (exposures, regret) = knots[knots.len() - 1];
                knots.push((period.total().exposures.saturating_add(exposures), regret + of(loss)));
            }
            let curve = log_spaced(exposures).map(|n| (n, interpolate(&knots, n))).collect();
            (knots[knots.len() - 1].1, curve)
        };
        let (expected, curve) = accumulate(|loss| loss.expected);
        let (even_split, even_split_curve) = accumulate(|loss| loss.even_split);
        let (low, high) = self.regret_interval(&ledgers);
        Regret {
            expected,
            debiased: (expected - total(&losses, |loss| loss.curse)).max(0.0),
            low: low.min(expected),
            high: high.max(expected),
            even_split,
            per_log_exposure: if exposures > 1 { expected / (exposures as f64).ln() } else { 0.0 },
            lai_robbins_rate: self.lai_robbins_rate().filter(|_| ledgers.len() == 1),
            curve,
            even_split_curve,
        }
    }

    /// The central 95% of the regret in worlds drawn from the beliefs, with a fixed seed.
    ///
    /// No two variants are equal in those worlds, so the low end is taken against the leader.
    /// Pooled beliefs have learned how alike variants are, and need no such allowance.
    fn regret_interval(&self, ledgers: &[Ledger]) -> (f64, f64) {
        let (direction, rng) =
            (self.experiment.settings.goal.direction(), &mut SmallRng::seed_from_u64(0));
        let variants: usize = ledgers.iter().map(|ledger| ledger.beliefs.len()).sum();
        let count = (200_000 / variants.max(1)).clamp(200, 2_000);
        // Segments share their parents' errors, so each world starts from one for every variant.
        let (mut lows, mut highs) = (vec![0.0; count], vec![0.0; count]);
        let shared: Vec<Vec<f64>> = (0..if ledgers.len() > 1 { count } else { 0 })
            .map(|_| {
                let error = |score: &Beta| {
                    rng.sample::<f64, _>(StandardNormal) * score.relative_variance().sqrt()
                };
                self.present.scores.iter().map(error).collect()
            })
            .collect();
        for Ledger { beliefs, stretches, weight, .. } in ledgers {
            let draws = regret::draws(stretches, beliefs, &shared, direction, count, rng);
            for (world, Draw { against_best, against_leader }) in draws.into_iter().enumerate() {
                let low = if self.is_segmented() { against_best } else { against_leader };
                lows[world] += weight * self.unit() * low;
                highs[world] += weight * self.unit() * against_best;
            }
        }
        lows.sort_by(f64::total_cmp);
        highs.sort_by(f64::total_cmp);
        (lows[count / 40], highs[count - 1 - count / 40])
    }

    fn lai_robbins_rate(&self) -> Option<f64> {
        let contest = self.contest();
        let leader = contest.win_probability.iter().position(|&probability| probability >= 0.95)?;
        let live = &self.present.scores[..contest.win_probability.len()];
        let means: Vec<f64> = live.iter().map(|score| score.mean() * self.unit()).collect();
        let market: Option<Market> = self.present.market;
        Some(regret::lai_robbins_rate(&means, leader, market)).filter(|rate| rate.is_finite())
    }
}

fn total(losses: &[Loss], of: fn(&Loss) -> f64) -> f64 {
    losses.iter().map(of).fold(0.0, |sum, term| sum + term)
}

/// Five points to each power of ten, and `last`.
pub fn log_spaced(last: u64) -> impl Iterator<Item = u64> {
    let points = (5..).map(|step| 10f64.powf(f64::from(step) / 5.0).round() as u64);
    points.take_while(move |&point| point < last).chain((last > 0).then_some(last))
}

fn interpolate(knots: &[(u64, f64)], exposures: u64) -> f64 {
    let next = knots.partition_point(|knot| knot.0 < exposures);
    let (from, to) = (knots[next - 1], knots[next]);
    to.1 - (to.1 - from.1) * (to.0 - exposures) as f64 / (to.0 - from.0) as f64
}
