//! Fitting the tree: readings flow up, means flow down, and the periods' levels and the variances
//! are improved on each round trip. A sweep costs time in proportion to the table.

use std::ops::Range;

use super::message::{Edge, Effect, Reading, Scatter, step_towards};
use super::table::{Cell, Held, Table};
use super::tree::{DEPTHS, Marginal, Node, Pair, Standing, Tree};
use crate::stats::same_period::{self, Observation};

/// The spreads that are expected of bases and lifts before there is anything to learn them from.
const USUAL_BASE_SPREAD: f64 = 0.5;
const USUAL_LIFT_SPREAD: f64 = 0.2;
const MOST_SWEEPS: usize = 60;

impl Table {
    pub fn fit(&self) -> Tree {
        let mut fit = Fit::new(self);
        for sweep in 0..MOST_SWEEPS {
            let moved = if sweep > 0 { fit.update_levels() } else { 1.0 };
            let rescaled = fit.sweep_up();
            if moved.max(fit.sweep_down()) < 1e-3 && rescaled < 0.02 {
                break;
            }
        }
        fit.into_tree()
    }
}

/// One variant at one node whose subtree has shown it.
#[derive(Clone, Copy, Default)]
struct PairState {
    variant: u32,
    /// The same variant's pair at the parent.
    above: u32,
    effect: Effect,
    variance: f64,
    reading: Reading,
}

#[derive(Clone, Default)]
struct NodeState {
    pairs: Range<u32>,
    depth: u8,
    base: Effect,
    common_error: f64,
    /// What the children say of this node's base, as a precision.
    base_curvature: f64,
}

/// What the children say of one variant at their parent.
#[derive(Clone, Copy, Default)]
struct Inbox {
    slope: f64,
    curvature: f64,
    /// The curvature if the children's bases were known.
    reach: f64,
}

/// The slope and curvature of the marginal likelihood in one variance.
#[derive(Clone, Copy, Default)]
struct Score {
    slope: f64,
    curvature: f64,
}

