//! Copying an experiment's counts into the form that its trees are fitted to.

use std::sync::Arc;

use super::metric_fit::{MetricFit, MetricInput};
use super::segment_model::FitContext;
use super::tree_layout::TreeLayout;
use super::{DataWindow, Measure, SegmentModel, WindowedCounts};
use crate::base::Timestamp;
use crate::counts::{ExperimentCounts, Period};
use crate::experiment::{Experiment, Variant};

/// A copy of an experiment's counts, which can be fitted while counting goes on.
pub struct FitInput {
    layout: TreeLayout,
    context: FitContext,
    rates: MetricInput,
    values: Option<MetricInput>,
    closed: Option<MetricInput>,
}

impl FitInput {
    /// `None` if the experiment has no segments.
    pub fn take(
        experiment: &Experiment,
        counts: &ExperimentCounts,
        now: Timestamp,
    ) -> Option<Self> {
        Self::of(experiment, counts, None, now)
    }

    /// Copies only the [touched](crate::counts::SegmentTree::touched) `nodes`. The root stays as
    /// `whole` has it.
    pub fn take_part(
        experiment: &Experiment,
        counts: &ExperimentCounts,
        nodes: &[usize],
        whole: &SegmentModel,
        now: Timestamp,
    ) -> Option<Self> {
        Self::of(experiment, counts, Some((nodes, whole)), now)
    }

    fn of(
        experiment: &Experiment,
        counts: &ExperimentCounts,
        part: Option<(&[usize], &SegmentModel)>,
        now: Timestamp,
    ) -> Option<Self> {
        let (timeline, segments) = (&counts.timeline, counts.segments.as_deref()?);
        let whole = part.map(|(_, whole)| whole);
        let time = whole.map_or(now, |whole| whole.context.time);
        let present = WindowedCounts::of(experiment, timeline, DataWindow::Present(time), now);
        let variants: Vec<&Variant> =
            present.positions.iter().map(|&k| &experiment.variants[k]).collect();
        let mut layout = TreeLayout::of(timeline, &variants);
        let nodes = match part {
            None => layout.number(segments, 0..segments.nodes.len()),
            Some((nodes, _)) => layout.number(segments, nodes.iter().copied()),
        };
        let input = |counts: WindowedCounts,
                     measure: Measure,
                     in_whole: fn(&SegmentModel) -> &MetricFit| {
            let measure = whole.map_or(measure, |whole| in_whole(whole).measure);
            let mut data = layout.data(&nodes, &counts, measure);
            if let Some(whole) = whole {
                let fitted = |(period, weight): (&Period, &f64)| {
                    let then = whole.layout.periods.get(&period.number)?;
                    Some((then.index, weight * period.total().exposures as f64))
                };
                in_whole(whole).tree.fix_root_of(
                    &mut data,
                    timeline.periods.iter().zip(&counts.weights).map(fitted),
                );
            }
            MetricInput {
                data,
                counts,
                measure,
                overall: whole.map(|whole| in_whole(whole).overall.clone()),
            }
        };
        let (settings, goal) = (&experiment.settings, present.goal);
        let differs = timeline.next_closing(settings.conversion_window, time).is_some()
            || settings.half_life.is_some();
        let closed = differs
            .then(|| WindowedCounts::of(experiment, timeline, DataWindow::Closed(time), now));
        Some(Self {
            closed: closed.map(|closed| {
                let goal = closed.goal;
                input(closed, goal, |whole| &whole.closed)
            }),
            values: settings
                .goal
                .max_value
                .map(|_| input(present.clone(), goal, |whole| &whole.scores)),
            rates: input(present, Measure::Conversions, |whole| &whole.rates),
            layout,
            context: FitContext { time, version: experiment.version(), is_part: whole.is_some() },
        })
    }

    pub fn fit(self) -> SegmentModel {
        let fit = |input| Arc::new(MetricFit::of(input));
        let rates = fit(self.rates);
        let scores = self.values.map_or_else(|| rates.clone(), fit);
        let closed = self.closed.map_or_else(|| scores.clone(), fit);
        SegmentModel::new(self.layout, self.context, [rates, scores, closed])
    }
}
