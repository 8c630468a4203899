//! Fitting the tree by Gaussian belief propagation. Messages flow up, means flow down, and the time
//! effects and variance components are improved on each pass. A pass is linear in the size of the data.

use std::ops::Range;

use super::data::{FixedRoot, TreeData};
use super::message::{Edge, Effect, Message, VarianceComponents, step_towards};
use super::posterior::{DEPTHS, Marginal, NodePosterior};
use super::time_effects::{LeafCells, TimeEffects};
use super::tree::{FittedNode, Pair, Tree};

/// The prior standard deviations of bases and of lifts, on the log scale.
const USUAL_BASE_SPREAD: f64 = 0.5;
const USUAL_LIFT_SPREAD: f64 = 0.2;
const MOST_SWEEPS: usize = 60;

pub fn fit(data: &TreeData) -> Tree {
    let mut fit = TreeFitter::new(data);
    for sweep in 0..MOST_SWEEPS {
        let moved = if sweep > 0 { fit.update_time_effects() } else { 1.0 };
        let rescaled = fit.sweep_up();
        if moved.max(fit.sweep_down()) < 1e-3 && rescaled < 0.02 {
            break;
        }
    }
    fit.into_tree()
}

/// One variant at one node whose subtree has shown it.
#[derive(Clone, Copy, Default)]
struct PairState {
    variant: u32,
    /// The same variant's pair at the parent.
    above: u32,
    effect: Effect,
    variance: f64,
    message: Message,
}

#[derive(Clone, Default)]
struct NodeState {
    pairs: Range<u32>,
    depth: u8,
    base: Effect,
    common_error: f64,
    /// The precision of the children's messages about this node's base.
    base_curvature: f64,
}

/// The sum of the children's messages about one variant: the slope and curvature of their log likelihood.
#[derive(Clone, Copy, Default)]
struct ChildMessages {
    slope: f64,
    curvature: f64,
    /// The curvature if the children's bases were known.
    marginal_precision: f64,
}

/// The slope and curvature of the marginal likelihood in one variance.
#[derive(Clone, Copy, Default)]
struct FisherScore {
    slope: f64,
    curvature: f64,
}

impl FisherScore {
    fn add(&mut self, residual: f64, expected_square: f64, marginal_precision: f64) {
        self.slope += (residual * residual - expected_square) / 2.0;
        self.curvature += expected_square * marginal_precision / 2.0;
    }

    /// One step of Fisher scoring. The Gamma(2) prior on the spread keeps it off zero, where
    /// segments would stop exploring (Chung et al., "A nondegenerate penalized likelihood
    /// estimator for variance parameters in multilevel models", 2013).
    fn improve(self, variance: f64, usual_spread: f64) -> f64 {
        let slope = self.slope + 0.5 / variance - 0.5 / (usual_spread * variance.sqrt());
        let step = 0.8 * slope / (self.curvature + 0.5 / variance.powi(2));
        (variance + step).clamp(variance / 4.0, variance * 4.0).clamp(1e-8, 4.0)
    }
}

struct TreeFitter<'a> {
    data: &'a TreeData,
    nodes: Vec<NodeState>,
    /// Those of inner nodes come first, the root's at the very start.
    pairs: Vec<PairState>,
    /// For the pairs of inner nodes.
    incoming: Vec<ChildMessages>,
    components: [VarianceComponents; DEPTHS],
    time_effects: TimeEffects,
    pooled_rate: f64,
}

