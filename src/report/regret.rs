//! The regret block of a report.

use std::borrow::Cow;
use std::ops::Range;

use rand::RngExt;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::StandardNormal;

use super::traffic::Traffic;
use super::{Analysis, sets};
use crate::model::Posterior;
use crate::stats::Beta;
use crate::stats::regret::{self, Loss, RegretSample};

/// Segments count as having different leaders if showing each its own gains this share.
const CLEAR_GAIN: f64 = 0.05;

/// What was lost against always showing the best variant then live, in the goal's unit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Regret {
    pub expected: f64,
    /// Less the winner's curse. It is nearer the truth where the best variants are exactly equal.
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

impl Regret {
    pub(super) fn expected(analysis: &Analysis<'_>) -> f64 {
        total(&losses(analysis, &traffic_of(analysis)), |loss| loss.expected)
    }

    pub fn of(analysis: &Analysis<'_>) -> Self {
        let (traffic, exposures) = (traffic_of(analysis), analysis.timeline.total().exposures);
        let losses = losses(analysis, &traffic);
        let accumulate = |of: fn(&Loss) -> f64| {
            let mut knots = vec![(0, 0.0)];
            for (period, loss) in analysis.timeline.periods.iter().zip(&losses) {
                let (exposures, regret) = knots[knots.len() - 1];
                knots.push((period.total().exposures.saturating_add(exposures), regret + of(loss)));
            }
            let curve = log_spaced(exposures).map(|n| (n, interpolate(&knots, n))).collect();
            (knots[knots.len() - 1].1, curve)
        };
        let (expected, curve) = accumulate(|loss| loss.expected);
        let (even_split, even_split_curve) = accumulate(|loss| loss.even_split);
        let (low, high) = interval(analysis, &traffic);
        Self {
            expected,
            debiased: (expected - total(&losses, |loss| loss.curse)).max(0.0),
            low: low.min(expected),
            high: high.max(expected),
            even_split,
            per_log_exposure: if exposures > 1 { expected / (exposures as f64).ln() } else { 0.0 },
            lai_robbins_rate: lai_robbins_rate(analysis)
                .filter(|_| traffic.len() == 1 && !analysis.timeline.is_ranked()),
            curve,
            even_split_curve,
        }
    }
}

fn traffic_of<'a>(analysis: &'a Analysis<'_>) -> Cow<'a, [Traffic]> {
    if let Some(traffic) = &analysis.traffic {
        return traffic.into();
    }
    let (timeline, counts) = (&analysis.timeline, analysis.hindsight());
    let sets = sets::members(timeline);
    let judge = |periods: Range<usize>| {
        let fit = Posterior::of_goal(&counts.during(periods.clone()));
        Traffic::new(analysis.experiment, timeline, &sets, &fit, &fit.beliefs, 1.0).during(periods)
    };
    // If the variants have clearly changed, the times before and after are each judged by their own rates.
    let all = timeline.periods.len();
    match analysis.scores.clear_change() {
        Some(time) => {
            let first = timeline.periods.partition_point(|period| period.start < time);
            vec![judge(0..first), judge(first..all)].into()
        }
        None => vec![judge(0..all)].into(),
    }
}

/// The loss of each period.
fn losses(analysis: &Analysis<'_>, traffic: &[Traffic]) -> Vec<Loss> {
    let direction = analysis.experiment.settings.goal.direction();
    let mut by_period = vec![Loss::default(); analysis.timeline.periods.len()];
    for Traffic { beliefs, periods, epochs, weight } in traffic {
        let losses = regret::losses(epochs, beliefs, direction);
        for (&period, loss) in periods.iter().zip(losses) {
            by_period[period].expected += weight * analysis.goal_scale() * loss.expected;
            by_period[period].even_split += weight * analysis.goal_scale() * loss.even_split;
            // Pooling has already shrunk segments' beliefs, which removes the winner's curse.
            by_period[period].curse +=
                if analysis.is_segmented() { 0.0 } else { analysis.goal_scale() * loss.curse };
        }
    }
    by_period
}

/// A 95% interval of the regret, from posterior draws with a fixed seed.
///
/// No two variants are exactly equal in a draw, though they may be in truth. The low end allows
/// for that by measuring against the leader. The low end then seldom misses, so the high end is a
/// one-sided 95% bound.
fn interval(analysis: &Analysis<'_>, traffic: &[Traffic]) -> (f64, f64) {
    let (direction, rng) =
        (analysis.experiment.settings.goal.direction(), &mut SmallRng::seed_from_u64(0));
    let variants: usize = traffic.iter().map(|segment| segment.beliefs.len()).sum();
    let count = (200_000 / variants.max(1)).clamp(200, 2_000);
    // Segments share their parents' errors, so each draw starts from one common error for each variant.
    let (mut lows, mut highs) = (vec![0.0; count], vec![0.0; count]);
    let shared: Vec<Vec<f64>> =
        (0..if analysis.is_segmented() && traffic.len() > 1 { count } else { 0 })
            .map(|_| {
                let error = |score: &Beta| {
                    rng.sample::<f64, _>(StandardNormal) * score.relative_variance().sqrt()
                };
                analysis.scores.beliefs.iter().map(error).collect()
            })
            .collect();
    for Traffic { beliefs, epochs, weight, .. } in traffic {
        let draws = regret::draws(epochs, beliefs, &shared, direction, count, rng);
        for (draw, RegretSample { against_best, against_leader }) in draws.into_iter().enumerate() {
            lows[draw] += weight * analysis.goal_scale() * against_leader;
            highs[draw] += weight * analysis.goal_scale() * against_best;
        }
    }
    // Among segments that are alike, each has a leader by luck, so only the leader of all counts.
    if analysis.is_segmented() && analysis.gain_from_personalising < CLEAR_GAIN {
        let Analysis { experiment, timeline, scores, .. } = analysis;
        let all = Traffic::new(
            experiment,
            timeline,
            &sets::members(timeline),
            scores,
            &scores.beliefs,
            1.0,
        );
        let draws = regret::draws(&all.epochs, &all.beliefs, &[], direction, count, rng);
        lows = draws.iter().map(|draw| analysis.goal_scale() * draw.against_leader).collect();
    }
    lows.sort_by(f64::total_cmp);
    highs.sort_by(f64::total_cmp);
    (lows[count / 40], highs[count - 1 - count / 20])
}

fn lai_robbins_rate(analysis: &Analysis<'_>) -> Option<f64> {
    let contest = analysis.contest();
    let leader = contest.win_probability.iter().position(|&probability| probability >= 0.95)?;
    let live = analysis.live_scores();
    let means: Vec<f64> = live.iter().map(|score| score.mean() * analysis.goal_scale()).collect();
    let order_prior = analysis.scores.measure.order_prior();
    Some(regret::lai_robbins_rate(&means, leader, order_prior)).filter(|rate| rate.is_finite())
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
