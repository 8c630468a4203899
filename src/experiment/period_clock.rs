//! Deciding when one period ends and the next begins.

use super::{Count, Experiment, Exposure, Span, Timestamp};

/// A shift in the rates can hide inside a period, so periods are kept small in every way.
const LONGEST: Span = Span::hours(1);
const MOST_EXPOSURES: u32 = 10_000;
const MOST_CONVERSIONS: u64 = 100;

#[derive(Clone, Debug, Default)]
pub struct PeriodClock {
    start: Timestamp,
    /// How many variants had been made, and how many were live, when the period began.
    roster: (u32, usize),
    exposures: u32,
    conversions: u64,
}

impl PeriodClock {
    pub fn expose(&mut self, experiment: &Experiment, now: Timestamp) -> Exposure {
        let window = experiment.settings.conversion_window;
        let shortest_scale = window.min(experiment.settings.half_life.unwrap_or(window));
        let longest = LONGEST.min(Span(shortest_scale.0 / 4));
        let roster = (experiment.variants_made, experiment.variants.live().len());
        if roster != self.roster
            || now - self.start > longest
            || self.exposures >= MOST_EXPOSURES
            || self.conversions >= MOST_CONVERSIONS
        {
            *self =
                Self { start: now.max(self.start + Span(1)), roster, exposures: 0, conversions: 0 };
        }
        self.exposures += 1;
        Exposure { time: now, period: self.start, closes: now + window }
    }

    pub fn observe(&mut self, count: &Count) {
        if count.period == self.start {
            self.conversions = self.conversions.saturating_add(count.tally.conversions);
        }
    }
}
