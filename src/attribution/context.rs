//! The experiment and the instant that a rule is applied to.

use parking_lot::Mutex;

use super::Exposure;
use crate::base::Timestamp;
use crate::counts::PeriodClock;
use crate::experiment::Experiment;

#[derive(Clone, Copy)]
pub struct AssignmentContext<'a> {
    pub experiment: &'a Experiment,
    pub periods: &'a Mutex<PeriodClock>,
    pub now: Timestamp,
}

impl AssignmentContext<'_> {
    /// An exposure that takes place now.
    pub fn new_exposure(self) -> Exposure {
        let Self { experiment, periods, now } = self;
        let period = periods.lock().expose(experiment, now);
        Exposure { time: now, period, closes: now + experiment.settings.conversion_window }
    }
}
