//! Deciding when one period ends and the next begins.

use super::Count;
use crate::base::{Span, Timestamp};
use crate::experiment::Experiment;

/// The model cannot see a shift in the rates within a period, so a period ends at any of these limits.
const LONGEST: Span = Span::hours(1);
const MOST_EXPOSURES: u32 = 10_000;
const MOST_CONVERSIONS: u64 = 100;

#[derive(Clone, Debug, Default)]
pub struct PeriodClock {
    start: Timestamp,
    /// How many variants had been made, and how many were live, when the period began.
    variants: (u32, usize),
    exposures: u32,
    conversions: u64,
}

impl PeriodClock {
    /// Notes one exposure, and returns the start of the period that it belongs to.
    pub fn expose(&mut self, experiment: &Experiment, now: Timestamp) -> Timestamp {
        let window = experiment.settings.conversion_window;
        let shortest_scale = window.min(experiment.settings.half_life.unwrap_or(window));
        let longest = LONGEST.min(Span(shortest_scale.0 / 4));
        let variants = (experiment.variants.made(), experiment.variants.live().len());
        if variants != self.variants
            || now - self.start > longest
            || self.exposures >= MOST_EXPOSURES
            || self.conversions >= MOST_CONVERSIONS
        {
            *self = Self {
                start: now.max(self.start + Span(1)),
                variants,
                exposures: 0,
                conversions: 0,
            };
        }
        self.exposures += 1;
        self.start
    }

    pub fn observe(&mut self, count: &Count) {
        if count.period == self.start {
            self.conversions = self.conversions.saturating_add(count.tally.conversions);
        }
    }
}
