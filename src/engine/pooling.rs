//! When an experiment's segments are fitted: all of them, the branches that changed, or one by one.

use std::sync::Arc;
use std::time::Duration;

use super::chore::Chore;
use crate::experiment::{Census, Experiment, Fits, History, Pooled, Span, Timestamp};

/// How long counts gather before they are fitted.
const GATHER: Span = Span::seconds(5);
/// A fit waits this many times as long as it will take. One that takes a second is then at most
/// ten seconds behind.
const REST: u32 = 8;
/// The most that it waits where the root is outgrown.
const URGENT_REST: Span = Span::seconds(5);

#[derive(Debug, Default)]
pub struct Pooling {
    pub chore: Chore,
    pub fits: Option<Fits>,
    /// What the last fit of the whole tree took, and when the last fit of any kind ended.
    pub cost: Duration,
    ended: Timestamp,
    /// When the whole tree is next due. `None` while its fit is current.
    whole_due: Option<Timestamp>,
    /// Until when that fit is current, which any change puts in the past.
    holds_until: Option<Timestamp>,
    /// Whether anything has changed since the last census of any kind.
    has_news: bool,
    /// The segments that have changed since a census that is being fitted.
    overtaken: Option<Vec<u32>>,
}

impl Pooling {
    pub fn redefined(&mut self, now: Timestamp) {
        self.counted(now);
        self.chore.want(now);
    }

    pub fn counted(&mut self, now: Timestamp) {
        (self.has_news, self.holds_until) = (true, Some(Timestamp(i64::MIN)));
        self.want_whole(self.at_leisure(now));
        self.chore.want(now + GATHER);
    }

    fn want_whole(&mut self, time: Timestamp) {
        self.whole_due = Some(self.whole_due.map_or(time, |due| due.min(time)));
        self.chore.want(time);
    }

    /// When a fit that is in no hurry keeps to 2% of a core.
    fn at_leisure(&self, now: Timestamp) -> Timestamp {
        now + Span::from(self.cost * 50)
    }

    /// Has the whole tree fitted without a rest, unless its fit is current.
    pub fn hurry(&mut self, now: Timestamp) {
        if self.holds_until.is_some_and(|until| until <= now) {
            (self.whole_due, self.ended) = (Some(now), Timestamp::default());
        }
    }

    pub fn freshen(&mut self, experiment: &Experiment, history: &History, changed: &[u32]) {
        self.fits.iter().for_each(|fits| fits.freshen(experiment, history, changed));
        self.overtaken.iter_mut().for_each(|overtaken| overtaken.extend(changed));
    }

    /// What is to be fitted now, if anything, and then handed to [`Self::adopt`]. A fit would be
    /// current `until` that time if the counts did not change.
    pub fn begin(
        &mut self,
        experiment: &Experiment,
        history: &mut History,
        until: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Census> {
        let segments = history.segments.as_deref_mut()?;
        let is_due = self.whole_due.is_some_and(|due| due <= now);
        if !(is_due || self.has_news) {
            self.chore.want(self.whole_due);
            return None;
        }
        let size = segments.nodes.len();
        let held = (self.fits.as_ref())
            .filter(|fits| !fits.is_outgrown(experiment, &history.timeline, now));
        let part = (held.filter(|_| !is_due).map(|fits| (segments.touched(), &fits.whole)))
            .filter(|(nodes, _)| nodes.len() <= size / 2);

        let share = part.as_ref().map_or(1.0, |(nodes, _)| nodes.len() as f64 / size as f64);
        let rest = Span::from(self.cost.mul_f64(share) * REST);
        let rested = self.ended + if held.is_some() { rest } else { rest.min(URGENT_REST) };
        if now < rested {
            self.chore.want(rested.min(now + URGENT_REST));
            return None;
        }
        let census = match part {
            Some((nodes, whole)) => Census::take_part(experiment, history, &nodes, whole),
            None => {
                segments.forget_touches();
                (self.whole_due, self.holds_until) = (None, until);
                Census::take(experiment, history, now)
            }
        };
        (self.has_news, self.overtaken) = (false, Some(Vec::new()));
        self.chore.want(self.whole_due);
        census
    }

    /// `began` is the time that [`Self::begin`] was given, and `cost` what has passed since.
    pub fn adopt(
        &mut self,
        pooled: Pooled,
        experiment: &Experiment,
        history: &History,
        cost: Duration,
        began: Timestamp,
    ) {
        match self.fits.as_mut().filter(|_| pooled.is_part()) {
            Some(fits) => fits.part = Some(Arc::new(pooled)),
            None => (self.fits, self.cost) = (Some(pooled.into()), cost),
        }
        self.ended = began + Span::from(cost);
        let mut overtaken = self.overtaken.take().unwrap_or_default();
        overtaken.sort_unstable();
        overtaken.dedup();
        self.freshen(experiment, history, &overtaken);
        if let Some(until) = self.holds_until {
            self.want_whole(until.max(self.at_leisure(began)));
        }
    }
}

#[cfg(test)]
mod tests;
