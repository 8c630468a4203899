//! Beliefs for every segment of an experiment, pooled across the tree of segments.

use std::sync::Arc;

use dashmap::DashMap;
use rustc_hash::FxHashMap;

use super::{
    Experiment, Lens, Period, Posterior, Segment, SegmentIndex, Segments, Tally, Timeline,
    Timestamp, Variant, VariantNo,
};
use crate::stats::Beta;
use crate::stats::pooling::{Cell, Estimate, Standing, Table, Tree};
use crate::stats::value::Market;

/// What a tree counts as a success.
#[derive(Clone, Copy, Debug)]
enum Measure {
    Conversions,
    /// Value, in units that make its variance that of a Poisson count.
    Value {
        unit: f64,
        max: f64,
    },
}

impl Measure {
    fn successes(self, tally: Tally) -> f64 {
        match self {
            Self::Conversions => tally.conversions.min(tally.exposures) as f64,
            Self::Value { unit, .. } => tally.value / unit,
        }
    }
}

/// One tree's worth of counts, and then of beliefs.
#[derive(Debug)]
pub(super) struct Layer<T = Tree> {
    pub tree: T,
    measure: Measure,
    /// The weight of each period.
    weights: Vec<f64>,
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

/// How an experiment's variants, periods and segments are numbered in its trees.
#[derive(Debug)]
struct Layout {
    index: SegmentIndex,
    columns: FxHashMap<VariantNo, usize>,
    periods: FxHashMap<u32, usize>,
    /// Whether each segment had children. Segments keep their numbers.
    is_group: Vec<bool>,
    /// The groups that have visitors of their own. Each gets a leaf, numbered after the segments.
    own_leaves: Vec<u32>,
    market: Option<Market>,
}

/// A copy of an experiment's counts, which can be fitted while counting goes on.
pub struct Census {
    layout: Layout,
    rates: Layer<Table>,
    values: Option<Layer<Table>>,
    closed: Option<Layer<Table>>,
}

impl Census {
    pub fn take(
        experiment: &Experiment,
        timeline: &Timeline,
        segments: &Segments,
        now: Timestamp,
    ) -> Self {
        let whole = Posterior::fit(experiment, timeline, Lens::Present(now));
        let variants: Vec<&Variant> =
            whole.positions.iter().map(|&k| &experiment.variants[k]).collect();
        let is_group: Vec<bool> = segments.nodes.iter().map(|node| node.children > 0).collect();
        let has_own = |&node: &u32| segments.nodes[node as usize].tallies().next().is_some();
        let groups = (0..is_group.len() as u32).filter(|&node| is_group[node as usize]);
        let layout = Layout {
            index: segments.index.clone(),
            columns: variants.iter().map(|variant| variant.number).zip(0..).collect(),
            periods: timeline.places(),
            own_leaves: groups.filter(has_own).collect(),
            is_group,
            market: whole.market,
        };
        let layer = |lens: Lens, measure: Measure| {
            let weights: Vec<f64> =
                timeline.periods.iter().map(|p| lens.weight(p, experiment)).collect();
            Layer { tree: layout.table(segments, &variants, &weights, measure), measure, weights }
        };
        let value = (whole.market.zip(experiment.settings.goal.max_value))
            .map(|(market, max)| Measure::Value { unit: market.mean + market.unit(), max });
        let is_open = |period: &Period| period.closes(experiment.settings.conversion_window) > now;
        Self {
            rates: layer(Lens::Present(now), Measure::Conversions),
            values: value.map(|value| layer(Lens::Present(now), value)),
            closed: (timeline.periods.iter().any(is_open))
                .then(|| layer(Lens::Closed(now), value.unwrap_or(Measure::Conversions))),
            layout,
        }
    }

