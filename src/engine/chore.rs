//! Work that is repeated when its inputs change, no more often than its cost allows.

use crate::experiment::Timestamp;

#[derive(Debug, Default)]
pub struct Chore {
    wanted: Option<Timestamp>,
    rested: Timestamp,
    running: bool,
}

impl Chore {
    /// Asks for it to be done by `time`, if there is one.
    pub fn want(&mut self, time: impl Into<Option<Timestamp>>) {
        self.wanted = self.wanted.into_iter().chain(time.into()).min();
    }

    pub fn due(&self) -> Option<Timestamp> {
        self.wanted.filter(|_| !self.running).map(|wanted| wanted.max(self.rested))
    }

    /// Returns whether it is due, in which case the caller is to do it and call [`Self::finish`].
    pub fn start(&mut self, now: Timestamp) -> bool {
        let due = self.due().is_some_and(|due| due <= now);
        if due {
            (self.wanted, self.running) = (None, true);
        }
        due
    }

    pub fn finish(&mut self, rest_until: Timestamp) {
        (self.running, self.rested) = (false, rest_until);
    }
}
