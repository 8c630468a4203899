//! One experiment's counts, and when each thing that is derived from them is due again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chore::Chore;
use super::pooling::Pooling;
use crate::experiment::{
    Beliefs, Census, Count, Experiment, History, Pooled, Span, Summary, Tally, Timestamp,
};
use crate::store::Position;

/// A few exposures without a conversion say so little that they can wait this long for a refit.
const TRICKLE_WAITS: Span = Span::seconds(30);

/// A wait, less the part that passes between two of the follower's turns anyway.
fn pause(wait: Duration) -> Span {
    wait.saturating_sub(super::follower::TICK).into()
}

#[derive(Debug)]
pub struct Ledger {
    pub experiment: Arc<Experiment>,
    pub history: History,
    /// `history` holds what the log has up to here.
    pub position: Position,
    /// Grows with every change, and what it was at the last checkpoint.
    pub version: u64,
    pub saved_version: u64,
    pub total: Tally,
    /// The totals at the last refit.
    refitted: Tally,
    pub refit: Chore,
    pub pooling: Pooling,
    pub review: Chore,
    /// Its next entry in the follower's agenda.
    pub booked: Option<Timestamp>,
    refit_cost: Duration,
    /// With the time until which it holds.
    pub summary: Option<(Arc<Summary>, Timestamp)>,
}

impl Ledger {
    pub fn new(experiment: Arc<Experiment>, history: History, position: Position) -> Self {
        Self {
            total: history.timeline.total(),
            experiment,
            history,
            position,
            version: 0,
            saved_version: 0,
            refitted: Tally::default(),
            refit: Chore::default(),
            pooling: Pooling::default(),
            review: Chore::default(),
            booked: None,
            refit_cost: Duration::ZERO,
            summary: None,
        }
    }

    pub fn define(&mut self, experiment: Arc<Experiment>, now: Timestamp) {
        self.history.forget_all_but(&experiment);
        self.total = self.history.timeline.total();
        self.experiment = experiment;
        self.changed();
        if self.history.segments.is_some() {
            self.pooling.redefined(now);
        }
        self.want_review(now);
    }

    pub fn add<'a>(&mut self, counts: impl Iterator<Item = &'a Count>, now: Timestamp) {
        // A reward can still come for a variant that has been forgotten.
        let is_known = |count: &&Count| self.experiment.variants.position(count.variant).is_some();
        let counts: Vec<&Count> = counts.filter(is_known).collect();
        self.history.add_all(&counts);
        self.total += counts.iter().map(|count| count.tally).sum();
        self.changed();
        let (total, refitted) = (self.total, self.refitted);
        let is_rewarded =
            (total.conversions, total.value) != (refitted.conversions, refitted.value);
        let flood = (total.exposures / 50).clamp(20, 1_000);
        self.refit.want(match (is_rewarded, total.exposures >= refitted.exposures + flood) {
            (true, _) => now,
            (false, true) => now + pause(self.refit_cost * 100),
            (false, false) => now + TRICKLE_WAITS,
        });
        if self.history.segments.is_some() {
            self.pooling.counted(now);
        }
        self.want_review(now);
    }

    fn changed(&mut self) {
        self.version += 1;
        self.summary = None;
    }

    fn want_review(&mut self, now: Timestamp) {
        let is_open = self.experiment.review(now).is_some();
        self.review.want(if is_open { Some(now) } else { self.experiment.next_review(None, now) });
    }

    pub fn next_closing(&self, now: Timestamp) -> Option<Timestamp> {
        self.history.timeline.next_closing(self.experiment.settings.conversion_window, now)
    }

    /// When the evidence will have faded enough to matter, while any is left.
    fn next_fading(&self, now: Timestamp) -> Option<Timestamp> {
        let half_life = self.experiment.settings.half_life?;
        let periods = &self.history.timeline.periods;
        let is_left = periods.iter().any(|period| period.freshness(Some(half_life), now) > 0.0);
        is_left.then(|| now + Span((half_life.0 / 20).max(50)))
    }

    /// Until when what is derived from the counts now holds, if they do not change.
    pub fn holds_until(&self, now: Timestamp) -> Option<Timestamp> {
        let end = self.experiment.settings.end_time.filter(|&end| end > now);
        [self.next_closing(now), self.next_fading(now), end].into_iter().flatten().min()
    }

    pub fn beliefs(&mut self, now: Timestamp) -> Beliefs {
        let began = Instant::now();
        if let Some(segments) = &mut self.history.segments {
            let changed = segments.take_changed();
            self.pooling.freshen(&self.experiment, &self.history, &changed);
        }
        let (experiment, fits) = (self.experiment.clone(), self.pooling.fits.clone());
        let beliefs = Beliefs::new(experiment, &self.history.timeline, fits, now);
        self.refitted = self.total;
        self.refit.want(self.next_fading(now));
        self.refit_cost = began.elapsed();
        self.refit.finish(now + pause(self.refit_cost * 10));
        beliefs
    }

    /// To be followed by [`Self::adopt`].
    pub fn census(&mut self, now: Timestamp) -> Option<Census> {
        let until = self.holds_until(now);
        self.pooling.begin(&self.experiment, &mut self.history, until, now)
    }

    pub fn adopt(&mut self, pooled: Pooled, cost: Duration, now: Timestamp) {
        self.pooling.adopt(pooled, &self.experiment, &self.history, cost, now);
        self.summary = None;
        self.want_review(now);
    }

    pub fn next_chore(&self) -> Option<Timestamp> {
        [&self.refit, &self.pooling.chore, &self.review].into_iter().filter_map(Chore::due).min()
    }
}
