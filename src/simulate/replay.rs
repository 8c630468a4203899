//! Replaying past tests: each gets as many visitors as it had, at the rates that it observed.

use rayon::prelude::*;

use super::Results;
use super::player::{play, seeds};
use super::scenario_file::{ScenarioFile, TrueVariant};
use crate::base::{Id, Result};
use crate::experiment::Settings;

/// Ten visitors a second, and a refresh for every twenty.
const VISITORS_PER_HOUR: f64 = 36_000.0;
const REFRESH_MINUTES: f64 = 2.0 / 60.0;

/// A test that was run.
#[derive(Clone, Debug, PartialEq)]
pub struct PastTest {
    /// Its name.
    pub id: String,
    /// How many visitors it had.
    pub visitors: u64,
    /// Each variant's name and observed rate.
    pub variants: Vec<(String, f64)>,
}

impl PastTest {
    fn scenario(&self, exploration: f64) -> Result<ScenarioFile> {
        let variant = |(number, (_, rate)): (usize, &(String, f64))| {
            let id = Id::parse("variant", &number.to_string())?;
            Ok(TrueVariant {
                id,
                rate: *rate,
                joins_day: 0.0,
                mean_value: None,
                prior: None,
                delay: None,
                weight: 1.0,
                metric_rates: Default::default(),
            })
        };
        Ok(ScenarioFile {
            days: self.visitors as f64 / VISITORS_PER_HOUR / 24.0,
            visitors_per_hour: VISITORS_PER_HOUR,
            refresh_minutes: REFRESH_MINUTES,
            variants: self.variants.iter().enumerate().map(variant).collect::<Result<_>>()?,
            changes: Vec::new(),
            repeat_days: None,
            audiences: Vec::new(),
            daily_cycle: 0.0,
            halving_days: None,
            lift_sd: 0.0,
            stop_at_verdict: false,
            delay: None,
            segments: None,
            attributes: Vec::new(),
            effects: Vec::new(),
            ranking: None,
            experiment: Settings { exploration, ..Settings::default() },
        })
    }
}

/// Plays each test once against every policy, on all cores, and calls `progress` after each.
///
/// # Errors
///
/// Names an `exploration` outside (0, 1], or a test with too many variants.
pub fn replay(
    tests: &[PastTest],
    exploration: f64,
    seed: u64,
    progress: impl Fn() + Sync,
) -> Result<Results> {
    let run = |(test, seed): (&PastTest, u64)| {
        play(&test.scenario(exploration)?, seed).inspect(|_| progress())
    };
    let runs: Vec<_> =
        tests.par_iter().zip(seeds(seed, tests.len())).map(run).collect::<Result<_>>()?;
    Ok(Results::of(&runs, 1.0, &[]))
}
