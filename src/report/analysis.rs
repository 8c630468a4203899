//! Gathering what a report rests on, for a whole experiment or for one segment of it.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::metric_counts::MetricCounts;
use super::segment_view::SegmentView;
use super::traffic::Traffic;
use crate::base::{Error, Result, Segment, Timestamp, VariantNo};
use crate::counts::{ExperimentCounts, Timeline};
use crate::experiment::Experiment;
use crate::model::{CurrentModels, DataWindow, Measure, Posterior, WindowedCounts};
use crate::stats::{Beta, Contest};

/// Everything that a report is derived from. It holds no reference to the counts.
pub struct Analysis<'a> {
    pub experiment: &'a Experiment,
    pub(super) now: Timestamp,
    pub timeline: Timeline,
    /// Of the conversion rates, and of what the goal ranks variants by.
    pub(super) rates: Posterior,
    pub(super) scores: Posterior,
    /// The live variants' scores from visitors whose window has closed.
    closed: OnceCell<Vec<Beta>>,
    /// The relative gain from showing each segment its own leader.
    pub(super) gain_from_personalising: f64,
    /// The traffic of a sample of its segments. `None` if the experiment has no segments.
    pub(super) traffic: Option<Vec<Traffic>>,
    /// The timeline of its holdout. Only a whole experiment has one.
    pub(super) holdout: Option<Timeline>,
    /// The same holds for metrics.
    pub(super) metrics: Vec<MetricCounts>,
    contest: OnceCell<Contest>,
}

impl<'a> Analysis<'a> {
    pub fn of(
        experiment: &'a Experiment,
        counts: &ExperimentCounts,
        models: Option<&CurrentModels>,
        segment: &Segment,
        now: Timestamp,
    ) -> Result<Self> {
        experiment.require_supported()?;
        let analysis = match counts.segments.as_deref().zip(models.map(|models| models.of(segment)))
        {
            Some((segments, model)) => {
                let view =
                    SegmentView { experiment, whole: &counts.timeline, segments, model, segment };
                Ok(Self::segmented(experiment, &view, now))
            }
            None if segment.is_root() => Ok(Self::plain(experiment, counts.timeline.clone(), now)),
            None => Err(Error::NotFound(format!(
                "experiment \"{}\" has had no visitor with a segment",
                experiment.id
            ))),
        };
        let holdout = counts
            .holdout
            .as_ref()
            .filter(|_| segment.is_root())
            .map(|counts| counts.timeline.clone());
        let metrics =
            if segment.is_root() { MetricCounts::all(experiment, counts) } else { Vec::new() };
        Ok(Self { holdout, metrics, ..analysis? })
    }

    pub fn plain(experiment: &'a Experiment, timeline: Timeline, now: Timestamp) -> Self {
        let counts = WindowedCounts::of(experiment, &timeline, DataWindow::Present(now), now);
        let scores = Posterior::of_goal(&counts);
        let rates = match counts.goal {
            Measure::Conversions => scores.clone(),
            Measure::Value { .. } => Posterior::fit(&counts, Measure::Conversions, None),
        };
        let (closed, contest, gain_from_personalising, traffic) = Default::default();
        Self {
            experiment,
            now,
            timeline,
            rates,
            scores,
            closed,
            gain_from_personalising,
            traffic,
            contest,
            holdout: None,
            metrics: Vec::new(),
        }
    }

    fn segmented(experiment: &'a Experiment, view: &SegmentView<'_>, now: Timestamp) -> Self {
        let (model, timeline) = (view.model, view.timeline());
        let present = DataWindow::Present(model.context.time);
        let scores = view.posterior(&model.scores, present, &timeline);
        let mut closed = view
            .posterior(&model.closed, DataWindow::Closed(model.context.time), &timeline)
            .beliefs;
        closed.truncate(experiment.variants.live().len());
        Self {
            experiment,
            now,
            traffic: Some(view.traffic(&timeline, &scores)),
            rates: match scores.measure {
                Measure::Conversions => scores.clone(),
                Measure::Value { .. } => view.posterior(&model.rates, present, &timeline),
            },
            timeline,
            scores,
            closed: closed.into(),
            gain_from_personalising: view.gain_from_personalising(),
            contest: OnceCell::new(),
            holdout: None,
            metrics: Vec::new(),
        }
    }

    pub fn is_segmented(&self) -> bool {
        self.traffic.is_some()
    }

    /// Whether anything is known of the variants: from visitors, or from a prior for each.
    pub fn has_data(&self) -> bool {
        let variants = &self.experiment.variants;
        self.timeline.tallies().any(|(_, tally)| tally.exposures > 0)
            || variants.live().iter().all(|&position| variants[position].prior.is_some())
    }

    pub(super) fn live_scores(&self) -> &[Beta] {
        &self.scores.beliefs[..self.experiment.variants.live().len()]
    }

    pub(super) fn closed_scores(&self) -> &[Beta] {
        let Self { experiment, timeline, now, .. } = self;
        let fit = || WindowedCounts::of(experiment, timeline, DataWindow::Closed(*now), *now);
        &self.closed.get_or_init(|| Posterior::of_goal(&fit()).beliefs)
            [..experiment.variants.live().len()]
    }

    /// The counts of every variant, with every period at full weight.
    pub(super) fn hindsight(&self) -> WindowedCounts {
        WindowedCounts::of(self.experiment, &self.timeline, DataWindow::Hindsight, self.now)
    }

    /// How the live variants compare now.
    pub fn contest(&self) -> &Contest {
        let direction = self.experiment.settings.goal.direction();
        self.contest.get_or_init(|| Contest::of(self.live_scores(), direction))
    }

    /// The factor that turns a score into conversions or value.
    pub(super) fn goal_scale(&self) -> f64 {
        self.experiment.settings.goal.max_value.unwrap_or(1.0)
    }

    /// Recent visitors may still convert, so the rates of all visitors are too low. This is the
    /// factor that raises them to those of the visitors whose window has closed. It is 1 unless a
    /// likelihood-ratio test finds the gap clear, so noise does not inflate rates.
    pub(super) fn delay_correction(&self) -> f64 {
        const CLEAR_DEVIANCE: f64 = 4.0;
        let numbers = self.rates.positions.iter().map(|&k| self.experiment.variants[k].number);
        let rates: FxHashMap<VariantNo, f64> =
            numbers.zip(self.rates.beliefs.iter().map(|r| r.mean())).collect();
        let observe = |window: DataWindow| {
            let (mut seen, mut predicted) = (0.0, 0.0);
            for period in &self.timeline.periods {
                let weight = window.weight(period, self.experiment);
                for (rate, tally) in
                    period.tallies.iter().filter_map(|(k, tally)| Some((rates.get(k)?, tally)))
                {
                    seen += weight * tally.conversions as f64;
                    predicted += weight * tally.exposures as f64 * rate;
                }
            }
            (seen, predicted)
        };
        let ((closed, closed_predicted), (all, all_predicted)) =
            (observe(DataWindow::Closed(self.now)), observe(DataWindow::Present(self.now)));
        let expected = all * closed_predicted / all_predicted;
        let term =
            |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
        let deviance = 2.0 * (term(closed, expected) + term(all - closed, all - expected));
        if closed >= 10.0 && closed > expected && deviance > CLEAR_DEVIANCE {
            1.0 + (closed / expected - 1.0) * (1.0 - CLEAR_DEVIANCE / deviance)
        } else {
            1.0
        }
    }
}
