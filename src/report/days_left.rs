//! How much longer a running A/B test will probably take.

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::forecast::{Forecast, days_for, in_days};
use super::{Analysis, min_duration_judged};
use crate::base::Span;
use crate::counts::Period;
use crate::experiment::{LifecycleState, Mode};
use crate::stats::thompson::Arm;

/// Traffic is judged from this much of the past.
const RECENT: Span = Span::days(7);
/// A report waits for these, so they are few, and a test with many variants gets no estimate.
const RUNS: usize = 31;
const MOST_VARIANTS: usize = 10;

/// The median over runs whose true rates are drawn from the posterior.
pub(super) fn days_left(analysis: &Analysis<'_>) -> Option<u32> {
    let Analysis { experiment, timeline, now, scores, .. } = analysis;
    let (settings, live) = (&experiment.settings, experiment.variants.live());
    let is_running =
        settings.mode == Mode::AbTest && experiment.state(*now) == LifecycleState::Running;
    let evidence = scores
        .evidence
        .get(..live.len())
        .filter(|_| is_running && (2..=MOST_VARIANTS).contains(&live.len()))?;

    let dated = || timeline.periods.iter().filter(|period| period.start != Period::UNDATED);
    let last =
        dated().map(|period| period.last_exposure).max().filter(|&last| *now - last < RECENT)?;
    let recent = || dated().filter(|period| last - period.start <= RECENT);
    let first = recent().next()?.start;
    // The first period's visitors are left out if, as in a daily import, they all have one time.
    let counted = recent()
        .filter(|period| period.last_exposure > first)
        .map(|period| period.total().exposures as f64);
    let per_day =
        Some(counted.sum::<f64>() / in_days(last - first)).filter(|rate| rate.is_finite())?;

    let weight = |&position: &usize| experiment.variants[position].weight;
    // A visitor is worth less than a trial if values spread, or conversions are still to come.
    let worth = scores.evidence.iter().map(|own| own.trials).sum::<f64>()
        / timeline.total().exposures as f64;
    let per_weight = per_day * worth / live.iter().map(weight).sum::<f64>();
    let waits = [min_duration_judged(experiment, timeline), experiment.lifecycle.reopened_until];
    let forecast = Forecast {
        settings,
        evidence: evidence.to_vec(),
        trials_per_day: live.iter().map(|position| per_weight * weight(position)).collect(),
        earliest: waits
            .into_iter()
            .flatten()
            .map(|time| in_days(time - *now).ceil())
            .fold(1.0, f64::max),
        spacing: 0.15,
    };
    let rng = &mut SmallRng::seed_from_u64(0);
    let run = |_| {
        let rates: Vec<f64> =
            analysis.live_scores().iter().map(|&belief| Arm::from(belief).draw(rng)).collect();
        forecast.play(&rates, rng)
    };
    let days = days_for(0.5, &(0..RUNS).map(run).collect::<Vec<_>>());
    let end =
        settings.end_time.map(|end| in_days(end + settings.conversion_window - *now).ceil() as u32);
    days.into_iter().chain(end).min()
}
