//! Whether a variant harms a metric by more than its guardrail allows.

use std::borrow::Cow;

use super::Analysis;
use super::metric_counts::MetricCounts;
use crate::base::{Id, Timestamp};
use crate::model::{DataWindow, Posterior, WindowedCounts};
use crate::stats::prior::Binomial;
use crate::stats::{Beta, Cdf};

/// A variant is stopped once a breach is this likely. It is high because guardrails are many, and are watched all the time.
const SURE: f64 = 0.999;
/// No variant is chosen while a breach is this likely.
pub(super) const PLAUSIBLE: f64 = 0.05;
/// An event that has not happened once in this many trials is no ground to wait.
const TRIALS_WITHOUT_EVENT: f64 = 3_000.0;

/// A variant that harms a metric by more than its guardrail allows.
#[derive(Clone, Debug, PartialEq)]
pub struct Breach {
    /// The metric's name.
    pub metric_id: Id,
    /// The variant's name.
    pub variant_id: Id,
}

impl Breach {
    /// Those of live variants, which are to be stopped.
    pub(crate) fn new_ones(analysis: &Analysis<'_>) -> Vec<Self> {
        let (variants, mut breaches) = (&analysis.experiment.variants, Vec::new());
        for counts in &analysis.metrics {
            let chances = variants.live().iter().zip(breach_probabilities(counts, analysis.now));
            breaches.extend(chances.filter(|&(_, chance)| chance >= SURE).map(|(&position, _)| {
                Self {
                    metric_id: counts.metric.id.clone(),
                    variant_id: variants[position].id.clone(),
                }
            }));
        }
        breaches
    }

    /// Those too for which variants have been stopped.
    pub(super) fn all(analysis: &Analysis<'_>) -> Vec<Self> {
        let stopped = analysis.experiment.variants.iter().filter_map(|variant| {
            Some(Self { metric_id: variant.stopped_by.clone()?, variant_id: variant.id.clone() })
        });
        stopped.chain(Self::new_ones(analysis)).collect()
    }
}

/// For each live variant, or for none if the metric has no guardrail.
pub(super) fn breach_probabilities(counts: &MetricCounts, now: Timestamp) -> Vec<f64> {
    let Some(bound) = Bound::of(counts) else { return Vec::new() };
    let Posterior { beliefs, evidence, .. } = fit(counts, DataWindow::Present(now), now);
    let control = Cdf::of(beliefs[0]);
    let chance = |k: usize| match k > 0 && evidence[k].trials > 0.0 && evidence[0].trials > 0.0 {
        true => bound.chance_beyond(beliefs[k], &control),
        false => 0.0,
    };
    (0..counts.experiment.variants.live().len()).map(chance).collect()
}

/// The first metric that the live variant at `index` may still harm too much, with the probability of that.
///
/// The default prior expects small differences, so it would clear a variant on hardly any data.
/// This test does without it.
pub(super) fn doubt<'a>(
    analysis: &'a Analysis<'_>,
    index: usize,
) -> Option<(&'a MetricCounts, f64)> {
    let doubt_of = |counts: &'a MetricCounts| {
        let (bound, now) = (Bound::of(counts)?, analysis.now);
        let chance = |window| {
            let evidence = fit(counts, window, now).evidence;
            let (own, control) = (evidence[index], evidence[0]);
            let telling = if bound.is_upper { own } else { control };
            if telling.successes == 0.0 && telling.trials >= TRIALS_WITHOUT_EVENT {
                return 0.0;
            }
            let belief = |Binomial { successes, trials }| Beta::JEFFREYS.update(successes, trials);
            bound.chance_beyond(belief(own), &Cdf::of(belief(control)))
        };
        let chance = chance(DataWindow::Present(now)).max(chance(DataWindow::Closed(now)));
        (chance >= PLAUSIBLE).then_some((counts, chance))
    };
    analysis.metrics.iter().filter(|_| index > 0).find_map(doubt_of)
}

/// The ratio to the control that a variant may not pass.
#[derive(Clone, Copy)]
struct Bound {
    ratio: f64,
    is_upper: bool,
}

impl Bound {
    fn of(MetricCounts { metric, .. }: &MetricCounts) -> Option<Self> {
        let (harm, is_upper) = (metric.guardrail?.max_harm, metric.minimize);
        Some(Self { ratio: if is_upper { 1.0 + harm } else { 1.0 - harm }, is_upper })
    }

    fn chance_beyond(self, belief: Beta, control: &Cdf) -> f64 {
        let below = Cdf::of(belief).ratio_below(control, self.ratio);
        if self.is_upper { 1.0 - below } else { below }
    }
}

/// A variant that was stopped and has been restored is judged by its visitors since then.
fn fit(
    MetricCounts { experiment, timeline, .. }: &MetricCounts,
    window: DataWindow,
    now: Timestamp,
) -> Posterior {
    let mut timeline = Cow::Borrowed(timeline);
    for variant in experiment.variants.iter() {
        if let Some(since) = variant.judged_since {
            timeline.to_mut().retain(|number, start| number != variant.number || start >= since);
        }
    }
    Posterior::of_goal(&WindowedCounts::of(experiment, &timeline, window, now))
}
