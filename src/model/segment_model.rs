//! Beliefs for every segment of an experiment, pooled across the tree of segments.

use std::sync::Arc;

use dashmap::DashMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::tree_layout::TreeLayout;
use super::{DataWindow, Measure, MetricFit};
use crate::base::{Segment, Timestamp, VariantNo};
use crate::counts::{Period, SegmentNode, Tally, Timeline};
use crate::experiment::{Experiment, Variant};
use crate::stats::Beta;
use crate::stats::pooling::{NodePosterior, RateMoments, Tree};

/// The weight and the time effect of each period, by its number.
pub type Scales = FxHashMap<u32, (f64, f64)>;

const FEW_VARIANTS: usize = 4;

/// Each variant's mean and relative variance in one segment.
type Scores = SmallVec<[[f32; 2]; FEW_VARIANTS]>;

/// What held when the counts were copied for a fit.
#[derive(Clone, Copy, Debug)]
pub struct FitContext {
    pub time: Timestamp,
    pub version: u64,
    /// Whether the fit covers only some top-level branches.
    pub is_part: bool,
}

/// The trees that were fitted to one copy of the counts.
#[derive(Debug)]
pub struct SegmentModel {
    pub layout: TreeLayout,
    pub context: FitContext,
    pub rates: Arc<MetricFit>,
    /// What the goal ranks variants by, and the same from closed windows alone.
    pub scores: Arc<MetricFit>,
    pub closed: Arc<MetricFit>,
    /// Each segment's scores by its digest, so that a choice needs one lookup. With many variants
    /// it holds only the segments that have had visitors since the fit.
    cached: DashMap<u64, Scores, FxBuildHasher>,
}

impl SegmentModel {
    pub(super) fn new(
        layout: TreeLayout,
        context: FitContext,
        [rates, scores, closed]: [Arc<MetricFit>; 3],
    ) -> Self {
        let count = if layout.columns.len() <= FEW_VARIANTS { layout.leaves.len() } else { 0 };
        let cached = DashMap::with_capacity_and_hasher(count, FxBuildHasher);
        let model = Self { layout, context, rates, scores, closed, cached };
        for (&digest, &leaf) in model.layout.leaves.iter().take(count) {
            model.cached.insert(digest, model.pack(&model.scores.tree.posterior(leaf as usize)));
        }
        model
    }

    fn pack(&self, posterior: &NodePosterior) -> Scores {
        let columns = 0..self.layout.columns.len();
        let estimates = columns.map(|column| self.scores.estimate(posterior, column));
        estimates
            .map(|estimate| [estimate.mean as f32, estimate.relative_variance as f32])
            .collect()
    }

