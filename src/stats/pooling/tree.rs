//! The fitted tree, from which any node's posterior is read in a few operations per variant.

use std::ops::Range;

use smallvec::SmallVec;

use super::message::{Edge, Effect, Reading, Scatter, step_towards};

/// Three parts of a path, and a leaf for the visitors of a node that also has children.
pub(super) const DEPTHS: usize = 4;

#[derive(Debug)]
pub(super) struct Node {
    pub parent: u32,
    pub pairs: Range<u32>,
    pub base: f32,
    pub base_lean: f32,
    pub trials: f32,
}

#[derive(Debug)]
pub(super) struct Pair {
    pub variant: u32,
    pub mean: f32,
    pub lean: f32,
}

#[derive(Debug)]
pub struct Tree {
    pub(super) nodes: Vec<Node>,
    pub(super) pairs: Vec<Pair>,
    pub(super) root: Standing,
    pub(super) scatters: [Scatter; DEPTHS],
    /// What each variant's log rate is unsure by because it seldom shared a period with the others.
    pub(super) period_variances: Vec<f64>,
    pub(super) binomial: bool,
    /// The rate of all trials together.
    pub(super) pooled_rate: f64,
    /// Each period's level. Their mean, weighted by trials, is 1.
    pub levels: Vec<f64>,
}

/// The posterior of every variant's log rate at one node.
#[derive(Clone, Debug)]
pub struct Standing {
    pub(super) variants: SmallVec<[Marginal; 4]>,
    pub(super) depth: usize,
    base_lean: f64,
    base_variance: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Marginal {
    pub effect: Effect,
    pub variance: f64,
}

/// A belief about one rate, by its moments.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    /// The relative variance that matters when variants are compared.
    pub relative_variance: f64,
    /// Further relative variance, from an error that all variants share.
    pub shared_variance: f64,
}

impl Standing {
    pub(super) fn root(variants: impl Iterator<Item = Marginal>, base_variance: f64) -> Self {
        Self { variants: variants.collect(), depth: 0, base_lean: 0.0, base_variance }
    }
}

impl Tree {
    pub fn standing(&self, node: usize) -> Standing {
        let mut standing = Standing { variants: self.root.variants[..].into(), ..self.root };
        self.descend_to(node, &mut standing);
        standing
    }

    /// Takes the root's `standing` down to `node`.
    fn descend_to(&self, node: usize, standing: &mut Standing) {
        if node > 0 {
            let Node { parent, pairs, base, base_lean, .. } = &self.nodes[node];
            self.descend_to(*parent as usize, standing);
            let seen = self.pairs[pairs.start as usize..pairs.end as usize].iter().map(|pair| {
                (pair.variant as usize, Effect { mean: pair.mean.into(), lean: pair.lean.into() })
            });
            self.descend(
                standing,
                Effect { mean: (*base).into(), lean: (*base_lean).into() },
                seen,
            );
        }
    }

    /// The standing of a child of `parent` that has seen nothing yet.
    pub fn fresh_child(&self, mut parent: Standing) -> Standing {
        self.descend(&mut parent, Effect { mean: 0.0, lean: 1.0 }, std::iter::empty());
        parent
    }

    /// The standing of a leaf under `parent` with these `(variant, successes, trials)`, ordered by
    /// variant, the rest of the tree held as it is. The trials are already weighted by level.
    pub fn leaf(&self, mut parent: Standing, counts: &[(usize, f64, f64)]) -> Standing {
        let scatter = self.scatter_below(&parent);
        let above = |variant: usize| parent.variants[variant].effect.mean;
        let mut base = Effect { mean: 0.0, lean: 1.0 };
        let mut effects: Vec<Effect> =
            counts.iter().map(|count| Effect { mean: above(count.0), lean: 1.0 }).collect();
        let mut readings = Vec::with_capacity(counts.len());
        for _ in 0..30 {
            readings.clear();
            readings.extend(counts.iter().zip(&effects).map(
                |(&(k, successes, trials), effect)| {
                    let variance = scatter.own_variance(effect.lean, base.lean);
                    (Reading::of(successes, trials, effect.mean, variance, self.binomial), above(k))
                },
            ));
            let edge = Edge::new(readings.iter().copied(), 0.0, scatter);
            base = edge.base();
            let mut moved: f64 = 0.0;
            for (effect, &(reading, above)) in effects.iter_mut().zip(&readings) {
                let Effect { mean, lean } = edge.effect(reading, above);
                moved = moved.max((mean - effect.mean).abs());
                *effect = Effect { mean: step_towards(effect.mean, mean), lean };
            }
            if moved < 1e-3 {
                break;
            }
        }
        self.descend(&mut parent, base, counts.iter().map(|count| count.0).zip(effects));
        parent
    }

    fn descend(
        &self,
        standing: &mut Standing,
        base: Effect,
        seen: impl Iterator<Item = (usize, Effect)>,
    ) {
        let scatter = self.scatter_below(standing);
        let mut seen = seen.peekable();
        for (variant, marginal) in standing.variants.iter_mut().enumerate() {
            let unseen = Effect { mean: marginal.effect.mean + base.mean, lean: 1.0 };
            let effect = seen.next_if(|seen| seen.0 == variant).map_or(unseen, |seen| seen.1);
            let variance = scatter.lift * effect.lean + effect.lean.powi(2) * marginal.variance;
            *marginal = Marginal { effect, variance };
        }
        standing.depth = (standing.depth + 1).min(DEPTHS);
        standing.base_lean = base.lean;
        standing.base_variance =
            scatter.base * base.lean + base.lean.powi(2) * standing.base_variance;
    }

    pub(super) fn scatter_below(&self, standing: &Standing) -> Scatter {
        self.scatters[standing.depth.min(DEPTHS - 1)]
    }

    pub fn estimate(&self, standing: &Standing, variant: usize) -> Estimate {
        let Marginal { effect, variance } = standing.variants[variant];
        let own = match standing.depth {
            0 => 0.0,
            depth => self.scatters[depth - 1].own_variance(effect.lean, standing.base_lean),
        };
        Estimate {
            mean: (effect.mean + own / 2.0).exp(),
            relative_variance: variance + self.period_variances[variant],
            shared_variance: effect.lean.powi(2) * standing.base_variance,
        }
    }
}
