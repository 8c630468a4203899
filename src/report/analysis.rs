//! Gathering what a report rests on, for a whole experiment or for one segment of it.

use std::cell::OnceCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::attribute_view::{AttributeView, Filter};
use super::attributes::{self, AttributesReport};
use super::metric_counts::MetricCounts;
use super::segment_view::SegmentView;
use super::traffic::Traffic;
use crate::base::{Attributes, Error, Result, Segment, Timestamp, VariantNo};
use crate::counts::profiles::Profile;
use crate::counts::{ExperimentCounts, Tally, Timeline};
use crate::experiment::Experiment;
use crate::model::{DataWindow, Measure, Models, PositionBias, Posterior, WindowedCounts};
use crate::stats::{Beta, Contest};

/// Whose report it is. The default is everyone's.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub segment: Segment,
    pub attributes: Attributes,
}

impl From<Segment> for Scope {
    fn from(segment: Segment) -> Self {
        Self { segment, attributes: Attributes::default() }
    }
}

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
    pub attributes: Option<AttributesReport>,
    /// Whether it is of only some of the visitors, so that nothing can be decided by it.
    pub is_part: bool,
    contest: OnceCell<Contest>,
}

impl<'a> Analysis<'a> {
    pub fn of(
        experiment: &'a Experiment,
        counts: &ExperimentCounts,
        models: &Models,
        Scope { segment, attributes }: &Scope,
        now: Timestamp,
    ) -> Result<Self> {
        experiment.require_supported()?;
        let analysis = match counts
            .segments
            .as_deref()
            .zip(models.segments.as_ref().map(|models| models.of(segment)))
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
        let view = counts.profiles.as_deref().zip(models.attributes.as_deref());
        let view = view.map(|(profiles, model)| AttributeView {
            experiment,
            whole: &counts.timeline,
            profiles,
            model,
        });
        if !attributes.is_empty() {
            let view = view.ok_or_else(|| {
                Error::NotFound(format!(
                    "experiment \"{}\" has had no visitor with an attribute",
                    experiment.id
                ))
            })?;
            return Ok(analysis?.sliced(view, view.filter(attributes, segment)?));
        }
        let analysis = analysis.map(|analysis| match view.filter(|_| segment.is_root()) {
            Some(view) => analysis.with_attributes(view),
            None => analysis,
        });
        let holdout = counts
            .holdout
            .as_ref()
            .filter(|_| segment.is_root())
            .map(|counts| counts.timeline.clone());
        let metrics =
            if segment.is_root() { MetricCounts::all(experiment, counts) } else { Vec::new() };
        Ok(Self { holdout, metrics, is_part: !segment.is_root(), ..analysis? })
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
            attributes: None,
            is_part: false,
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
            attributes: None,
            is_part: false,
        }
    }

    /// Where attributes matter, each group of visitors is judged by its own rates.
    fn with_attributes(mut self, view: AttributeView<'_>) -> Self {
        let (groups, experiment) = (attributes::groups(view, &self.scores), self.experiment);
        if !groups.is_empty() && self.traffic.is_none() {
            let (sets, direction) =
                (super::sets::members(view.whole), experiment.settings.goal.direction());
            let (live, mut own, mut by_variant) =
                (self.live_scores().len(), 0.0, vec![0.0; self.live_scores().len()]);
            for (slice, scores) in &groups {
                let earned = scores.beliefs[..live]
                    .iter()
                    .map(|belief| belief.mean() * slice.timeline.total().exposures as f64);
                own += earned.clone().nth(direction.best(earned.clone())).unwrap_or(0.0);
                by_variant.iter_mut().zip(earned).for_each(|(sum, earned)| *sum += earned);
            }
            self.gain_from_personalising = direction.sign()
                * (own / by_variant[direction.best(by_variant.iter().copied())] - 1.0);
            self.traffic = Some(
                groups
                    .iter()
                    .map(|(slice, own)| {
                        Traffic::new(experiment, &slice.timeline, &sets, own, &own.beliefs, 1.0)
                    })
                    .collect(),
            );
        }
        Self { attributes: Some(AttributesReport::of(view, &groups)), ..self }
    }

    /// Of the visitors that `filter` picks.
    fn sliced(self, view: AttributeView<'_>, filter: Filter) -> Self {
        let picks = |profile: &Profile| {
            filter
                .iter()
                .all(|&(column, value)| profile[column] == value)
                .then(|| filter[..].into())
        };
        let Some(slice) = view.slices(picks).pop() else {
            return Self {
                is_part: true,
                ..Self::plain(self.experiment, view.whole.emptied(), self.now)
            };
        };
        let (scores, closed) = (
            view.shift(&slice, &self.scores),
            view.shift_beliefs(&slice, self.experiment.variants.live(), self.closed_scores()),
        );
        let traffic = vec![Traffic::new(
            self.experiment,
            &slice.timeline,
            &super::sets::members(view.whole),
            &scores,
            &scores.beliefs,
            1.0,
        )];
        // The attributes are fitted to what the goal ranks by, so under a value goal the slice's own counts give its rates.
        let own = Self::plain(self.experiment, slice.timeline, self.now);
        let rates = if matches!(scores.measure, Measure::Conversions) {
            scores.clone()
        } else {
            own.rates.clone()
        };
        Self { rates, scores, closed: closed.into(), traffic: Some(traffic), is_part: true, ..own }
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
        // A variant without recent visitors says nothing of what is still to come.
        let window = self.experiment.settings.conversion_window;
        let open = self.timeline.periods.iter().filter(|period| period.closes(window) > self.now);
        let recent: FxHashSet<VariantNo> =
            open.flat_map(|period| &period.tallies).map(|entry| entry.0).collect();
        let rates: FxHashMap<VariantNo, f64> = numbers
            .zip(self.rates.beliefs.iter().map(|r| r.mean()))
            .filter(|(number, _)| recent.contains(number))
            .collect();
        let bias = PositionBias::of(&self.timeline);
        let observe = |window: DataWindow| {
            let (mut seen, mut predicted) = (0.0, 0.0);
            for period in &self.timeline.periods {
                let weight = window.weight(period, self.experiment);
                for &(variant, Tally { exposures, conversions, .. }) in &period.tallies {
                    let Some(rate) = rates.get(&variant) else { continue };
                    let offset = bias.offset(period, variant, exposures);
                    seen += weight * conversions as f64;
                    predicted += weight * exposures as f64 * offset * rate;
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
