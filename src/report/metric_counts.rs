//! One metric's counts, in the form that the model takes.

use crate::counts::{ExperimentCounts, Timeline};
use crate::experiment::{Experiment, Metric};

pub(super) struct MetricCounts {
    pub metric: Metric,
    /// The experiment as it would be with this metric as its goal.
    pub experiment: Experiment,
    pub timeline: Timeline,
}

impl MetricCounts {
    /// One for each live metric.
    pub fn all(experiment: &Experiment, counts: &ExperimentCounts) -> Vec<Self> {
        let copy = |(number, metric): (_, &Metric)| Self {
            metric: metric.clone(),
            experiment: experiment.with_goal(metric.as_goal()),
            timeline: counts.of(number).map(|counts| counts.timeline.clone()).unwrap_or_default(),
        };
        experiment.metrics.live().map(copy).collect()
    }
}
