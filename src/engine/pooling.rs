//! When an experiment's segments are fitted: all of them, the groups that have grown, or one by one.

use std::sync::Arc;
use std::time::Duration;

use super::chore::Chore;
use crate::experiment::{
    Census, Experiment, Fits, History, NEW_SHARE, Outgrown, Pooled, Span, Tally, Timestamp,
};

/// How long after a count it looks for groups that have outgrown their fit.
const LOOK_WITHIN: Span = Span::seconds(3);
const LONGEST_REST: Span = Span::seconds(8);

#[derive(Debug, Default)]
pub struct Pooling {
    pub chore: Chore,
    pub fits: Option<Fits>,
    /// What the last fit of the whole tree took.
    pub cost: Duration,
    /// When the next is due. `None` while nothing has changed.
    whole_due: Option<Timestamp>,
    /// Whether anything has changed since its census, and until when that holds otherwise.
    is_behind: bool,
    holds_until: Option<Timestamp>,
    counted: Tally,
    /// The segments that have changed since a census that is being fitted.
    overtaken: Option<Vec<u32>>,
}

impl Pooling {
    /// The definition has changed, and with it perhaps the variants.
    pub fn redefined(&mut self, now: Timestamp) {
        self.is_behind = true;
        self.want_whole(now);
    }

    pub fn counted(&mut self, total: Tally, now: Timestamp) {
        let grew =
            |of: fn(Tally) -> u64| of(total) as f64 * (1.0 - NEW_SHARE) > of(self.counted) as f64;
        let is_urgent = grew(|tally| tally.exposures) || grew(|tally| tally.conversions);
        self.is_behind = true;
        self.want_whole(if is_urgent { now } else { self.at_leisure(now) });
        self.chore.want(now + LOOK_WITHIN);
    }

    fn want_whole(&mut self, time: Timestamp) {
        self.whole_due = Some(self.whole_due.map_or(time, |due| due.min(time)));
        self.chore.want(time);
    }

    /// When a fit that is in no hurry keeps to 2% of a core.
    fn at_leisure(&self, now: Timestamp) -> Timestamp {
        now + Span::from(self.cost * 50)
    }

    /// Makes a fit of the whole tree due, unless the last one is current.
    pub fn hurry(&mut self, now: Timestamp) {
        if self.is_behind || self.holds_until.is_some_and(|until| until <= now) {
            self.want_whole(now);
        }
    }

    pub fn freshen(&mut self, experiment: &Experiment, history: &History, changed: &[u32]) {
        self.fits.iter().for_each(|fits| fits.freshen(experiment, history, changed));
        self.overtaken.iter_mut().for_each(|overtaken| overtaken.extend(changed));
    }

    /// What is to be fitted now, if anything, and then handed to [`Self::adopt`]. The counts hold
    /// `until` that time if they do not change.
    pub fn begin(
        &mut self,
        experiment: &Experiment,
        history: &History,
        until: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Census> {
        let fits = self.fits.as_ref().filter(|_| self.whole_due.is_none_or(|due| now < due));
        let census = match fits.map(|fits| (fits, fits.outgrown(experiment, history))) {
            Some((_, Outgrown::Nothing)) => None,
            Some((fits, Outgrown::Part(nodes))) => {
                Census::take_part(experiment, history, &nodes, &fits.whole)
            }
            Some((_, Outgrown::Whole)) | None => {
                (self.whole_due, self.is_behind, self.holds_until) = (None, false, until);
                self.counted = history.timeline.total();
                Census::take(experiment, history, now)
            }
        };
        self.chore.want(self.whole_due);
        census.inspect(|_| self.overtaken = Some(Vec::new()))
    }

    pub fn adopt(
        &mut self,
        pooled: Pooled,
        experiment: &Experiment,
        history: &History,
        cost: Duration,
        now: Timestamp,
    ) {
        match self.fits.as_mut().filter(|_| pooled.is_part()) {
            Some(fits) => fits.part = Some(Arc::new(pooled)),
            None => (self.fits, self.cost) = (Some(pooled.into()), cost),
        }
        let mut overtaken = self.overtaken.take().unwrap_or_default();
        overtaken.sort_unstable();
        overtaken.dedup();
        self.freshen(experiment, history, &overtaken);
        if let Some(until) = self.holds_until {
            self.want_whole(until.max(self.at_leisure(now)));
        }
    }

    /// Ends a turn of the chore that took `cost`.
    pub fn finish(&mut self, cost: Duration, now: Timestamp) {
        self.chore.finish(now + LONGEST_REST.min(Span::from(cost * 10)));
    }
}

#[cfg(test)]
mod tests;