fn span(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

impl<'a> TreeFitter<'a> {
    fn new(data: &'a TreeData) -> Self {
        let time_effects = TimeEffects::new(data);
        let (successes, trials) = time_effects.totals(0, &data.cells);
        let variances =
            VarianceComponents { base: USUAL_BASE_SPREAD.powi(2), lift: USUAL_LIFT_SPREAD.powi(2) };
        let mut fit = Self {
            data,
            nodes: vec![NodeState::default(); data.parents.len()],
            pairs: Vec::new(),
            incoming: Vec::new(),
            components: [variances; DEPTHS],
            time_effects,
            pooled_rate: (successes + 1.0) / (trials + 2.0),
        };
        fit.lay_out();
        if let Some(FixedRoot { root, components, .. }) = data.fixed_root.clone() {
            fit.components = components;
            for (pair, Marginal { effect, variance }) in fit.pairs.iter_mut().zip(root.variants) {
                (pair.effect, pair.variance) = (effect, variance);
            }
        }
        fit
    }

    /// Makes a pair for each variant that a node's subtree has shown, at a rough first estimate.
    fn lay_out(&mut self) {
        let data = self.data;
        let mut inner: Vec<(u32, u32)> = (0..data.live.len() as u32).map(|k| (0, k)).collect();
        let mut known = rustc_hash::FxHashSet::from_iter(inner.iter().copied());
        for leaf in 1..self.nodes.len() {
            self.nodes[leaf].depth = self.nodes[data.parents[leaf] as usize].depth + 1;
            for cells in data.by_variant(leaf) {
                let mut pair = (data.parents[leaf], cells[0].variant);
                while known.insert(pair) {
                    inner.push(pair);
                    pair.0 = data.parents[pair.0 as usize];
                }
            }
        }
        inner.sort_unstable();
        self.incoming = vec![ChildMessages::default(); inner.len()];
        let leaf_pairs: usize = (0..self.nodes.len()).map(|i| data.by_variant(i).count()).sum();
        self.pairs.reserve_exact(inner.len() + leaf_pairs);
        for pairs in inner.chunk_by(|a, b| a.0 == b.0) {
            self.push(pairs[0].0 as usize, pairs.iter().map(|pair| (pair.1, 1.0)));
        }
        let mut guesses = Vec::new();
        for leaf in (1..self.nodes.len()).filter(|&leaf| !data.cells_of(leaf).is_empty()) {
            let pooled = self.pooled_rate;
            let (successes, trials) = self.time_effects.totals(leaf, data.cells_of(leaf));
            let base = (successes + 4.0) / (trials * pooled + 4.0);
            guesses.extend(data.by_variant(leaf).map(|cells| {
                let (successes, trials) = self.time_effects.totals(leaf, cells);
                (cells[0].variant, base * (successes + 20.0) / (trials * pooled * base + 20.0))
            }));
            self.push(leaf, guesses.drain(..));
        }
    }

    fn push(&mut self, node: usize, guesses: impl Iterator<Item = (u32, f64)>) {
        let parent = span(&self.nodes[self.data.parents[node] as usize].pairs);
        let start = self.pairs.len() as u32;
        for (variant, ratio) in guesses {
            let place = self.pairs[parent.clone()].partition_point(|pair| pair.variant < variant);
            self.pairs.push(PairState {
                variant,
                above: (parent.start + place) as u32,
                effect: Effect { mean: (self.pooled_rate * ratio).ln(), shrinkage: 0.0 },
                ..PairState::default()
            });
        }
        self.nodes[node].pairs = start..self.pairs.len() as u32;
    }

    fn variances(&self, node: usize) -> VarianceComponents {
        self.components[usize::from(self.nodes[node].depth) - 1]
    }

    fn own_variance(&self, node: usize, pair: usize) -> f64 {
        self.variances(node)
            .own_variance(self.pairs[pair].effect.shrinkage, self.nodes[node].base.shrinkage)
    }

    fn edge(&self, node: usize) -> Edge {
        let pairs = self.pairs[span(&self.nodes[node].pairs)].iter();
        let messages =
            pairs.map(|pair| (pair.message, self.pairs[pair.above as usize].effect.mean));
        Edge::new(messages, self.nodes[node].common_error, self.variances(node))
    }

    /// Each variant in each leaf, with its rate there over the rate whose log `log_unit` gives for the variant.
    fn leaves(&self, log_unit: impl Fn(usize) -> f64) -> Vec<LeafCells<'a>> {
        let mut leaves = Vec::with_capacity(self.pairs.len());
        for node in 1..self.nodes.len() {
            for (pair, cells) in span(&self.nodes[node].pairs).zip(self.data.by_variant(node)) {
                let log_rate = self.pairs[pair].effect.mean + self.own_variance(node, pair) / 2.0;
                leaves.push((node, (log_rate - log_unit(cells[0].variant as usize)).exp(), cells));
            }
        }
        leaves
    }

    fn update_time_effects(&mut self) -> f64 {
        if self.data.series.len() < 2 {
            return 0.0;
        }
        let leaves = self.leaves(|variant| self.pairs[variant].effect.mean);
        self.time_effects.update(self.data, &leaves)
    }

    /// Renews every message, and with them the variances. Returns their largest relative change.
    fn sweep_up(&mut self) -> f64 {
        let mut scores = [(FisherScore::default(), FisherScore::default()); DEPTHS];
        let siblings: Vec<f64> =
            self.nodes.iter_mut().map(|node| std::mem::take(&mut node.base_curvature)).collect();
        self.incoming.fill(ChildMessages::default());
        for node in (1..self.nodes.len()).rev() {
            if self.data.cells_of(node).is_empty() {
                self.message_from_children(node);
            } else {
                self.message_from_cells(node);
            }
            if self.nodes[node].depth == 1 {
                let added = &self.time_effects.branch(node).variances;
                for PairState { message, variant, .. } in
                    &mut self.pairs[span(&self.nodes[node].pairs)]
                {
                    message.precision /= 1.0 + message.precision * added[*variant as usize];
                }
            }
            let (edge, variances) = (self.edge(node), self.variances(node));
            let (base_score, lift_score) = &mut scores[usize::from(self.nodes[node].depth) - 1];
            for pair in &self.pairs[span(&self.nodes[node].pairs)] {
                let above = &self.pairs[pair.above as usize];
                let slope = edge.slope(pair.message, above.effect.mean);
                let (curvature, marginal_precision) =
                    (edge.curvature(pair.message), pair.message.marginal_precision(variances));
                let incoming = &mut self.incoming[pair.above as usize];
                incoming.slope += slope;
                incoming.curvature += curvature;
                incoming.marginal_precision += marginal_precision;
                // The parent was fitted to this child too, which uses up part of its residual.
                lift_score.add(
                    slope,
                    curvature * (1.0 - marginal_precision * above.variance).max(0.0),
                    marginal_precision,
                );
            }
            let (parent, curvature) = (self.data.parents[node] as usize, edge.base_curvature());
            self.nodes[parent].base_curvature += curvature;
            let left = (1.0 - curvature / siblings[parent]).max(0.0);
            base_score.add(edge.base_slope(), curvature * left, curvature);
        }
        if self.data.fixed_root.is_some() {
            return 0.0;
        }
        self.message_from_children(0);
        // The residuals are of no use until the parents have been fitted once.
        if siblings[0] == 0.0 {
            return if self.nodes[0].base_curvature == 0.0 { 0.0 } else { 1.0 };
        }
        let mut change: f64 = 0.0;
        for (variances, (base, lift)) in self.components.iter_mut().zip(scores) {
            let old = *variances;
            variances.base = base.improve(old.base, USUAL_BASE_SPREAD);
            variances.lift = lift.improve(old.lift, USUAL_LIFT_SPREAD);
            change = change.max((variances.base / old.base).ln().abs());
            change = change.max((variances.lift / old.lift).ln().abs());
        }
        change
    }

    fn message_from_cells(&mut self, leaf: usize) {
        for (pair, cells) in span(&self.nodes[leaf].pairs).zip(self.data.by_variant(leaf)) {
            let (successes, trials) = self.time_effects.totals(leaf, cells);

            let (mean, variance) = (self.pairs[pair].effect.mean, self.own_variance(leaf, pair));
            self.pairs[pair].message =
                Message::of(successes, trials, mean, variance, self.data.binomial);
        }
    }

    /// Combines the children's messages into one for each variant, plus an error that all variants
    /// share. A variant that was seldom shown beside others gets a weaker message.
    fn message_from_children(&mut self, node: usize) {
        let pairs = span(&self.nodes[node].pairs);
        let base_curvature = self.nodes[node].base_curvature;
        if base_curvature <= 0.0 {
            return;
        }
        let common_error = |precision: f64| (1.0 / base_curvature - 1.0 / precision).max(1e-12);
        let incoming = &self.incoming[pairs.clone()];
        let marginal_precision: f64 =
            incoming.iter().map(|incoming| incoming.marginal_precision).sum();
        let shared = marginal_precision + 1.0 / common_error(marginal_precision);
        let precision = |incoming: &ChildMessages| {
            (incoming.curvature / (1.0 - incoming.marginal_precision / shared))
                .min(incoming.marginal_precision)
        };
        let error = common_error(incoming.iter().map(precision).sum());
        let slope: f64 = incoming.iter().map(|incoming| incoming.slope).sum();
        for (pair, incoming) in self.pairs[pairs].iter_mut().zip(incoming) {
            let precision = precision(incoming);
            let own = if precision > 0.0 { incoming.slope / precision } else { 0.0 };
            pair.message = Message { value: pair.effect.mean + own + error * slope, precision };
        }
        self.nodes[node].common_error = error;
    }

    /// Renews every mean. Returns the root mean square of their steps, in standard deviations.
    fn sweep_down(&mut self) -> f64 {
        let mut squares = if self.data.fixed_root.is_some() { 0.0 } else { self.solve_root() };
        for node in 1..self.nodes.len() {
            let (edge, variances) = (self.edge(node), self.variances(node));
            self.nodes[node].base = edge.base();
            for index in span(&self.nodes[node].pairs) {
                let above = self.pairs[self.pairs[index].above as usize];
                let pair = &mut self.pairs[index];
                let Effect { mean, shrinkage } = edge.effect(pair.message, above.effect.mean);
                pair.variance = variances.lift * shrinkage + shrinkage * shrinkage * above.variance;
                squares += (mean - pair.effect.mean).powi(2) / pair.variance;
                pair.effect = Effect { mean: step_towards(pair.effect.mean, mean), shrinkage };
            }
        }
        // A twentieth of a standard deviation counts as converged.
        (squares / self.pairs.len() as f64).sqrt() / 50.0
    }

    /// One success at the pooled rate.
    fn root_prior(&self, variant: usize) -> Message {
        Message::of(1.0, 1.0 / self.pooled_rate, self.pairs[variant].effect.mean, 0.0, false)
    }

    fn solve_root(&mut self) -> f64 {
        let priors: Vec<Message> = (0..self.data.live.len()).map(|k| self.root_prior(k)).collect();
        let pairs = &mut self.pairs[..priors.len()];
        let (mut marginal_precision, mut weighted_residual) = (0.0, 0.0);
        for (PairState { message, .. }, prior) in pairs.iter().zip(&priors) {
            let both = message.precision * prior.precision / (message.precision + prior.precision);
            marginal_precision += both;
            weighted_residual += both * (message.value - prior.value);
        }
        let error = self.nodes[0].common_error;
        let shared = weighted_residual * error / (marginal_precision * error + 1.0);
        let mut squares = 0.0;
        for (pair, prior) in pairs.iter_mut().zip(priors) {
            pair.variance = 1.0 / (pair.message.precision + prior.precision);
            let own = pair.message.precision * (pair.message.value - shared);
            let mean = (own + prior.precision * prior.value) * pair.variance;
            squares += (mean - pair.effect.mean).powi(2) / pair.variance;
            pair.effect.mean = step_towards(pair.effect.mean, mean);
        }
        squares
    }

    fn into_tree(self) -> Tree {
        let leaves = self.leaves(|_| 0.0);
        let (shown_rates, mean_time_effect) = self.time_effects.shown_rates(self.data, &leaves);
        let mut precisions: Vec<f64> =
            (0..self.data.live.len()).map(|k| self.root_prior(k).precision).collect();
        for (leaf, rate, cells) in leaves {
            let (successes, trials) = self.time_effects.totals(leaf, cells);
            let message = Message::of(successes, trials, rate.ln(), 0.0, self.data.binomial);
            precisions[cells[0].variant as usize] += message.precision;
        }
        let pairs = self.pairs.iter().map(|pair| Pair {
            variant: pair.variant,
            mean: pair.effect.mean as f32,
            shrinkage: pair.effect.shrinkage as f32,
        });
        let nodes = self.nodes.iter().enumerate().map(|(index, node)| FittedNode {
            parent: self.data.parents[index],
            pairs: node.pairs.clone(),
            base: node.base.mean as f32,
            base_shrinkage: node.base.shrinkage as f32,
            trials: self.data.cells_of(index).iter().map(|cell| cell.trials).sum(),
        });
        let root = (self.pairs[..self.data.live.len()].iter())
            .map(|&PairState { effect, variance, .. }| Marginal { effect, variance });
        Tree {
            nodes: nodes.collect(),
            pairs: pairs.collect(),
            root: match &self.data.fixed_root {
                Some(fixed_root) => fixed_root.root.clone(),
                None => NodePosterior::root(root, self.nodes[0].common_error),
            },
            shown_rates,
            mean_time_effect,
            precisions,
            components: self.components,
            time_effects: self.time_effects,
            binomial: self.data.binomial,
            pooled_rate: self.pooled_rate,
        }
    }
}