    /// The beliefs that a visitor of `segment` draws from.
    pub fn scores<'a>(
        &self,
        segment: &Segment,
        variants: impl Iterator<Item = &'a Variant>,
    ) -> impl Iterator<Item = Beta> {
        let (tree, digest) = (&self.scores.tree, self.layout.digest(segment.as_bytes()));
        let scores = match self.cached.get(&digest) {
            Some(cached) => Scores::from_slice(&cached),
            None => self.pack(&match self.layout.leaves.get(&digest) {
                Some(&leaf) => tree.posterior(leaf as usize),
                None => tree.unseen_child(self.above(tree, segment)),
            }),
        };
        let estimate = move |column: usize| {
            let [mean, relative_variance] = scores[column].map(f64::from);
            RateMoments { mean, relative_variance, shared_variance: 0.0 }
        };
        variants
            .map(move |variant| self.scores.belief(self.estimate(&self.scores, variant, &estimate)))
    }

    /// Brings the `changed` segments up to date, and holds the rest of the tree as it is.
    pub(super) fn refresh<'a>(
        &self,
        experiment: &Experiment,
        timeline: &Timeline,
        changed: impl Iterator<Item = &'a SegmentNode>,
    ) {
        let scales = self.scales(&self.scores, self.scores.window, experiment, timeline);
        for node in changed {
            let scores = self.pack(&self.own_posterior(&self.scores, node, &scales));
            self.cached.insert(self.layout.digest(node.path.as_bytes()), scores);
        }
    }

    /// The estimate for `variant`, which starts from its siblings if it was added after the fit.
    pub fn estimate(
        &self,
        fit: &MetricFit,
        variant: &Variant,
        of: impl Fn(usize) -> RateMoments,
    ) -> RateMoments {
        self.column(variant.number).map(&of).unwrap_or_else(|| {
            let columns = self.layout.columns.len();
            let siblings = (0..columns).map(|column| of(column).mean).sum::<f64>() / columns as f64;
            let prior = variant.prior.filter(|_| matches!(fit.measure, Measure::Conversions));
            RateMoments {
                mean: prior.map_or(siblings, Beta::mean),
                relative_variance: prior.unwrap_or(Beta::vague(siblings)).relative_variance(),
                shared_variance: 0.0,
            }
        })
    }

    pub fn column(&self, variant: VariantNo) -> Option<usize> {
        self.layout.columns.get(&variant).map(|column| column.index)
    }

    /// The node of the segment with this path, if it had children at the time of the fit.
    pub fn group(&self, path: &[u8]) -> Option<usize> {
        self.layout.groups.get(&self.layout.digest(path)).map(|&node| node as usize)
    }

    /// The segment's group if it has one, and otherwise its leaf.
    pub(super) fn node(&self, path: &[u8]) -> Option<usize> {
        let TreeLayout { groups, leaves, .. } = &self.layout;
        let digest = self.layout.digest(path);
        groups.get(&digest).or_else(|| leaves.get(&digest)).map(|&node| node as usize)
    }

    /// The posterior of the node above a segment's leaf. That is the segment's own group if it has
    /// children, and otherwise its parent.
    pub fn above(&self, tree: &Tree, segment: &Segment) -> NodePosterior {
        let fitted = segment.lineage().enumerate().find_map(|(steps, path)| {
            Some((steps, if steps == 0 { self.group(path) } else { self.node(path) }?))
        });
        let (steps, node) = fitted.unwrap_or_default();
        (1..steps).fold(tree.posterior(node), |posterior, _| tree.unseen_child(posterior))
    }

    /// The time effect of each of `timeline`'s periods. It starts from the fitted value, or from 1
    /// for a new period, and is adjusted for the counts that the period has gained since the fit.
    pub fn time_effects(&self, fit: &MetricFit, timeline: &Timeline) -> Vec<f64> {
        let (total, successes) = (timeline.total(), |tally| fit.measure.successes(tally));
        let overall_rate = (successes(total) + 1.0) / (total.exposures as f64 + 1.0);
        let expected = |tally: Tally| tally.exposures as f64 * overall_rate + 1.0;
        let time_effect = |period: &Period| {
            let (fitted, then) = match self.layout.periods.get(&period.number) {
                Some(counted) => (fit.tree.time_effects.overall[counted.index], counted.total),
                None => (1.0, Tally::default()),
            };
            let now = period.total();
            (fitted * expected(then) + (successes(now) - successes(then)).max(0.0)) / expected(now)
        };
        timeline.periods.iter().map(time_effect).collect()
    }

    pub fn scales(
        &self,
        fit: &MetricFit,
        window: DataWindow,
        experiment: &Experiment,
        timeline: &Timeline,
    ) -> Scales {
        let scale = |(period, time_effect): (&Period, f64)| {
            // A period that began after the fit has only a rough time effect, too rough for a verdict.
            let is_guess = !self.layout.periods.contains_key(&period.number);
            let is_left_out = is_guess && matches!(window, DataWindow::Closed(_));
            let weight = if is_left_out { 0.0 } else { window.weight(period, experiment) };
            (period.number, (weight * fit.overall.relevance(period.start), time_effect))
        };
        timeline.periods.iter().zip(self.time_effects(fit, timeline)).map(scale).collect()
    }

    /// The posterior of a segment's own visitors, from its counts as they are now.
    pub fn own_posterior(
        &self,
        fit: &MetricFit,
        node: &SegmentNode,
        scales: &Scales,
    ) -> NodePosterior {
        let top = match node.path.branch() {
            Some(path) => self.node(path),
            None => self.layout.leaves.get(&self.layout.digest(&[])).map(|&leaf| leaf as usize),
        };
        let branch = fit.tree.time_effects.branch(top.unwrap_or(0));
        let mut counts: Vec<(usize, f64, f64)> = Vec::new();
        for (variant, period, tally) in node.tallies() {
            let (Some(column), (weight, time_effect)) = (self.column(variant), scales[&period])
            else {
                continue;
            };
            // A period that began after the fit is taken to be like the last one before it.
            let index = self
                .layout
                .periods
                .get(&period)
                .map_or(self.layout.periods.len().checked_sub(1), |known| Some(known.index));
            let factor = index
                .map_or(1.0, |index| branch.effect(index) * fit.adjustment.factor(index, column));

            let successes = weight * fit.measure.successes(tally);
            let trials = weight * time_effect * factor * tally.exposures as f64;
            match counts.last_mut() {
                Some(last) if last.0 == column => {
                    (last.1, last.2) = (last.1 + successes, last.2 + trials)
                }
                _ => counts.push((column, successes, trials)),
            }
        }
        counts.sort_by_key(|count| count.0);
        if top
            == self
                .layout
                .leaves
                .get(&self.layout.digest(node.path.as_bytes()))
                .map(|&leaf| leaf as usize)
        {
            for (column, successes, trials) in &mut counts {
                let weight = 1.0 / (1.0 + (*successes + 1.0) * branch.variances[*column]);
                (*successes, *trials) = (weight * *successes, weight * *trials);
            }
        }
        fit.tree.leaf(self.above(&fit.tree, &node.path), &counts)
    }
}
