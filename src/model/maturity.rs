//! How far each variant's conversions have come in, period by period.

use rustc_hash::FxHashMap;

use crate::base::{Span, Timestamp, VariantNo};
use crate::counts::{DelayBucket, Period, Timeline};
use crate::stats::delay::{self, Cohort};

/// The default corrects nothing.
#[derive(Clone, Debug, Default)]
pub struct Maturity {
    /// For each period.
    usual: Vec<f64>,
    /// For each period, and in it each variant.
    factors: Vec<f64>,
    variances: Vec<f64>,
}

/// Visitors age in steps, so that two reports in a row agree. This is the time of the next step, or
/// `None` unless some conversions have come late and more still may.
pub fn next_ageing(timeline: &Timeline, window: Span, now: Timestamp) -> Option<Timestamp> {
    let mut delays = timeline.periods.iter().flat_map(|period| &period.delays);
    let is_maturing =
        timeline.next_closing(window, now).is_some() && delays.any(|((_, bucket), _)| bucket.0 > 0);
    let step = DelayBucket::resolution(window).0;
    is_maturing.then(|| Timestamp(now.0 - now.0.rem_euclid(step) + step))
}

impl Maturity {
    /// `columns` numbers the variants, and `weights` has one for each period.
    pub fn of(
        timeline: &Timeline,
        columns: &FxHashMap<VariantNo, usize>,
        weights: &[f64],
        window: Span,
        now: Timestamp,
    ) -> Self {
        let Some(next_step) = next_ageing(timeline, window, now) else { return Self::default() };
        let stepped = next_step + Span(-DelayBucket::resolution(window).0 / 2);
        let buckets: Vec<DelayBucket> =
            (0..=DelayBucket::of(window, window).0).map(DelayBucket).collect();
        let elapsed = |period: &Period| -> Vec<f64> {
            let is_closed = period.closes(window) <= now;
            // Visitors seem to come from the future after the clock has been set back.
            let stepped = if period.last_exposure > next_step {
                period.last_exposure + (next_step - now)
            } else {
                stepped
            };
            let share = |&bucket| {
                if is_closed { 1.0 } else { share_elapsed(period, bucket, window, stepped) }
            };
            buckets.iter().map(share).collect()
        };
        let elapsed: Vec<Vec<f64>> = timeline.periods.iter().map(elapsed).collect();

        let (mut cohorts, mut places) = (Vec::new(), Vec::new());
        for (index, period) in timeline.periods.iter().enumerate() {
            for (number, tally) in &period.tallies {
                let Some(&variant) = columns.get(number) else { continue };
                let first = period.delays.partition_point(|entry| entry.0.0 < *number);
                let own = period.delays[first..].iter().take_while(|entry| entry.0.0 == *number);
                let conversions =
                    own.map(|&((_, bucket), n)| (bucket.0.into(), n as f64)).collect();
                let trials = weights[index] * tally.exposures as f64;
                cohorts.push(Cohort { variant, trials, elapsed: &elapsed[index], conversions });
                places.push(index * columns.len() + variant);
            }
        }
        let width = |bucket: &DelayBucket| {
            (window.0 as f64 / bucket.start().0 as f64).log2().clamp(0.0, 1.0)
        };
        let fit =
            delay::fit(&cohorts, columns.len(), &buckets.iter().map(width).collect::<Vec<_>>());
        let mut factors = vec![1.0; timeline.periods.len() * columns.len()];
        let mut usual = vec![1.0; timeline.periods.len()];
        for (cohort, place) in places.into_iter().enumerate() {
            (factors[place], usual[place / columns.len()]) =
                (fit.maturities[cohort], fit.usual[cohort]);
        }
        Self { usual, factors, variances: fit.variances }
    }

    /// The share of a period's conversions that have come, over all variants.
    pub fn usual(&self, period: usize) -> f64 {
        self.usual.get(period).copied().unwrap_or(1.0)
    }

    /// A variant's own share, over the usual one.
    pub fn factor(&self, period: usize, variant: usize) -> f64 {
        self.factors.get(period * self.variances.len() + variant).copied().unwrap_or(1.0)
    }

    /// The variance that conversions still to come add to a variant's log rate.
    pub fn variance(&self, variant: usize) -> f64 {
        self.variances.get(variant).copied().unwrap_or(0.0)
    }
}

/// The mean share of `bucket` that the period's visitors have lived through, if they came evenly.
fn share_elapsed(period: &Period, bucket: DelayBucket, window: Span, now: Timestamp) -> f64 {
    let start = bucket.start().0 as f64;
    let width = (bucket.end().min(window).0 as f64 - start).max(1.0);
    let integral = |age: f64| {
        let shares = ((age - start) / width).max(0.0);
        width * if shares < 1.0 { shares * shares / 2.0 } else { shares - 0.5 }
    };
    let youngest = (now - period.last_exposure).0 as f64;
    let oldest = ((now - period.start).0 as f64).max(youngest + 1.0);
    ((integral(oldest) - integral(youngest)) / (oldest - youngest)).clamp(0.0, 1.0)
}
