//! Work that is repeated when its inputs change, no more often than its cost allows.

use crate::base::Timestamp;

#[derive(Debug, Default)]
pub struct DebouncedJob {
    requested: Option<Timestamp>,
    not_before: Timestamp,
    running: bool,
}

impl DebouncedJob {
    /// Asks for a run at `time`, unless an earlier one has been asked for. `None` asks for nothing.
    pub fn request(&mut self, time: impl Into<Option<Timestamp>>) {
        self.requested = self.requested.into_iter().chain(time.into()).min();
    }

    pub fn due(&self) -> Option<Timestamp> {
        self.requested.filter(|_| !self.running).map(|requested| requested.max(self.not_before))
    }

    /// Returns whether it is due, in which case the caller is to do it and call [`Self::finish`].
    pub fn start(&mut self, now: Timestamp) -> bool {
        let due = self.due().is_some_and(|due| due <= now);
        if due {
            (self.requested, self.running) = (None, true);
        }
        due
    }

    /// Makes any run that has been asked for due now.
    pub fn restart(&mut self, now: Timestamp) {
        (self.requested, self.not_before) = (self.requested.map(|_| now), now);
    }

    /// The next run will start no earlier than `not_before`.
    pub fn finish(&mut self, not_before: Timestamp) {
        (self.running, self.not_before) = (false, not_before);
    }
}
