//! Deciding when one period ends and the next begins.

use super::{Count, Period, Tally, Timeline};
use crate::base::{MetricNo, Span, Timestamp};
use crate::experiment::Experiment;

/// The model cannot see a shift in the rates within a period, so a period ends at any of these limits.
const LONGEST: Span = Span::hours(1);
const MOST_EXPOSURES: u64 = 10_000;
const MOST_CONVERSIONS: u64 = 100;
/// A period that starts further ahead than this began before the clock was set back.
const CLOCK_STEP: Span = Span::seconds(60);

#[derive(Clone, Debug, Default)]
pub struct PeriodClock {
    start: Timestamp,
    /// The digest of the live variants, and the holdout's share, when the period began.
    variants: (u64, Option<f64>),
    exposures: u64,
    conversions: u64,
}

impl PeriodClock {
    /// A clock that goes on with the latest period, so that a restart does not end it.
    pub fn resumed(experiment: &Experiment, timeline: &Timeline, now: Timestamp) -> Self {
        // An imported period starts and ends at one instant, or is undated.
        let is_own = |period: &Period| {
            Period::UNDATED < period.start && period.start < period.last_exposure.min(now)
        };
        let Some(slice) = timeline.slices().rfind(|slice| slice.iter().any(is_own)) else {
            return Self::default();
        };
        let start = slice[0].start;
        let mut changes = experiment
            .variants
            .iter()
            .flat_map(|v| [v.added, v.retired, v.absences.last().map(|absence| absence.1)])
            .flatten();
        // The holdout's share may have changed too.
        if experiment.settings.holdout.is_some() || changes.any(|time| time > start) {
            return Self::default();
        }
        let Tally { exposures, conversions, .. } = slice.iter().map(Period::total).sum();
        Self { start, variants: variants_of(experiment), exposures, conversions }
    }
    /// Notes one exposure, and returns the start of the period that it belongs to.
    pub fn expose(&mut self, experiment: &Experiment, now: Timestamp) -> Timestamp {
        let window = experiment.settings.conversion_window;
        let shortest_scale = window.min(experiment.settings.half_life.unwrap_or(window));
        let longest = LONGEST.min(Span(shortest_scale.0 / 4));
        let variants = variants_of(experiment);
        let was_set_back = now + CLOCK_STEP < self.start;
        if variants != self.variants
            || was_set_back
            || now - self.start > longest
            || self.exposures >= MOST_EXPOSURES
            || self.conversions >= MOST_CONVERSIONS
        {
            *self = Self {
                start: if was_set_back { now } else { now.max(self.start + Span(1)) },
                variants,
                exposures: 0,
                conversions: 0,
            };
        }
        self.exposures += 1;
        self.start
    }

    pub fn observe(&mut self, count: &Count) {
        if count.period == self.start && count.metric == MetricNo::GOAL {
            self.conversions = self.conversions.saturating_add(count.tally.conversions);
        }
    }
}

fn variants_of(experiment: &Experiment) -> (u64, Option<f64>) {
    (
        experiment.variants.live_digest(),
        experiment.settings.holdout.as_ref().map(|holdout| holdout.share),
    )
}
