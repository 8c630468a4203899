//! An experiment's life: scheduled, running, paused, and concluded or ended.

use super::{Mode, Settings};
use crate::base::{Span, Timestamp, VariantNo};

/// What has been done to an experiment. With its schedule and the time, this gives its [`LifecycleState`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Active,
    Paused {
        since: Timestamp,
    },
    /// While it is paused, everyone gets the control.
    Concluded {
        winner: VariantNo,
        is_paused: bool,
    },
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifecycleState {
    Scheduled,
    Running,
    Paused,
    /// Serves its winner.
    Concluded,
    /// Reached its `end_time` without a winner, and serves the control. It may still get one when
    /// its last conversion window closes.
    Ended,
}

impl LifecycleState {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Concluded | Self::Ended)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Concluded => "concluded",
            Self::Ended => "ended",
        }
    }
}

/// A moment at which an experiment's verdict may stop a variant, or finish it.
#[derive(Clone, Copy, Debug)]
pub struct Review {
    pub as_of: Timestamp,
    /// Whether the experiment ends here even without a winner.
    pub last: bool,
    /// Otherwise only its guardrails act.
    pub may_conclude: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifecycle {
    pub created: Timestamp,
    pub status: Status,
    /// The time spent in pauses that have ended.
    pub paused_for: Span,
    /// When it concluded or ended. It is unknown for those that did so in format 1.
    pub finished: Option<Timestamp>,
    /// Since it was reopened, its verdict does not say stop until then.
    pub reopened_until: Option<Timestamp>,
}

impl Lifecycle {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            created: now,
            status: Status::Active,
            paused_for: Span(0),
            finished: None,
            reopened_until: None,
        }
    }

    pub(super) fn state(&self, settings: &Settings, now: Timestamp) -> LifecycleState {
        match self.status {
            Status::Concluded { is_paused: true, .. } => LifecycleState::Paused,
            Status::Concluded { .. } => LifecycleState::Concluded,
            Status::Ended => LifecycleState::Ended,
            _ if settings.end_time.is_some_and(|end| end <= now) => LifecycleState::Ended,
            Status::Paused { .. } => LifecycleState::Paused,
            _ if settings.start_time.is_some_and(|start| now < start) => LifecycleState::Scheduled,
            Status::Active => LifecycleState::Running,
        }
    }

    pub(super) fn pause(&mut self, now: Timestamp) {
        self.status = match self.status {
            Status::Concluded { winner, .. } => Status::Concluded { winner, is_paused: true },
            _ => Status::Paused { since: now },
        };
    }

    pub(super) fn resume(&mut self, settings: &Settings, now: Timestamp) {
        self.end_pause(settings, now);
        self.status = match self.status {
            Status::Concluded { winner, .. } => Status::Concluded { winner, is_paused: false },
            _ => Status::Active,
        };
    }

    fn end_pause(&mut self, settings: &Settings, now: Timestamp) {
        if let Status::Paused { since } = self.status {
            self.paused_for.0 += (now - since.max(self.began(settings))).max(Span(0)).0;
        }
    }

    /// Concludes on `winner`, or without one ends.
    pub(super) fn finish(
        &mut self,
        winner: Option<VariantNo>,
        settings: &Settings,
        now: Timestamp,
    ) {
        let finished = self.finished_at(settings, now).unwrap_or(now);
        self.end_pause(settings, finished);
        self.finished = Some(finished);
        self.status =
            winner.map_or(Status::Ended, |winner| Status::Concluded { winner, is_paused: false });
    }

    /// When it stopped enrolling visitors for good, if it has and that is known.
    pub fn finished_at(&self, settings: &Settings, now: Timestamp) -> Option<Timestamp> {
        self.finished.or(settings.end_time.filter(|&end| end <= now))
    }

    /// The time that it was finished for counts as a pause.
    pub(super) fn reopen(&mut self, settings: &Settings, now: Timestamp) {
        let finished = self.finished_at(settings, now).unwrap_or(now);
        self.end_pause(settings, finished);
        self.paused_for.0 += (now - finished.max(self.began(settings))).max(Span(0)).0;
        let until =
            (now + settings.min_duration + settings.conversion_window).max(now + Span::days(1));
        (self.status, self.finished, self.reopened_until) = (Status::Active, None, Some(until));
    }

    fn began(&self, settings: &Settings) -> Timestamp {
        self.created.max(settings.start_time.unwrap_or_default())
    }

    /// The earliest time at which it may conclude by itself, if it does so at all. Pauses do not
    /// count towards `min_duration`.
    fn earliest_conclusion(&self, settings: &Settings) -> Option<Timestamp> {
        let automatic = settings.mode == Mode::AbTest && !settings.manual_conclusion;
        (automatic && self.status == Status::Active)
            .then(|| self.began(settings) + self.paused_for + settings.min_duration)
            .map(|earliest| earliest.max(self.reopened_until.unwrap_or_default()))
    }

    /// When it finishes at the latest: once enrolment has ended and the last visitor's window has
    /// closed. A paused experiment gets no winner, so it has nothing to wait for.
    fn last_review(
        &self,
        settings: &Settings,
        last_closing: Option<Timestamp>,
    ) -> Option<Timestamp> {
        match self.status {
            Status::Active => {
                settings.end_time.map(|end| last_closing.map_or(end, |last| last.max(end)))
            }
            Status::Paused { .. } => settings.end_time,
            Status::Concluded { .. } | Status::Ended => None,
        }
    }

    pub(super) fn review(
        &self,
        settings: &Settings,
        last_closing: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Review> {
        match self.last_review(settings, last_closing) {
            // Judged as of then, so that the result does not depend on when the server was up.
            Some(as_of) if as_of <= now => Some(Review { as_of, last: true, may_conclude: true }),
            _ => {
                let may_conclude =
                    self.earliest_conclusion(settings).is_some_and(|earliest| earliest <= now);
                let is_guarded = settings.has_guardrails()
                    && self.state(settings, now) == LifecycleState::Running;
                (may_conclude || is_guarded).then_some(Review {
                    as_of: now,
                    last: false,
                    may_conclude,
                })
            }
        }
    }

    pub(super) fn next_review(
        &self,
        settings: &Settings,
        next_change: Option<Timestamp>,
        last_closing: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let automatic = (self.earliest_conclusion(settings))
            .and_then(|earliest| if earliest > now { Some(earliest) } else { next_change });
        automatic.into_iter().chain(self.last_review(settings, last_closing)).min()
    }
}
