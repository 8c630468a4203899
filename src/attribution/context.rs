//! The experiment and the instant that a rule is applied to.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Exposure;
use crate::base::{Timestamp, Uid};
use crate::counts::PeriodClock;
use crate::experiment::Experiment;

/// Finds the other experiments that a unit is in.
pub type Experiments<'a> = &'a dyn Fn(Uid) -> Option<Arc<Experiment>>;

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
        Exposure {
            time: now,
            period,
            closes: now + experiment.settings.conversion_window,
            metrics: experiment.metrics.live_set(),
        }
    }
}
