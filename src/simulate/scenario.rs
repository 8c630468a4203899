//! A simulation, as the library offers it.

use rayon::prelude::*;
use serde::Deserialize;

use super::player::{log, play, seeds};
use super::scenario_file::ScenarioFile;
use super::{LoggedChoice, Results};
use crate::base::Result;
use crate::experiment::TomlFile;

/// A world to play: its traffic, its true rates and how they move.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct Scenario(ScenarioFile);

impl Scenario {
    /// Reads a scenario file.
    ///
    /// # Errors
    ///
    /// Names the line of a misspelt key or an impossible value.
    pub fn parse(text: &str) -> Result<Self> {
        let file = TomlFile(text);
        let scenario: ScenarioFile = file.read()?;
        scenario.validate().map_err(|error| file.locate(error))?;
        Ok(Self(scenario))
    }

    /// How many runs give a fair idea. A run with segments or a ranking is many experiments in itself.
    pub fn usual_runs(&self) -> usize {
        if self.0.segments.is_some() || self.0.ranking.is_some() { 5 } else { 100 }
    }

    /// How many visitors one run has.
    pub fn visitors(&self) -> u64 {
        self.0.visitors()
    }

    /// The choices that banditd makes in one run, as a log to [evaluate](crate::evaluate).
    ///
    /// # Errors
    ///
    /// None that a parsed scenario is known to cause.
    pub fn log(&self, seed: u64) -> Result<Vec<LoggedChoice>> {
        log(&self.0, seed)
    }

    /// Plays `runs` runs on all cores, and calls `progress` after each. The result depends on `seed` alone.
    ///
    /// # Errors
    ///
    /// None that a parsed scenario is known to cause.
    pub fn simulate(&self, runs: usize, seed: u64, progress: impl Fn() + Sync) -> Result<Results> {
        let run = |seed: u64| play(&self.0, seed).inspect(|_| progress());
        let runs: Vec<_> = seeds(seed, runs).into_par_iter().map(run).collect::<Result<_>>()?;
        Ok(Results::of(&runs, runs.len() as f64, &self.0.milestones()))
    }
}
