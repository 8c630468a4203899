//! Reading one segment, or one group of them, from a fitted tree.

use rustc_hash::FxHashMap;

use super::traffic::Traffic;
use crate::base::Segment;
use crate::counts::{SegmentTree, Timeline};
use crate::experiment::{CandidateSet, Experiment};
use crate::model::{DataWindow, MetricFit, Posterior, SegmentModel};
use crate::stats::Beta;
use crate::stats::pooling::{LeafSample, RateMoments};

pub(super) struct SegmentView<'a> {
    pub experiment: &'a Experiment,
    pub whole: &'a Timeline,
    pub segments: &'a SegmentTree,
    pub model: &'a SegmentModel,
    pub segment: &'a Segment,
}

impl SegmentView<'_> {
    fn sample<'a>(&self, fit: &'a MetricFit) -> Option<LeafSample<'a>> {
        self.model.group(self.segment.as_bytes()).map(|group| LeafSample::new(&fit.tree, group))
    }

    pub fn timeline(&self) -> Timeline {
        match self.segments.find(self.segment) {
            Some(0) => self.whole.clone(),
            Some(node) => self.segments.timeline(&self.segments.subtree(node), self.whole),
            None => self.whole.emptied(),
        }
    }

    /// How well the sets of candidates in its own `timeline` convert, against all sets. The tree
    /// counts that as a time effect, but it belongs in this segment's rates.
    fn level(&self, timeline: &Timeline, time_effects: &[f64]) -> f64 {
        let mut sets: FxHashMap<CandidateSet, [f64; 3]> = FxHashMap::default();
        for ((period, own), effect) in
            self.whole.periods.iter().zip(&timeline.periods).zip(time_effects)
        {
            let ([weighted, all, here], exposures) =
                (sets.entry(period.candidates).or_default(), period.total().exposures as f64);
            (*weighted, *all) = (*weighted + effect * exposures, *all + exposures);
            *here += own.total().exposures as f64;
        }
        let exposures = timeline.total().exposures as f64;
        // Each set starts from one conversion's worth of the usual level.
        let total = self.whole.total();
        let prior = (total.exposures as f64 + 1.0) / (total.conversions as f64 + 1.0);
        let level = sets
            .values()
            .map(|[weighted, all, here]| here / exposures * (weighted + prior) / (all + prior));
        if sets.len() > 1 && exposures > 0.0 { level.sum() } else { 1.0 }
    }

    /// `timeline` is its own.
    pub fn posterior(&self, fit: &MetricFit, window: DataWindow, timeline: &Timeline) -> Posterior {
        let Self { experiment, whole, segments, model, segment } = *self;
        let (tree, overall) = (&fit.tree, &fit.overall.posterior);
        let positions = window.variants(experiment);
        let time_effects = model.time_effects(fit, whole);
        if segment.is_root() && model.context.version == experiment.version() {
            return Posterior { time_effects, ..overall.clone() };
        }
        let posterior = match (model.group(segment.as_bytes()), segments.find(segment)) {
            (Some(group), _) => tree.posterior(group),
            (None, Some(node)) => model.own_posterior(
                fit,
                &segments.nodes[node],
                &model.scales(fit, window, experiment, whole),
            ),
            (None, None) => tree.unseen_child(model.above(tree, segment)),
        };
        let sample = self.sample(fit);
        let of = |column| {
            let standardised = sample.as_ref().and_then(|sample| sample.standardised(column));
            fit.aligned(standardised.unwrap_or_else(|| tree.estimate(&posterior, column)), column)
        };
        let estimates: Vec<RateMoments> =
            positions.iter().map(|&k| model.estimate(fit, &experiment.variants[k], of)).collect();
        let level = self.level(timeline, &time_effects);
        let belief = |estimate: &RateMoments| {
            fit.belief(RateMoments { mean: level * estimate.mean, ..*estimate })
        };
        Posterior {
            beliefs: estimates.iter().map(belief).collect(),
            shared_variances: estimates.iter().map(|estimate| estimate.shared_variance).collect(),
            positions,
            time_effects: time_effects.iter().map(|effect| effect / level).collect(),
            measure: fit.measure,
            changes: overall.changes.clone(),
            shifts: overall.shifts,
            evidence: Vec::new(),
        }
    }

    /// Judged from the visitors whose window has closed.
    pub fn gain_from_personalising(&self) -> f64 {
        let (variants, direction) =
            (&self.experiment.variants, self.experiment.settings.goal.direction());
        let columns: Vec<usize> =
            variants.live().iter().filter_map(|&k| self.model.column(variants[k].number)).collect();
        let sample = self.sample(&self.model.closed);
        sample.map_or(0.0, |sample| sample.gain_from_personalising(&columns, direction))
    }

    /// The traffic of a sample of its leaves, given its own `timeline` and `scores`.
    pub fn traffic(&self, timeline: &Timeline, scores: &Posterior) -> Vec<Traffic> {
        let Self { experiment, whole, segments, model, .. } = *self;
        let (fit, sets) = (&model.scores, super::sets::members(whole));
        let Some(sample) = self.sample(fit) else {
            return vec![Traffic::new(experiment, timeline, &sets, scores, &scores.beliefs, 1.0)];
        };
        let frame = Posterior { time_effects: model.time_effects(fit, whole), ..scores.clone() };
        let of_leaf = |(leaf, posterior, weight): (usize, _, _)| {
            let of = |column| fit.estimate(posterior, column);
            let belief = |&k: &usize| fit.belief(model.estimate(fit, &experiment.variants[k], of));
            let beliefs: Vec<Beta> = scores.positions.iter().map(belief).collect();
            let timeline = segments.timeline(&[model.layout.segments[leaf] as usize], whole);
            Traffic::new(experiment, &timeline, &sets, &frame, &beliefs, weight)
        };
        sample.leaves().map(of_leaf).collect()
    }
}
