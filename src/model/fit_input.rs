//! Copying an experiment's counts into the form that its trees are fitted to.

use std::sync::Arc;

use super::metric_fit::{Measure, MetricFit};
use super::segment_model::FitContext;
use super::tree_layout::TreeLayout;
use super::{DataWindow, Posterior, SegmentModel};
use crate::base::Timestamp;
use crate::counts::{ExperimentCounts, Period};
use crate::experiment::{Experiment, Variant};
use crate::stats::pooling::{self, TreeData};

/// A copy of an experiment's counts, which can be fitted while counting goes on.
pub struct FitInput {
    layout: TreeLayout,
    context: FitContext,
    rates: MetricFit<TreeData>,
    values: Option<MetricFit<TreeData>>,
    closed: Option<MetricFit<TreeData>>,
}

/// Which segments are copied.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Whole(Timestamp),
    /// The root and these whole branches. The others have had no counts since this fit.
    Part(&'a [usize], &'a SegmentModel),
}

impl FitInput {
    /// `None` if the experiment has no segments.
    pub fn take(
        experiment: &Experiment,
        counts: &ExperimentCounts,
        now: Timestamp,
    ) -> Option<Self> {
        Self::of(experiment, counts, Scope::Whole(now))
    }

    /// Copies only the [touched](crate::counts::SegmentTree::touched) `nodes`. The root stays as
    /// `whole` has it.
    pub fn take_part(
        experiment: &Experiment,
        counts: &ExperimentCounts,
        nodes: &[usize],
        whole: &SegmentModel,
    ) -> Option<Self> {
        Self::of(experiment, counts, Scope::Part(nodes, whole))
    }

    fn of(experiment: &Experiment, counts: &ExperimentCounts, scope: Scope<'_>) -> Option<Self> {
        let (timeline, segments) = (&counts.timeline, counts.segments.as_deref()?);
        let (time, order_prior) = match scope {
            Scope::Whole(now) => {
                (now, Posterior::fit(experiment, timeline, DataWindow::Present(now)).order_prior)
            }
            Scope::Part(_, whole) => (whole.context.time, whole.context.order_prior),
        };
        let positions = DataWindow::Present(time).variants(experiment);
        let variants: Vec<&Variant> = positions.iter().map(|&k| &experiment.variants[k]).collect();
        let (revision, is_part) = (experiment.revision, matches!(scope, Scope::Part(..)));
        let mut layout = TreeLayout::of(timeline, &variants);
        let nodes = match scope {
            Scope::Whole(_) => layout.number(segments, 0..segments.nodes.len()),
            Scope::Part(nodes, _) => layout.number(segments, nodes.iter().copied()),
        };
        let fit = |window: DataWindow,
                   measure: Measure,
                   in_whole: fn(&SegmentModel) -> &MetricFit| {
            let weights: Vec<f64> =
                timeline.periods.iter().map(|period| window.weight(period, experiment)).collect();
            let mut data = layout.data(&nodes, &variants, &weights, measure, order_prior);
            if let Scope::Part(_, whole) = scope {
                let fitted = |period: &Period, weight: f64| {
                    let then = whole.layout.periods.get(&period.number)?;
                    Some((then.index, weight * period.total().exposures as f64))
                };
                let periods = timeline.periods.iter().zip(weights).map(|(p, w)| fitted(p, w));
                data.fix_root(&in_whole(whole).tree, periods);
            }
            MetricFit { tree: data, measure, window }
        };
        let value =
            (order_prior.zip(experiment.settings.goal.max_value)).map(|(order_prior, max)| {
                Measure::Value { unit: order_prior.mean + order_prior.poisson_scale(), max }
            });
        let is_open = |period: &Period| period.closes(experiment.settings.conversion_window) > time;
        let (present, goal) = (DataWindow::Present(time), value.unwrap_or(Measure::Conversions));
        Some(Self {
            rates: fit(present, Measure::Conversions, |whole| &whole.rates),
            values: value.map(|value| fit(present, value, |whole| &whole.scores)),
            closed: (timeline.periods.iter().any(is_open))
                .then(|| fit(DataWindow::Closed(time), goal, |whole| &whole.closed)),
            layout,
            context: FitContext { order_prior, time, revision, is_part },
        })
    }

    pub fn fit(self) -> SegmentModel {
        let fit = |MetricFit { tree, measure, window }: MetricFit<TreeData>| MetricFit {
            tree: Arc::new(pooling::fit(&tree)),
            measure,
            window,
        };
        let rates = fit(self.rates);
        let scores = self.values.map_or_else(|| rates.clone(), fit);
        let all_closed =
            || MetricFit { window: DataWindow::Closed(self.context.time), ..scores.clone() };
        let closed = self.closed.map_or_else(all_closed, fit);
        SegmentModel::new(self.layout, self.context, [rates, scores, closed])
    }
}
