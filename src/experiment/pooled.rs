//! Beliefs for every segment of an experiment, pooled across the tree of segments.

use std::sync::Arc;

use dashmap::DashMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::census::Layout;
use super::segments::Node;
use super::{Experiment, Lens, Period, Segment, Tally, Timeline, Variant, VariantNo};
use crate::stats::Beta;
use crate::stats::pooling::{Estimate, Standing, Tree};

/// What a tree counts as a success.
#[derive(Clone, Copy, Debug)]
pub(super) enum Measure {
    Conversions,
    /// Value, in units that make its variance that of a Poisson count.
    Value {
        unit: f64,
        max: f64,
    },
}

impl Measure {
    pub fn successes(self, tally: Tally) -> f64 {
        match self {
            Self::Conversions => tally.conversions.min(tally.exposures) as f64,
            Self::Value { unit, .. } => tally.value / unit,
        }
    }
}

/// One tree's worth of counts, and then of beliefs.
#[derive(Clone, Debug)]
pub(super) struct Layer<T = Arc<Tree>> {
    pub tree: T,
    pub measure: Measure,
    pub lens: Lens,
}

impl Layer {
    pub fn belief(&self, estimate: Estimate) -> Beta {
        let scale = match self.measure {
            Measure::Conversions => 1.0,
            Measure::Value { unit, max } => unit / max,
        };
        let rate = estimate.mean * scale;
        // The log-linear model knows no ceiling, so a rate that nears 1 is bent to stay below it.
        let rate = if rate > 0.95 { 1.0 - 0.05 * 0.05 / (rate - 0.9) } else { rate };
        Beta::with_moments(rate, estimate.relative_variance)
    }
}

/// The weight and the level of each period, by its number.
pub(super) type Scales = FxHashMap<u32, (f64, f64)>;

const FEW_VARIANTS: usize = 4;

/// Each variant's mean and relative variance in one segment.
type Scores = SmallVec<[[f32; 2]; FEW_VARIANTS]>;

/// The trees that were fitted to one census.
#[derive(Debug)]
pub struct Pooled {
    pub(super) layout: Layout,
    pub(super) rates: Layer,
    /// What the goal ranks variants by, and the same from closed windows alone.
    pub(super) scores: Layer,
    pub(super) closed: Layer,
    /// Scores by digest, which a choice gets in one lookup: those of segments that have had visitors
    /// since the fit, and of all others where there are few variants.
    ready: DashMap<u64, Scores, FxBuildHasher>,
}

impl Pooled {
    pub(super) fn new(layout: Layout, [rates, scores, closed]: [Layer; 3]) -> Self {
        let count = if layout.columns.len() <= FEW_VARIANTS { layout.leaves.len() } else { 0 };
        let ready = DashMap::with_capacity_and_hasher(count, FxBuildHasher);
        let pooled = Self { layout, rates, scores, closed, ready };
        for (&digest, &leaf) in pooled.layout.leaves.iter().take(count) {
            pooled.ready.insert(digest, pooled.pack(&pooled.scores.tree.standing(leaf as usize)));
        }
        pooled
    }

    fn pack(&self, standing: &Standing) -> Scores {
        let columns = 0..self.layout.columns.len();
        let estimates = columns.map(|column| self.scores.tree.estimate(standing, column));
        estimates
            .map(|estimate| [estimate.mean as f32, estimate.relative_variance as f32])
            .collect()
    }

    /// Whether it covers some branches only.
    pub fn is_part(&self) -> bool {
        self.layout.is_part
    }