impl Score {
    fn add(&mut self, residual: f64, expected_square: f64, reach: f64) {
        self.slope += (residual * residual - expected_square) / 2.0;
        self.curvature += expected_square * reach / 2.0;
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

struct Fit<'a> {
    table: &'a Table,
    nodes: Vec<NodeState>,
    /// Those of inner nodes come first, the root's at the very start.
    pairs: Vec<PairState>,
    /// For the pairs of inner nodes.
    inboxes: Vec<Inbox>,
    scatters: [Scatter; DEPTHS],
    levels: Vec<f64>,
    pooled_rate: f64,
    period_variances: Vec<f64>,
}

fn span(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

fn totals(cells: &[Cell], levels: &[f64]) -> (f64, f64) {
    cells.iter().fold((0.0, 0.0), |(successes, trials), cell| {
        let level = levels[cell.period as usize];
        (successes + f64::from(cell.successes), trials + level * f64::from(cell.trials))
    })
}

impl<'a> Fit<'a> {
    fn new(table: &'a Table) -> Self {
        let levels = vec![1.0; table.periods];
        let (successes, trials) = totals(&table.cells, &levels);
        let scatter = Scatter { base: USUAL_BASE_SPREAD.powi(2), lift: USUAL_LIFT_SPREAD.powi(2) };
        let mut fit = Self {
            table,
            nodes: vec![NodeState::default(); table.parents.len()],
            pairs: Vec::new(),
            inboxes: Vec::new(),
            scatters: [scatter; DEPTHS],
            levels,
            pooled_rate: (successes + 1.0) / (trials + 2.0),
            period_variances: vec![0.0; table.live.len()],
        };
        fit.lay_out();
        if let Some(Held { root, scatters, period_variances, .. }) = table.held.clone() {
            (fit.scatters, fit.period_variances) = (scatters, period_variances);
            for (pair, Marginal { effect, variance }) in fit.pairs.iter_mut().zip(root.variants) {
                (pair.effect, pair.variance) = (effect, variance);
            }
        }
        fit
    }

    /// Makes a pair for each variant that a node's subtree has shown, at a rough first estimate.
    fn lay_out(&mut self) {
        let table = self.table;
        let mut inner: Vec<(u32, u32)> = (0..table.live.len() as u32).map(|k| (0, k)).collect();
        let mut known = rustc_hash::FxHashSet::from_iter(inner.iter().copied());
        for leaf in 1..self.nodes.len() {
            self.nodes[leaf].depth = self.nodes[table.parents[leaf] as usize].depth + 1;
            for cells in table.by_variant(leaf) {
                let mut pair = (table.parents[leaf], cells[0].variant);
                while known.insert(pair) {
                    inner.push(pair);
                    pair.0 = table.parents[pair.0 as usize];
                }
            }
        }
        inner.sort_unstable();
        self.inboxes = vec![Inbox::default(); inner.len()];
        let leaf_pairs: usize = (0..self.nodes.len()).map(|i| table.by_variant(i).count()).sum();
        self.pairs.reserve_exact(inner.len() + leaf_pairs);
        for pairs in inner.chunk_by(|a, b| a.0 == b.0) {
            self.push(pairs[0].0 as usize, pairs.iter().map(|pair| (pair.1, 1.0)));
        }
        for leaf in (1..self.nodes.len()).filter(|&leaf| !table.cells_of(leaf).is_empty()) {
            let pooled = self.pooled_rate;
            let (successes, trials) = totals(table.cells_of(leaf), &self.levels);
            let base = (successes + 4.0) / (trials * pooled + 4.0);
            let ones = std::mem::take(&mut self.levels);
            let guesses = table.by_variant(leaf).map(|cells| {
                let (successes, trials) = totals(cells, &ones);
                (cells[0].variant, base * (successes + 20.0) / (trials * pooled * base + 20.0))
            });
            self.push(leaf, guesses);
            self.levels = ones;
        }
    }

    fn push(&mut self, node: usize, guesses: impl Iterator<Item = (u32, f64)>) {
        let parent = span(&self.nodes[self.table.parents[node] as usize].pairs);
        let start = self.pairs.len() as u32;
        for (variant, ratio) in guesses {
            let place = self.pairs[parent.clone()].partition_point(|pair| pair.variant < variant);
            self.pairs.push(PairState {
                variant,
                above: (parent.start + place) as u32,
                effect: Effect { mean: (self.pooled_rate * ratio).ln(), lean: 0.0 },
                ..PairState::default()
            });
        }
        self.nodes[node].pairs = start..self.pairs.len() as u32;
    }

    fn scatter(&self, node: usize) -> Scatter {
        self.scatters[usize::from(self.nodes[node].depth) - 1]
    }

    fn own_variance(&self, node: usize, pair: usize) -> f64 {
        self.scatter(node).own_variance(self.pairs[pair].effect.lean, self.nodes[node].base.lean)
    }

    fn edge(&self, node: usize) -> Edge {
        let pairs = self.pairs[span(&self.nodes[node].pairs)].iter();
        let readings =
            pairs.map(|pair| (pair.reading, self.pairs[pair.above as usize].effect.mean));
        Edge::new(readings, self.nodes[node].common_error, self.scatter(node))
    }

    /// Compares the variants within periods, with each trial weighted by how well its segment
    /// converts. Returns the root mean square change of the log levels.
    fn update_levels(&mut self) -> f64 {
        let (table, variants) = (self.table, self.table.live.len());
        if table.periods < 2 {
            return 0.0;
        }
        let mut observations: Vec<Observation> = (0..table.periods * variants)
            .map(|i| (i / variants, i % variants))
            .map(|(period, variant)| Observation { period, variant, trials: 0.0, successes: 0.0 })
            .collect();
        let mut trials = vec![0.0; table.periods];
        for node in 1..self.nodes.len() {
            for (pair, cells) in span(&self.nodes[node].pairs).zip(table.by_variant(node)) {
                let variant = cells[0].variant as usize;
                let relative = self.pairs[pair].effect.mean - self.pairs[variant].effect.mean;
                let weight = (relative + self.own_variance(node, pair) / 2.0).exp();
                for cell in cells {
                    let observation = &mut observations[cell.period as usize * variants + variant];
                    observation.trials += weight * f64::from(cell.trials);
                    observation.successes += f64::from(cell.successes);
                    trials[cell.period as usize] += f64::from(cell.trials);
                }
            }
        }
        // The other branches take part as one more variant, which is not live.
        let others = table.held.iter().flat_map(|held| &held.others);
        for (period, &(successes, weight)) in others.enumerate() {
            observations.push(Observation { period, variant: variants, trials: weight, successes });
            trials[period] += weight;
        }
        let mut live = table.live.clone();
        live.extend(table.held.as_ref().map(|_| false));
        let comparison = same_period::compare(&observations, table.periods, &live);
        for (variant, evidence) in comparison.evidence[..variants].iter().enumerate() {
            let variance_at = |weight: f64| 1.0 / (weight * evidence.successes + 1.0);
            let least = table.held.as_ref().map_or(0.0, |held| held.period_variances[variant]);
            self.period_variances[variant] =
                least.max(variance_at(evidence.weight) - variance_at(1.0));
        }
        let total = trials.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let mean: f64 = comparison.levels.iter().zip(&trials).map(|(m, n)| m * n / total).sum();
        let mut change = 0.0;
        for ((level, new), trials) in self.levels.iter_mut().zip(comparison.levels).zip(trials) {
            let new = if mean > 0.0 { new / mean } else { 1.0 };
            change += trials / total * (new / *level).ln().powi(2);
            *level = new;
        }
        change.sqrt()
    }

    /// Renews every reading, and with them the variances. Returns their largest relative change.
    fn sweep_up(&mut self) -> f64 {
        let mut scores = [(Score::default(), Score::default()); DEPTHS];
        let siblings: Vec<f64> =
            self.nodes.iter_mut().map(|node| std::mem::take(&mut node.base_curvature)).collect();
        self.inboxes.fill(Inbox::default());
        for node in (1..self.nodes.len()).rev() {
            if self.table.cells_of(node).is_empty() {
                self.read_children(node);
            } else {
                self.read_cells(node);
            }
            let (edge, scatter) = (self.edge(node), self.scatter(node));
            let (base_score, lift_score) = &mut scores[usize::from(self.nodes[node].depth) - 1];
            for pair in &self.pairs[span(&self.nodes[node].pairs)] {
                let above = &self.pairs[pair.above as usize];
                let slope = edge.slope(pair.reading, above.effect.mean);
                let (curvature, reach) =
                    (edge.curvature(pair.reading), pair.reading.reach(scatter));
                let inbox = &mut self.inboxes[pair.above as usize];
                inbox.slope += slope;
                inbox.curvature += curvature;
                inbox.reach += reach;
                // The parent was fitted to this child too, which uses up part of its residual.
                lift_score.add(slope, curvature * (1.0 - reach * above.variance).max(0.0), reach);
            }
            let (parent, curvature) = (self.table.parents[node] as usize, edge.base_curvature());
            self.nodes[parent].base_curvature += curvature;
            let left = (1.0 - curvature / siblings[parent]).max(0.0);
            base_score.add(edge.base_slope(), curvature * left, curvature);
        }
        if self.table.held.is_some() {
            return 0.0;
        }
        self.read_children(0);
        // Residuals mean nothing until the parents have been fitted once.
        if siblings[0] == 0.0 {
            return if self.nodes[0].base_curvature == 0.0 { 0.0 } else { 1.0 };
        }
        let mut change: f64 = 0.0;
        for (scatter, (base, lift)) in self.scatters.iter_mut().zip(scores) {
            let old = *scatter;
            scatter.base = base.improve(old.base, USUAL_BASE_SPREAD);
            scatter.lift = lift.improve(old.lift, USUAL_LIFT_SPREAD);
            change = change.max((scatter.base / old.base).ln().abs());
            change = change.max((scatter.lift / old.lift).ln().abs());
        }
        change
    }

    fn read_cells(&mut self, leaf: usize) {
        for (pair, cells) in span(&self.nodes[leaf].pairs).zip(self.table.by_variant(leaf)) {
            let (successes, trials) = totals(cells, &self.levels);
            let (mean, variance) = (self.pairs[pair].effect.mean, self.own_variance(leaf, pair));
            self.pairs[pair].reading =
                Reading::of(successes, trials, mean, variance, self.table.binomial);
        }
    }

    /// Sums the children up as one reading for each variant and one error common to them. A
    /// variant that the children seldom showed beside others gets a reading that much weaker.
    fn read_children(&mut self, node: usize) {
        let pairs = span(&self.nodes[node].pairs);
        let base_curvature = self.nodes[node].base_curvature;
        if base_curvature <= 0.0 {
            return;
        }
        let common_error = |precision: f64| (1.0 / base_curvature - 1.0 / precision).max(1e-12);
        let inboxes = &self.inboxes[pairs.clone()];
        let reach: f64 = inboxes.iter().map(|inbox| inbox.reach).sum();
        let shared = reach + 1.0 / common_error(reach);
        let precision =
            |inbox: &Inbox| (inbox.curvature / (1.0 - inbox.reach / shared)).min(inbox.reach);
        let error = common_error(inboxes.iter().map(precision).sum());
        let slope: f64 = inboxes.iter().map(|inbox| inbox.slope).sum();
        for (pair, inbox) in self.pairs[pairs].iter_mut().zip(inboxes) {
            let precision = precision(inbox);
            let own = if precision > 0.0 { inbox.slope / precision } else { 0.0 };
            pair.reading = Reading { value: pair.effect.mean + own + error * slope, precision };
        }
        self.nodes[node].common_error = error;
    }

    /// Renews every mean. Returns the root mean square of their steps, in standard deviations.
    fn sweep_down(&mut self) -> f64 {
        let mut squares = if self.table.held.is_some() { 0.0 } else { self.solve_root() };
        for node in 1..self.nodes.len() {
            let (edge, scatter) = (self.edge(node), self.scatter(node));
            self.nodes[node].base = edge.base();
            for index in span(&self.nodes[node].pairs) {
                let above = self.pairs[self.pairs[index].above as usize];
                let pair = &mut self.pairs[index];
                let Effect { mean, lean } = edge.effect(pair.reading, above.effect.mean);
                pair.variance = scatter.lift * lean + lean * lean * above.variance;
                squares += (mean - pair.effect.mean).powi(2) / pair.variance;
                pair.effect = Effect { mean: step_towards(pair.effect.mean, mean), lean };
            }
        }
        // A twentieth of a standard deviation counts as settled.
        (squares / self.pairs.len() as f64).sqrt() / 50.0
    }

    fn solve_root(&mut self) -> f64 {
        let pairs = &mut self.pairs[..self.table.live.len()];
        let priors: Vec<Reading> = (pairs.iter().zip(&self.table.priors))
            .map(|(pair, prior)| {
                let (successes, trials) = prior.unwrap_or((1.0, 1.0 / self.pooled_rate));
                Reading::of(successes, trials, pair.effect.mean, 0.0, false)
            })
            .collect();
        let (mut reach, mut pull) = (0.0, 0.0);
        for (PairState { reading, .. }, prior) in pairs.iter().zip(&priors) {
            let both = reading.precision * prior.precision / (reading.precision + prior.precision);
            reach += both;
            pull += both * (reading.value - prior.value);
        }
        let error = self.nodes[0].common_error;
        let shared = pull * error / (reach * error + 1.0);
        let mut squares = 0.0;
        for (pair, prior) in pairs.iter_mut().zip(priors) {
            pair.variance = 1.0 / (pair.reading.precision + prior.precision);
            let own = pair.reading.precision * (pair.reading.value - shared);
            let mean = (own + prior.precision * prior.value) * pair.variance;
            squares += (mean - pair.effect.mean).powi(2) / pair.variance;
            pair.effect.mean = step_towards(pair.effect.mean, mean);
        }
        squares
    }

    fn into_tree(self) -> Tree {
        let pairs = self.pairs.iter().map(|pair| Pair {
            variant: pair.variant,
            mean: pair.effect.mean as f32,
            lean: pair.effect.lean as f32,
        });
        let nodes = self.nodes.iter().enumerate().map(|(index, node)| Node {
            parent: self.table.parents[index],
            pairs: node.pairs.clone(),
            base: node.base.mean as f32,
            base_lean: node.base.lean as f32,
            trials: self.table.cells_of(index).iter().map(|cell| cell.trials).sum(),
        });
        let root = (self.pairs[..self.table.live.len()].iter())
            .map(|&PairState { effect, variance, .. }| Marginal { effect, variance });
        Tree {
            nodes: nodes.collect(),
            pairs: pairs.collect(),
            root: match &self.table.held {
                Some(held) => held.root.clone(),
                None => Standing::root(root, self.nodes[0].common_error),
            },
            period_variances: self.period_variances,
            scatters: self.scatters,
            levels: self.levels,
            binomial: self.table.binomial,
            pooled_rate: self.pooled_rate,
        }
    }
}