    pub fn fit(self) -> Pooled {
        let fit = |Layer { tree, measure, weights }: Layer<Table>| {
            Arc::new(Layer { tree: tree.fit(), measure, weights })
        };
        let rates = fit(self.rates);
        let scores = self.values.map_or_else(|| rates.clone(), fit);
        let closed = self.closed.map_or_else(|| scores.clone(), fit);
        Pooled { layout: self.layout, rates, scores, closed, fresh: DashMap::default() }
    }
}

impl Layout {
    fn table(
        &self,
        segments: &Segments,
        variants: &[&Variant],
        weights: &[f64],
        measure: Measure,
    ) -> Table {
        let imagined = |prior: Beta| match (measure, self.market) {
            (Measure::Value { unit, .. }, Some(market)) => {
                (prior.alpha() * market.mean / unit, prior.total())
            }
            _ => (prior.alpha(), prior.total()),
        };
        let mut table = Table {
            periods: weights.len(),
            live: variants.iter().map(|variant| variant.is_live()).collect(),
            priors: (variants.iter())
                .map(|variant| variant.prior.filter(|&prior| prior != Beta::FLAT).map(imagined))
                .collect(),
            binomial: matches!(measure, Measure::Conversions),
            ..Table::default()
        };
        let nodes =
            segments.nodes.iter().map(|node| (node.parent, (node.children == 0).then_some(node)));
        let own =
            self.own_leaves.iter().map(|&group| (group, Some(&segments.nodes[group as usize])));
        for (parent, leaf) in nodes.chain(own) {
            let start = table.cells.len();
            for (variant, period, tally) in leaf.into_iter().flat_map(|leaf| leaf.tallies()) {
                let period = self.periods[&period];
                let trials = (weights[period] * tally.exposures as f64) as f32;
                if let Some(&column) = self.columns.get(&variant).filter(|_| trials > 0.0) {
                    let successes = (weights[period] * measure.successes(tally)) as f32;
                    table.cells.push(Cell {
                        period: period as u32,
                        variant: column as u32,
                        trials,
                        successes,
                    });
                }
            }
            table.cells[start..].sort_by_key(|cell| cell.variant);
            table.parents.push(parent);
            table.ends.push(table.cells.len() as u32);
        }
        table
    }
}

/// The fitted trees of one experiment.
#[derive(Debug)]
pub struct Pooled {
    layout: Layout,
    pub(super) rates: Arc<Layer>,
    /// What the goal ranks variants by, and the same from closed windows alone.
    pub(super) scores: Arc<Layer>,
    pub(super) closed: Arc<Layer>,
    /// The scores of segments that have had visitors since the fit.
    fresh: DashMap<u32, Standing, rustc_hash::FxBuildHasher>,
}

impl Pooled {
    /// The beliefs that a visitor of `segment` draws from.
    pub fn scores<'a>(
        &self,
        segment: &Segment,
        variants: impl Iterator<Item = &'a Variant>,
    ) -> impl Iterator<Item = Beta> {
        let node = self.layout.index.get(segment).map(|node| *node);
        let fresh = node.and_then(|node| self.fresh.get(&node)).map(|standing| standing.clone());
        let standing = fresh.unwrap_or_else(|| {
            let tree = &self.scores.tree;
            match node.and_then(|node| self.leaf_of(node as usize)) {
                Some(leaf) => tree.standing(leaf),
                None => tree.fresh_child(self.above(tree, segment)),
            }
        });
        let estimate = move |column| self.scores.tree.estimate(&standing, column);
        variants
            .map(move |variant| self.scores.belief(self.estimate(&self.scores, variant, &estimate)))
    }

    /// Brings the `changed` segments up to date, and holds the rest of the tree as it is.
    pub fn freshen(&self, changed: &[u32], timeline: &Timeline, segments: &Segments) {
        let levels = self.levels(&self.scores, timeline);
        for &node in changed {
            self.fresh
                .insert(node, self.own_standing(&self.scores, segments, node as usize, &levels));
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
        self.layout.columns.get(&variant).copied()
    }

    pub(super) fn market(&self) -> Option<Market> {
        self.layout.market
    }

    /// Whether the segment had children at the time of the fit.
    pub(super) fn is_group(&self, node: usize) -> bool {
        self.layout.is_group.get(node).is_some_and(|&is_group| is_group)
    }

    /// The leaf of the trees that holds a segment's own visitors.
    fn leaf_of(&self, node: usize) -> Option<usize> {
        let Layout { is_group, own_leaves, .. } = &self.layout;
        if !*is_group.get(node)? {
            return Some(node);
        }
        own_leaves.binary_search(&(node as u32)).ok().map(|place| is_group.len() + place)
    }

    /// The segment whose own visitors `leaf` holds.
    pub(super) fn segment_of(&self, leaf: usize) -> usize {
        let own = leaf.checked_sub(self.layout.is_group.len());
        own.map_or(leaf, |place| self.layout.own_leaves[place] as usize)
    }

    /// The standing just above a segment's own visitors: the segment's if it is a group, else its parent's.
    pub(super) fn above(&self, tree: &Tree, segment: &Segment) -> Standing {
        let fitted = segment.lineage().enumerate().find_map(|(steps, path)| {
            let node = *self.layout.index.get(path)? as usize;
            let fits =
                if steps == 0 { self.is_group(node) } else { node < self.layout.is_group.len() };
            fits.then_some((steps, node))
        });
        let (steps, node) = fitted.unwrap_or_default();
        (1..steps).fold(tree.standing(node), |standing, _| tree.fresh_child(standing))
    }

    /// The weight and the level of each of `timeline`'s periods, by number. Those that began since
    /// the fit get the level that their totals suggest.
    pub(super) fn levels(&self, layer: &Layer, timeline: &Timeline) -> FxHashMap<u32, (f64, f64)> {
        let total = timeline.total();
        let usual = (layer.measure.successes(total) + 1.0) / (total.exposures as f64 + 1.0);
        let is_closed =
            std::ptr::eq(layer, &*self.closed) && !Arc::ptr_eq(&self.closed, &self.scores);
        let of = |period: &Period| match self.layout.periods.get(&period.number) {
            Some(&place) => (layer.weights[place], layer.tree.levels[place]),
            None => {
                let total = period.total();
                let level =
                    (layer.measure.successes(total) + 1.0) / (total.exposures as f64 * usual + 1.0);
                (if is_closed { 0.0 } else { 1.0 }, level)
            }
        };
        timeline.periods.iter().map(|period| (period.number, of(period))).collect()
    }

    /// The standing of a segment's own visitors, from its counts as they are now.
    pub(super) fn own_standing(
        &self,
        layer: &Layer,
        segments: &Segments,
        node: usize,
        levels: &FxHashMap<u32, (f64, f64)>,
    ) -> Standing {
        let node = &segments.nodes[node];
        let mut counts: Vec<(usize, f64, f64)> = Vec::new();
        for (variant, period, tally) in node.tallies() {
            let (Some(column), (weight, level)) = (self.column(variant), levels[&period]) else {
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