    /// The beliefs that a visitor of `segment` draws from.
    pub fn scores<'a>(
        &self,
        segment: &Segment,
        variants: impl Iterator<Item = &'a Variant>,
    ) -> impl Iterator<Item = Beta> {
        let (tree, digest) = (&self.scores.tree, self.layout.digest(segment.as_bytes()));
        let scores = match self.ready.get(&digest) {
            Some(ready) => Scores::from_slice(&ready),
            None => self.pack(&match self.layout.leaves.get(&digest) {
                Some(&leaf) => tree.standing(leaf as usize),
                None => tree.fresh_child(self.above(tree, segment)),
            }),
        };
        let estimate = move |column: usize| {
            let [mean, relative_variance] = scores[column].map(f64::from);
            Estimate { mean, relative_variance, shared_variance: 0.0 }
        };
        variants
            .map(move |variant| self.scores.belief(self.estimate(&self.scores, variant, &estimate)))
    }

    /// Brings the `changed` segments up to date, and holds the rest of the tree as it is.
    pub(super) fn freshen<'a>(
        &self,
        experiment: &Experiment,
        timeline: &Timeline,
        changed: impl Iterator<Item = &'a Node>,
    ) {
        let scales = self.scales(&self.scores, experiment, timeline);
        for node in changed {
            let scores = self.pack(&self.own_standing(&self.scores, node, &scales));
            self.ready.insert(self.layout.digest(node.path.as_bytes()), scores);
        }
    }

    /// The estimate for `variant`, which starts from its siblings if it was added after the fit.
    pub(super) fn estimate(
        &self,
        layer: &Layer,
        variant: &Variant,
        of: impl Fn(usize) -> Estimate,
    ) -> Estimate {
        self.column(variant.number).map(&of).unwrap_or_else(|| {
            let columns = self.layout.columns.len();
            let siblings = (0..columns).map(|column| of(column).mean).sum::<f64>() / columns as f64;
            let prior = variant.prior.filter(|_| matches!(layer.measure, Measure::Conversions));
            Estimate {
                mean: prior.map_or(siblings, Beta::mean),
                relative_variance: prior.unwrap_or(Beta::vague(siblings)).relative_variance(),
                shared_variance: 0.0,
            }
        })
    }

    pub(super) fn column(&self, variant: VariantNo) -> Option<usize> {
        self.layout.columns.get(&variant).map(|column| column.place)
    }

    /// The node of the segment with this path, if it had children at the time of the fit.
    pub(super) fn group(&self, path: &[u8]) -> Option<usize> {
        self.layout.groups.get(&self.layout.digest(path)).map(|&node| node as usize)
    }

    /// The same, or else its leaf.
    pub(super) fn node(&self, path: &[u8]) -> Option<usize> {
        let Layout { groups, leaves, .. } = &self.layout;
        let digest = self.layout.digest(path);
        groups.get(&digest).or_else(|| leaves.get(&digest)).map(|&node| node as usize)
    }

    /// The standing just above a segment's own visitors: the segment's if it is a group, else its parent's.
    pub(super) fn above(&self, tree: &Tree, segment: &Segment) -> Standing {
        let fitted = segment.lineage().enumerate().find_map(|(steps, path)| {
            Some((steps, if steps == 0 { self.group(path) } else { self.node(path) }?))
        });
        let (steps, node) = fitted.unwrap_or_default();
        (1..steps).fold(tree.standing(node), |standing, _| tree.fresh_child(standing))
    }

    /// The level of each of `timeline`'s periods: as it was fitted, or 1 for a new period, and
    /// moved as far as the period's totals have moved since.
    pub(super) fn levels(&self, layer: &Layer, timeline: &Timeline) -> Vec<f64> {
        let (total, successes) = (timeline.total(), |tally| layer.measure.successes(tally));
        let usual = (successes(total) + 1.0) / (total.exposures as f64 + 1.0);
        let due = |tally: Tally| tally.exposures as f64 * usual + 1.0;
        let level = |period: &Period| {
            let (fitted, then) = match self.layout.periods.get(&period.number) {
                Some(counted) => (layer.tree.levels[counted.place], counted.total),
                None => (1.0, Tally::default()),
            };
            let now = period.total();
            (fitted * due(then) + (successes(now) - successes(then)).max(0.0)) / due(now)
        };
        timeline.periods.iter().map(level).collect()
    }

    pub(super) fn scales(
        &self,
        layer: &Layer,
        experiment: &Experiment,
        timeline: &Timeline,
    ) -> Scales {
        let scale = |(period, level): (&Period, f64)| {
            // A verdict does not rest on a level that is only a guess.
            let is_guess = !self.layout.periods.contains_key(&period.number);
            let is_left_out = is_guess && matches!(layer.lens, Lens::Closed(_));
            let weight = if is_left_out { 0.0 } else { layer.lens.weight(period, experiment) };
            (period.number, (weight, level))
        };
        timeline.periods.iter().zip(self.levels(layer, timeline)).map(scale).collect()
    }

    /// The standing of a segment's own visitors, from its counts as they are now.
    pub(super) fn own_standing(&self, layer: &Layer, node: &Node, scales: &Scales) -> Standing {
        let mut counts: Vec<(usize, f64, f64)> = Vec::new();
        for (variant, period, tally) in node.tallies() {
            let (Some(column), (weight, level)) = (self.column(variant), scales[&period]) else {
                continue;
            };
            let successes = weight * layer.measure.successes(tally);
            let trials = weight * level * tally.exposures as f64;
            match counts.last_mut() {
                Some(last) if last.0 == column => {
                    (last.1, last.2) = (last.1 + successes, last.2 + trials)
                }
                _ => counts.push((column, successes, trials)),
            }
        }
        counts.sort_by_key(|count| count.0);
        layer.tree.leaf(self.above(&layer.tree, &node.path), &counts)
    }
}
