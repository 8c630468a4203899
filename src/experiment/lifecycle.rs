//! An experiment's life: scheduled, running, paused, and concluded or ended.

use serde::{Deserialize, Serialize};

use super::{Error, Experiment, Mode, Result, Span, Timestamp, Variant, VariantNo, Verdict};

/// What has been done to an experiment. With its schedule and the time, this gives its [`State`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Active,
    Paused { since: Timestamp },
    Concluded { winner: VariantNo },
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Scheduled,
    Running,
    Paused,
    /// Serves its winner.
    Concluded,
    /// Reached its `end_time` without a winner, and serves the control.
    Ended,
}

impl State {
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

/// A moment at which an experiment's verdict may finish it.
#[derive(Clone, Copy, Debug)]
pub struct Review {
    pub as_of: Timestamp,
    /// Whether the experiment ends here even without a winner.
    pub last: bool,
}

impl Experiment {
    pub fn state(&self, now: Timestamp) -> State {
        match self.status {
            Status::Concluded { .. } => State::Concluded,
            Status::Ended => State::Ended,
            _ if self.settings.end_time.is_some_and(|end| end <= now) => State::Ended,
            Status::Paused { .. } => State::Paused,
            _ if self.settings.start_time.is_some_and(|start| now < start) => State::Scheduled,
            Status::Active => State::Running,
        }
    }

    pub fn winner(&self) -> Option<&Variant> {
        let Status::Concluded { winner } = self.status else { return None };
        self.variants.position(winner).map(|position| &self.variants[position])
    }

    pub fn pause(&mut self, now: Timestamp) -> Result<()> {
        self.expect_state("paused", now, |state| {
            matches!(state, State::Running | State::Scheduled)
        })?;
        self.status = Status::Paused { since: now };
        Ok(())
    }

    pub fn resume(&mut self, now: Timestamp) -> Result<()> {
        self.expect_state("resumed", now, |state| state == State::Paused)?;
        if let Status::Paused { since } = self.status {
            self.paused_for.0 += (now - since.max(self.began())).max(Span(0)).0;
        }
        self.status = Status::Active;
        Ok(())
    }

    pub fn conclude(&mut self, variant_id: &str, now: Timestamp) -> Result<()> {
        let variant = &self.variants[self.find(variant_id)?];
        self.expect_state("concluded again", now, |state| state != State::Concluded)?;
        if !variant.is_live() {
            let message =
                format!("variant \"{variant_id}\" is retired, so it cannot be the winner");
            return Err(Error::Precondition(message));
        }
        self.status = Status::Concluded { winner: variant.number };
        Ok(())
    }

    fn expect_state(&self, action: &str, now: Timestamp, fits: fn(State) -> bool) -> Result<()> {
        let (id, state) = (&self.id, self.state(now));
        let message =
            || format!("experiment \"{id}\" is {}, so it cannot be {action}", state.name());
        if fits(state) { Ok(()) } else { Err(Error::Precondition(message())) }
    }

    fn began(&self) -> Timestamp {
        self.created.max(self.settings.start_time.unwrap_or_default())
    }

    /// From when it concludes by itself, if it does. Pauses do not count towards `min_duration`.
    fn ripe_at(&self) -> Option<Timestamp> {
        let automatic = self.settings.mode == Mode::AbTest && !self.settings.manual_conclusion;
        (automatic && self.status == Status::Active)
            .then(|| self.began() + self.paused_for + self.settings.min_duration)
    }

    /// The `end_time`, while it is still to be acted on.
    fn due_at(&self) -> Option<Timestamp> {
        let open = matches!(self.status, Status::Active | Status::Paused { .. });
        self.settings.end_time.filter(|_| open)
    }

    /// Whether the verdict is to be consulted now.
    pub fn review(&self, now: Timestamp) -> Option<Review> {
        match self.due_at() {
            // Judged as of then, so that the result does not depend on when the server was up.
            Some(end) if end <= now => Some(Review { as_of: end, last: true }),
            _ => self
                .ripe_at()
                .filter(|&ripe| ripe <= now)
                .map(|_| Review { as_of: now, last: false }),
        }
    }

    /// When to review again if no count changes, given when conversion windows next close.
    pub fn next_review(
        &self,
        next_closing: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let automatic =
            self.ripe_at().and_then(|ripe| if ripe > now { Some(ripe) } else { next_closing });
        automatic.into_iter().chain(self.due_at()).min()
    }

    /// Concludes if the verdict says stop, and otherwise ends if this review is the last.
    pub fn act_on(&mut self, review: Review, verdict: &Verdict) {
        match verdict.winner().and_then(|id| self.variants.position_of(id.as_str())) {
            Some(position) => {
                self.status = Status::Concluded { winner: self.variants[position].number }
            }
            None if review.last => self.status = Status::Ended,
            None => {}
        }
    }
}
