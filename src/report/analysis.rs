//! Gathering what a report rests on, for a whole experiment or for one segment of it.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::traffic::Traffic;
use crate::base::{Error, Result, Segment, Timestamp, VariantNo};
use crate::counts::{ExperimentCounts, SegmentTree, Timeline};
use crate::experiment::Experiment;
use crate::model::{CurrentModels, DataWindow, MetricFit, Posterior, SegmentModel};
use crate::stats::pooling::{LeafSample, RateMoments};
use crate::stats::{Beta, Contest};

/// A group's figures are estimated from about this many of its segments.
const SAMPLE_SIZE: usize = 1_000;

/// Everything that a report is derived from. It holds no reference to the counts.
pub struct Analysis<'a> {
    pub experiment: &'a Experiment,
    pub(super) now: Timestamp,
    pub timeline: Timeline,
    pub(super) present: Posterior,
    /// The live variants' scores from visitors whose window has closed.
    pub(super) closed: Vec<Beta>,
    /// The mean of the closed scores if each segment showed its own leader.
    pub(super) personalised: Option<f64>,
    /// The traffic of a sample of its segments. `None` if the experiment has no segments.
    pub(super) traffic: Option<Vec<Traffic>>,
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
        match counts.segments.as_deref().zip(models.map(|models| models.of(segment))) {
            Some((segments, model)) => {
                Ok(Self::segmented(experiment, &counts.timeline, segments, model, segment, now))
            }
            None if segment.is_root() => Ok(Self::plain(experiment, counts.timeline.clone(), now)),
            None => Err(Error::NotFound(format!(
                "experiment \"{}\" has had no visitor with a segment",
                experiment.id
            ))),
        }
    }

    pub fn plain(experiment: &'a Experiment, timeline: Timeline, now: Timestamp) -> Self {
        let present = Posterior::fit(experiment, &timeline, DataWindow::Present(now));
        let mut closed = Posterior::fit(experiment, &timeline, DataWindow::Closed(now)).scores;
        closed.truncate(experiment.variants.live().len());
        Self {
            experiment,
            now,
            timeline,
            present,
            closed,
            personalised: None,
            traffic: None,
            contest: OnceCell::new(),
        }
    }

    fn segmented(
        experiment: &'a Experiment,
        whole: &Timeline,
        segments: &SegmentTree,
        model: &SegmentModel,
        segment: &Segment,
        now: Timestamp,
    ) -> Self {
        let node = segments.find(segment);
        let group = model.group(segment.as_bytes());
        let timeline = match node {
            Some(0) => whole.clone(),
            Some(node) => segments.timeline(&segments.subtree(node), whole),
            None => whole.emptied(),
        };
        let positions = DataWindow::Present(now).variants(experiment);
        let variants = || positions.iter().map(|&position| &experiment.variants[position]);
        let estimates = |fit: &MetricFit| -> Vec<RateMoments> {
            let tree = &fit.tree;
            let sample = group.map(|group| LeafSample::new(tree, group, SAMPLE_SIZE));
            let posterior = match (group, node) {
                (Some(group), _) => tree.posterior(group),
                (None, Some(node)) => {
                    let scales = model.scales(fit, experiment, whole);
                    model.own_posterior(fit, &segments.nodes[node], &scales)
                }
                (None, None) => tree.unseen_child(model.above(tree, segment)),
            };
            let of = |column| {
                let standardised = sample.as_ref().and_then(|sample| sample.standardised(column));
                standardised.unwrap_or_else(|| tree.estimate(&posterior, column))
            };
            variants().map(|variant| model.estimate(fit, variant, of)).collect()
        };
        let beliefs = |fit: &MetricFit, estimates: &[RateMoments]| -> Vec<Beta> {
            estimates.iter().map(|&estimate| fit.belief(estimate)).collect()
        };

        let rates = estimates(&model.rates);
        let present = Posterior {
            scores: beliefs(&model.scores, &estimates(&model.scores)),
            shared_variances: rates.iter().map(|estimate| estimate.shared_variance).collect(),
            rates: beliefs(&model.rates, &rates),
            time_effects: model.time_effects(&model.scores, whole),
            order_prior: model.context.order_prior,
            positions: positions.clone(),
        };
        let live = experiment.variants.live().len();
        let closed = beliefs(&model.closed, &estimates(&model.closed)[..live]);
        let personalised = group.map(|group| {
            let columns: Vec<usize> =
                variants().take(live).filter_map(|v| model.column(v.number)).collect();
            let best = if experiment.settings.goal.minimize { f64::min } else { f64::max };
            let mean = LeafSample::new(&model.closed.tree, group, SAMPLE_SIZE)
                .personalised(&columns, best);
            model
                .closed
                .belief(RateMoments { mean, relative_variance: 0.0, shared_variance: 0.0 })
                .mean()
        });

        let traffic = match group {
            None => vec![Traffic::new(experiment, &timeline, &present, &present.scores, 1.0)],
            Some(group) => {
                let (fit, sample) =
                    (&model.scores, LeafSample::new(&model.scores.tree, group, SAMPLE_SIZE));
                let of_leaf = |(leaf, posterior, weight): (usize, _, _)| {
                    let of = |column| fit.tree.estimate(posterior, column);
                    let scores: Vec<Beta> =
                        variants().map(|v| fit.belief(model.estimate(fit, v, of))).collect();
                    let timeline =
                        segments.timeline(&[model.layout.segments[leaf] as usize], whole);
                    Traffic::new(experiment, &timeline, &present, &scores, weight)
                };
                sample.leaves().map(of_leaf).collect()
            }
        };
        Self {
            experiment,
            now,
            timeline,
            present,
            closed,
            personalised,
            traffic: Some(traffic),
            contest: OnceCell::new(),
        }
    }

    pub fn is_segmented(&self) -> bool {
        self.traffic.is_some()
    }

    /// How the live variants compare now.
    pub fn contest(&self) -> &Contest {
        let live = &self.present.scores[..self.experiment.variants.live().len()];
        self.contest.get_or_init(|| Contest::of(live, self.experiment.settings.goal.direction()))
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
        let numbers = self.present.positions.iter().map(|&k| self.experiment.variants[k].number);
        let rates: FxHashMap<VariantNo, f64> =
            numbers.zip(self.present.rates.iter().map(|r| r.mean())).collect();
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
