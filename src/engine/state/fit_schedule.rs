//! When an experiment's segments are fitted: the whole tree, or only the branches that changed.

use std::sync::Arc;
use std::time::Duration;

use super::debounced_job::DebouncedJob;
use crate::base::{Span, Timestamp};
use crate::counts::ExperimentCounts;
use crate::experiment::Experiment;
use crate::model::{CurrentModels, FitInput, SegmentModel};

/// How long new counts wait for more before they are fitted.
const DEBOUNCE: Span = Span::seconds(5);
/// The pause before a fit is this many times the fit's expected duration. A tree that takes a
/// second to fit is then at most ten seconds behind.
const PAUSE_FACTOR: u32 = 8;
/// The longest pause while the root is out of date.
const URGENT_PAUSE: Span = Span::seconds(5);

#[derive(Debug, Default)]
pub struct FitSchedule {
    pub job: DebouncedJob,
    pub models: Option<CurrentModels>,
    /// How long the last fit of the whole tree took.
    pub cost: Duration,
    /// When the last fit of any kind ended.
    ended: Timestamp,
    /// When the whole tree is next due. `None` while its fit is current.
    whole_due: Option<Timestamp>,
    /// When the fit of the whole tree goes out of date. `None` is never.
    valid_until: Option<Timestamp>,
    /// Whether anything has changed since the last fit of any kind began.
    has_changed: bool,
    /// While a fit is running, the segments that have changed since it began.
    changed_during_fit: Option<Vec<u32>>,
}

impl FitSchedule {
    pub fn redefined(&mut self, now: Timestamp) {
        self.counted(now);
        self.job.request(now);
    }

    pub fn counted(&mut self, now: Timestamp) {
        // The fit is out of date as of any time that a report can ask about.
        (self.has_changed, self.valid_until) = (true, Some(Timestamp(i64::MIN)));
        self.request_whole(self.unhurried(now));
        self.job.request(now + DEBOUNCE);
    }

    fn request_whole(&mut self, time: Timestamp) {
        self.whole_due = Some(self.whole_due.map_or(time, |due| due.min(time)));
        self.job.request(time);
    }

    /// The time for the next fit of the whole tree that keeps such fits to 2% of a core.
    fn unhurried(&self, now: Timestamp) -> Timestamp {
        now + Span::from(self.cost * 50)
    }

    /// Makes a fit of the whole tree due at once, unless the last one is still valid.
    pub fn hurry(&mut self, now: Timestamp) {
        if self.valid_until.is_some_and(|until| until <= now) {
            (self.whole_due, self.ended) = (Some(now), Timestamp::default());
        }
    }

    pub fn restart(&mut self, now: Timestamp) {
        self.job.restart(now);
        (self.whole_due, self.ended) = (self.whole_due.map(|_| now), Timestamp::default());
    }

    /// Updates single segments between fits.
    pub fn refresh(&mut self, experiment: &Experiment, counts: &ExperimentCounts, changed: &[u32]) {
        self.models.iter().for_each(|models| models.refresh(experiment, counts, changed));
        self.changed_during_fit.iter_mut().for_each(|during| during.extend(changed));
    }

    /// What to fit now, if anything. The result goes to [`Self::finish`], and is valid `until`
    /// that time if no count changes.
    pub fn begin(
        &mut self,
        experiment: &Experiment,
        counts: &mut ExperimentCounts,
        until: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<FitInput> {
        let segments = counts.segments.as_deref_mut()?;
        let is_due = self.whole_due.is_some_and(|due| due <= now);
        if !(is_due || self.has_changed) {
            self.job.request(self.whole_due);
            return None;
        }
        let size = segments.nodes.len();
        let usable = (self.models.as_ref())
            .filter(|models| !models.is_root_stale(experiment, &counts.timeline, now));
        let part = (usable.filter(|_| !is_due).map(|models| (segments.touched(), &models.whole)))
            .filter(|(nodes, _)| nodes.len() <= size / 2);

        let share = part.as_ref().map_or(1.0, |(nodes, _)| nodes.len() as f64 / size as f64);
        let pause = Span::from(self.cost.mul_f64(share) * PAUSE_FACTOR);
        // A fit that was running while the clock was set back seems to have ended in the future.
        if self.ended > now + URGENT_PAUSE {
            self.ended = now;
        }
        let earliest = self.ended + if usable.is_some() { pause } else { pause.min(URGENT_PAUSE) };
        if now < earliest {
            self.job.request(earliest.min(now + URGENT_PAUSE));
            return None;
        }
        let input = match part {
            Some((nodes, whole)) => FitInput::take_part(experiment, counts, &nodes, whole, now),
            None => {
                segments.forget_touches();
                (self.whole_due, self.valid_until) = (None, until);
                FitInput::take(experiment, counts, now)
            }
        };
        (self.has_changed, self.changed_during_fit) = (false, Some(Vec::new()));
        self.job.request(self.whole_due);
        input
    }

    /// `began` is the time that [`Self::begin`] was given, and `cost` what has passed since.
    pub fn finish(
        &mut self,
        model: SegmentModel,
        experiment: &Experiment,
        counts: &ExperimentCounts,
        cost: Duration,
        began: Timestamp,
    ) {
        match self.models.as_mut().filter(|_| model.context.is_part) {
            Some(models) => models.part = Some(Arc::new(model)),
            None => (self.models, self.cost) = (Some(model.into()), cost),
        }
        self.ended = began + Span::from(cost);
        let mut changed = self.changed_during_fit.take().unwrap_or_default();
        changed.sort_unstable();
        changed.dedup();
        self.refresh(experiment, counts, &changed);
        if let Some(until) = self.valid_until {
            self.request_whole(until.max(self.unhurried(began)));
        }
    }
}

#[cfg(test)]
mod tests;
