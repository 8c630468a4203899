//! When an experiment's attributes are fitted.

use std::sync::Arc;
use std::time::Duration;

use super::debounced_job::DebouncedJob;
use crate::base::{Span, Timestamp};
use crate::counts::ExperimentCounts;
use crate::experiment::Experiment;
use crate::model::{AttributeInput, AttributeModel};

/// How long new counts wait for more.
const DEBOUNCE: Span = Span::seconds(1);
/// The pause after a fit is this many times its duration.
const PAUSE_FACTOR: u32 = 50;

#[derive(Debug, Default)]
pub struct AttributeSchedule {
    pub job: DebouncedJob,
    pub model: Option<Arc<AttributeModel>>,
    /// How long the last fit took.
    pub cost: Duration,
    has_changed: bool,
}

impl AttributeSchedule {
    pub fn changed(&mut self, counts: &ExperimentCounts, now: Timestamp) {
        self.has_changed = counts.profiles.is_some();
        self.job.request(self.has_changed.then_some(now + DEBOUNCE));
    }

    /// What to fit, if anything has changed. The result goes to [`Self::finish`].
    pub fn begin(
        &mut self,
        experiment: &Experiment,
        counts: &ExperimentCounts,
        now: Timestamp,
    ) -> Option<AttributeInput> {
        std::mem::take(&mut self.has_changed)
            .then(|| AttributeInput::take(experiment, counts, now))?
    }

    pub fn finish(&mut self, model: AttributeModel, counts: &mut ExperimentCounts, cost: Duration) {
        if counts.profiles.is_some() {
            model.set_offsets(&mut counts.timeline);
            (self.model, self.cost) = (Some(Arc::new(model)), cost);
        }
    }

    /// Ends a run of its job.
    pub fn rest(&mut self, now: Timestamp) {
        self.job.finish(now + Span::from(self.cost * PAUSE_FACTOR));
    }
}
