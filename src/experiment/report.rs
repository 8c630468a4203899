//! The report on an experiment, and its table of variants.

use rustc_hash::FxHashMap;

use super::{Analysis, Id, Lens, Posterior, Regret, Tally, VariantNo, Verdict};
use crate::stats::{Beta, Cdf, Contest};

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub variants: Vec<VariantReport>,
    pub regret: Regret,
    pub verdict: Verdict,
}

/// What is known of one variant.
#[derive(Clone, Debug, PartialEq)]
pub struct VariantReport {
    /// The variant's name.
    pub id: Id,
    /// Whether it is no longer shown.
    pub retired: bool,
    /// How often it was shown.
    pub exposure_count: u64,
    /// How many of those exposures converted.
    pub conversion_count: u64,
    /// How many of the others still may.
    pub pending_count: u64,
    /// The belief in its conversion rate that choices are drawn from.
    pub posterior: Beta,
    /// Its expected conversion rate.
    pub rate: f64,
    /// The central 95% interval of that rate.
    pub rate_interval: (f64, f64),
    /// The probability that it is the best live variant.
    pub win_probability: f64,
    /// What showing it to everyone is expected to lose for each exposure, against the best.
    pub expected_loss: f64,
    /// How far it exceeds the control: 0.1 is 10% more.
    pub lift: f64,
    /// The central 95% interval of that lift.
    pub lift_interval: (f64, f64),
    /// Its expected value for each exposure, under a value goal.
    pub value_per_exposure: Option<f64>,
    /// The belief in what the goal ranks by: the rate, or value per exposure over `max_value`.
    pub score: Beta,
}

impl Analysis<'_> {
    pub fn report(&self) -> Report {
        Report {
            variants: self.variants(&self.contest()),
            regret: self.regret(),
            verdict: self.verdict(),
        }
    }

    /// The factor that lifts rates from the level of all visitors to that of those whose window has
    /// closed. It is 1 unless the others convert clearly less, so noise does not inflate rates.
    pub(super) fn maturity(&self) -> f64 {
        const CLEAR_DEVIANCE: f64 = 4.0;
        let numbers = self.present.positions.iter().map(|&k| self.experiment.variants[k].number);
        let rates: FxHashMap<VariantNo, f64> =
            numbers.zip(self.present.rates.iter().map(|r| r.mean())).collect();
        let observe = |lens: Lens| {
            let (mut seen, mut due) = (0.0, 0.0);
            for period in &self.timeline.periods {
                let weight = lens.weight(period, self.experiment);
                for (rate, tally) in
                    period.tallies.iter().filter_map(|(k, tally)| Some((rates.get(k)?, tally)))
                {
                    seen += weight * tally.conversions as f64;
                    due += weight * tally.exposures as f64 * rate;
                }
            }
            (seen, due)
        };
        let ((closed, closed_due), (all, all_due)) =
            (observe(Lens::Closed(self.now)), observe(Lens::Present(self.now)));
        let expected = all * closed_due / all_due;
        let term =
            |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
        let deviance = 2.0 * (term(closed, expected) + term(all - closed, all - expected));
        if closed >= 10.0 && closed > expected && deviance > CLEAR_DEVIANCE {
            1.0 + (closed / expected - 1.0) * (1.0 - CLEAR_DEVIANCE / deviance)
        } else {
            1.0
        }
    }

    pub fn variants(&self, contest: &Contest) -> Vec<VariantReport> {
        let (variants, goal) = (&self.experiment.variants, &self.experiment.settings.goal);
        let mut counts = vec![(Tally::default(), 0); variants.len()];
        for period in &self.timeline.periods {
            let open = period.closes(self.experiment.settings.conversion_window) > self.now;
            for (position, tally) in
                period.tallies.iter().filter_map(|(k, t)| Some((variants.position(*k)?, t)))
            {
                counts[position].0 += *tally;
                counts[position].1 += if open { tally.silent() } else { 0 };
            }
        }
        // Variants that were retired long ago take no part in the present fit.
        let hindsight = (self.present.positions.len() < variants.len())
            .then(|| Posterior::fit(self.experiment, &self.timeline, Lens::Hindsight));
        let mut beliefs = vec![(Beta::FLAT, Beta::FLAT, 0.0); variants.len()];
        for fit in hindsight.iter().chain([&self.present]) {
            for (i, &position) in fit.positions.iter().enumerate() {
                beliefs[position] = (fit.rates[i], fit.scores[i], fit.shared_variances[i]);
            }
        }

        let (maturity, control) = (self.maturity(), self.present.scores[0]);
        let control_cdf = Cdf::of(control);
        let row = |position: usize| {
            let ((tally, pending_count), (rate, score, shared)) =
                (counts[position], beliefs[position]);
            let place = variants.live().binary_search(&position).ok();
            let whole = Beta::with_moments(rate.mean(), rate.relative_variance() + shared);
            let (low, high) = Cdf::of(if shared > 0.0 { whole } else { rate }).interval();
            let ratio = if place == Some(0) {
                (1.0, 1.0)
            } else {
                Cdf::of(score).ratio_interval(&control_cdf)
            };
            let loss = goal.direction().sign() * (contest.expected_best - score.mean());
            let mature = |rate: f64| (rate * maturity).min(1.0);
            VariantReport {
                id: variants[position].id.clone(),
                retired: place.is_none(),
                exposure_count: tally.exposures,
                conversion_count: tally.conversions,
                pending_count,
                posterior: rate,
                rate: mature(rate.mean()),
                rate_interval: (mature(low), mature(high)),
                win_probability: place.map_or(0.0, |place| contest.win_probability[place]),
                expected_loss: loss.max(0.0) * maturity * self.unit(),
                lift: score.mean() / control.mean() - 1.0,
                lift_interval: (ratio.0 - 1.0, ratio.1 - 1.0),
                value_per_exposure: goal.max_value.map(|max| mature(score.mean()) * max),
                score,
            }
        };
        (0..variants.len()).map(row).collect()
    }
}
