//! How long an A/B test will take, before it starts.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rayon::prelude::*;
use serde::Serialize;

use super::forecast::{Forecast, days_for, in_days};
use crate::experiment::Settings;
use crate::stats::prior::Binomial;

/// The runs times the variants. It keeps a plan to about a second.
const EFFORT: usize = 1_200;

/// Days are `None` beyond two years. The four chances add up to 1.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub runs: usize,
    pub median_days: Option<u32>,
    pub p90_days: Option<u32>,
    pub ships_challenger: f64,
    pub ships_another: f64,
    pub keeps_control: f64,
    pub no_verdict: f64,
}

impl Plan {
    /// The last variant is the challenger, and has the `lift`. The others convert at the control's `rate`.
    pub fn of(
        settings: &Settings,
        rate: f64,
        lift: f64,
        visitors_per_day: f64,
        weights: &[f64],
    ) -> Self {
        let (challenger, total) = (weights.len() - 1, weights.iter().sum::<f64>());
        let rates: Vec<f64> = (0..weights.len())
            .map(|k| if k == challenger { rate * (1.0 + lift) } else { rate })
            .collect();
        let forecast = Forecast {
            settings,
            evidence: vec![Binomial { successes: 0.0, trials: 0.0 }; weights.len()],
            trials_per_day: weights
                .iter()
                .map(|weight| visitors_per_day * weight / total)
                .collect(),
            earliest: in_days(settings.min_duration) + in_days(settings.conversion_window),
            spacing: 0.04,
        };
        let run = |seed| forecast.play(&rates, &mut SmallRng::seed_from_u64(seed as u64));
        let runs: Vec<_> = (0..EFFORT / weights.len()).into_par_iter().map(run).collect();
        let share = |is_it: &dyn Fn(Option<usize>) -> bool| {
            runs.iter().filter(|run| is_it(run.map(|(_, choice)| choice))).count() as f64
                / runs.len() as f64
        };
        Self {
            runs: runs.len(),
            median_days: days_for(0.5, &runs),
            p90_days: days_for(0.9, &runs),
            ships_challenger: share(&|choice| choice == Some(challenger)),
            ships_another: share(&|choice| choice.is_some_and(|k| 0 < k && k < challenger)),
            keeps_control: share(&|choice| choice == Some(0)),
            no_verdict: share(&|choice| choice.is_none()),
        }
    }
}
