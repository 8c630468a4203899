//! One experiment's counts, and when each thing that is derived from them is due again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chore::Chore;
use crate::experiment::{
    Beliefs, Census, Count, Experiment, History, Pooled, Span, Summary, Tally, Timestamp,
};
use crate::store::Position;

/// A few exposures without a conversion say so little that they can wait this long for a refit.
const TRICKLE_WAITS: Span = Span::seconds(30);
/// A tree of segments is fitted anew at once when this share of its counts is new. Until then,
/// segments that change are updated one by one against their parents.
const NEW_SHARE: f64 = 0.05;
/// As many segments as a core's cache holds.
const WARMED: usize = 4_096;
const LONGEST_REST: Span = Span::seconds(8);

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
    /// The totals at the last refit, and at the last census.
    refitted: Tally,
    counted: Tally,
    pub refit: Chore,
    pub pool: Chore,
    pub review: Chore,
    /// Its next entry in the follower's agenda.
    pub booked: Option<Timestamp>,
    pub pooled: Option<Arc<Pooled>>,
    /// The version that `pooled` was fitted to, and until when it is current.
    pooled_from: (u64, Timestamp),
    pub pool_cost: Duration,
    refit_cost: Duration,
    /// The segments that have changed since a census that is being fitted.
    overtaken: Option<Vec<u32>>,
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
            counted: Tally::default(),
            refit: Chore::default(),
            pool: Chore::default(),
            review: Chore::default(),
            booked: None,
            pooled: None,
            pooled_from: Default::default(),
            pool_cost: Duration::ZERO,
            refit_cost: Duration::ZERO,
            overtaken: None,
            summary: None,
        }
    }

    pub fn define(&mut self, experiment: Arc<Experiment>, now: Timestamp) {
        self.history.forget_all_but(&experiment);
        self.total = self.history.timeline.total();
        self.experiment = experiment;
        self.changed();
        self.pool.want(self.history.segments.is_some().then_some(now));
        self.want_review(now);
    }

    pub fn add<'a>(&mut self, counts: impl Iterator<Item = &'a Count> + Clone, now: Timestamp) {
        if let Some(segments) = &self.history.segments {
            segments.warm(counts.clone().take(WARMED).map(|count| &count.segment));
        }
        // A reward can still come for a variant that has been forgotten.
        for count in counts.filter(|c| self.experiment.variants.position(c.variant).is_some()) {
            self.history.add(count);
            self.total += count.tally;
        }
        self.changed();
        let (total, refitted, counted) = (self.total, self.refitted, self.counted);
        let is_rewarded =
            (total.conversions, total.value) != (refitted.conversions, refitted.value);
        let flood = (total.exposures / 50).clamp(20, 1_000);
        self.refit.want(match (is_rewarded, total.exposures >= refitted.exposures + flood) {
            (true, _) => now,
            (false, true) => now + pause(self.refit_cost * 100),
            (false, false) => now + TRICKLE_WAITS,
        });
        if self.history.segments.is_some() {
            let grew =
                |of: fn(Tally) -> u64| of(total) as f64 * (1.0 - NEW_SHARE) > of(counted) as f64;
            let is_urgent = grew(|tally| tally.exposures) || grew(|tally| tally.conversions);
            self.pool.want(if is_urgent { now } else { self.at_leisure(now) });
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

    /// When a fit that is in no hurry keeps to 2% of a core.
    fn at_leisure(&self, now: Timestamp) -> Timestamp {
        now + Span::from(self.pool_cost * 50)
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
            if let Some(pooled) = &self.pooled {
                pooled.freshen(&changed, &self.history.timeline, segments);
            }
            self.overtaken.iter_mut().for_each(|overtaken| overtaken.extend(&changed));
        }
        let (experiment, pooled) = (self.experiment.clone(), self.pooled.clone());
        let beliefs = Beliefs::new(experiment, &self.history.timeline, pooled, now);
        self.refitted = self.total;
        self.refit.want(self.next_fading(now));
        self.refit_cost = began.elapsed();
        self.refit.finish(now + pause(self.refit_cost * 10));
        beliefs
    }

    pub fn needs_pooling(&self, now: Timestamp) -> bool {
        let (version, until) = self.pooled_from;
        self.history.segments.is_some()
            && (self.pooled.is_none() || version != self.version || until <= now)
    }

    /// To be followed by [`Self::adopt`].
    pub fn census(&mut self, now: Timestamp) -> Option<Census> {
        let until = self.holds_until(now).unwrap_or(Timestamp(i64::MAX));
        let segments = self.history.segments.as_mut()?;
        (self.counted, self.pooled_from) = (self.total, (self.version, until));
        self.overtaken = Some(Vec::new());
        Some(Census::take(&self.experiment, &self.history.timeline, segments, now))
    }

    pub fn adopt(&mut self, pooled: Pooled, cost: Duration, now: Timestamp) {
        let mut overtaken = self.overtaken.take().unwrap_or_default();
        overtaken.sort_unstable();
        overtaken.dedup();
        if let Some(segments) = &self.history.segments {
            pooled.freshen(&overtaken, &self.history.timeline, segments);
        }
        (self.pooled, self.pool_cost, self.summary) = (Some(Arc::new(pooled)), cost, None);
        self.pool.want(self.holds_until(now).map(|until| until.max(self.at_leisure(now))));
        self.want_review(now);
    }

    pub fn finish_pooling(&mut self, now: Timestamp) {
        self.pool.finish(now + LONGEST_REST.min(Span::from(self.pool_cost * 10)));
    }

    pub fn next_chore(&self) -> Option<Timestamp> {
        [&self.refit, &self.pool, &self.review].into_iter().filter_map(Chore::due).min()
    }
}
