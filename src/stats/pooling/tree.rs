//! The fitted tree, from which any node's posterior is read in a few operations per variant.

use std::ops::Range;

use smallvec::SmallVec;

use super::message::{Edge, Effect, Message, VarianceComponents, step_towards};

/// Three parts of a path, and a leaf for the visitors of a node that also has children.
pub(super) const DEPTHS: usize = 4;

#[derive(Debug)]
pub(super) struct FittedNode {
    pub parent: u32,
    pub pairs: Range<u32>,
    pub base: f32,
    pub base_shrinkage: f32,
    pub trials: f32,
}

#[derive(Debug)]
pub(super) struct Pair {
    pub variant: u32,
    pub mean: f32,
    pub shrinkage: f32,
}

#[derive(Debug)]
pub struct Tree {
    pub(super) nodes: Vec<FittedNode>,
    pub(super) pairs: Vec<Pair>,
    pub(super) root: NodePosterior,
    pub(super) components: [VarianceComponents; DEPTHS],
    /// The extra variance of each variant's log rate, if it seldom shared a period with the others.
    pub(super) period_variances: Vec<f64>,
    pub(super) binomial: bool,
    /// The rate of all trials together.
    pub(super) pooled_rate: f64,
    /// Each period's time effect. Their mean, weighted by trials, is 1.
    pub time_effects: Vec<f64>,
}

/// The posterior of every variant's log rate at one node.
#[derive(Clone, Debug)]
pub struct NodePosterior {
    pub(super) variants: SmallVec<[Marginal; 4]>,
    pub(super) depth: usize,
    base_shrinkage: f64,
    base_variance: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Marginal {
    pub effect: Effect,
    pub variance: f64,
}

/// A belief about one rate, by its moments.
#[derive(Clone, Copy, Debug)]
pub struct RateMoments {
    pub mean: f64,
    /// The relative variance that matters when variants are compared.
    pub relative_variance: f64,
    /// Further relative variance, from an error that all variants share.
    pub shared_variance: f64,
}

impl NodePosterior {
    pub(super) fn root(variants: impl Iterator<Item = Marginal>, base_variance: f64) -> Self {
        Self { variants: variants.collect(), depth: 0, base_shrinkage: 0.0, base_variance }
    }
}

impl Tree {
    pub fn posterior(&self, node: usize) -> NodePosterior {
        let mut posterior = NodePosterior { variants: self.root.variants[..].into(), ..self.root };
        self.descend_to(node, &mut posterior);
        posterior
    }

    /// Takes the root's `posterior` down to `node`.
    fn descend_to(&self, node: usize, posterior: &mut NodePosterior) {
        if node > 0 {
            let FittedNode { parent, pairs, base, base_shrinkage, .. } = &self.nodes[node];
            self.descend_to(*parent as usize, posterior);
            let seen = self.pairs[pairs.start as usize..pairs.end as usize].iter().map(|pair| {
                (
                    pair.variant as usize,
                    Effect { mean: pair.mean.into(), shrinkage: pair.shrinkage.into() },
                )
            });
            self.descend(
                posterior,
                Effect { mean: (*base).into(), shrinkage: (*base_shrinkage).into() },
                seen,
            );
        }
    }

    /// The posterior of a child of `parent` that has seen nothing yet.
    pub fn unseen_child(&self, mut parent: NodePosterior) -> NodePosterior {
        self.descend(&mut parent, Effect { mean: 0.0, shrinkage: 1.0 }, std::iter::empty());
        parent
    }

    /// The posterior of a leaf under `parent` with these `(variant, successes, trials)`, ordered by
    /// variant, with the rest of the tree fixed. The trials are already weighted by time effect.
    pub fn leaf(&self, mut parent: NodePosterior, counts: &[(usize, f64, f64)]) -> NodePosterior {
        let variances = self.components_below(&parent);
        let above = |variant: usize| parent.variants[variant].effect.mean;
        let mut base = Effect { mean: 0.0, shrinkage: 1.0 };
        let mut effects: Vec<Effect> =
            counts.iter().map(|count| Effect { mean: above(count.0), shrinkage: 1.0 }).collect();
        let mut messages = Vec::with_capacity(counts.len());
        for _ in 0..30 {
            messages.clear();
            messages.extend(counts.iter().zip(&effects).map(
                |(&(k, successes, trials), effect)| {
                    let variance = variances.own_variance(effect.shrinkage, base.shrinkage);
                    (Message::of(successes, trials, effect.mean, variance, self.binomial), above(k))
                },
            ));
            let edge = Edge::new(messages.iter().copied(), 0.0, variances);
            base = edge.base();
            let mut moved: f64 = 0.0;
            for (effect, &(message, above)) in effects.iter_mut().zip(&messages) {
                let Effect { mean, shrinkage } = edge.effect(message, above);
                moved = moved.max((mean - effect.mean).abs());
                *effect = Effect { mean: step_towards(effect.mean, mean), shrinkage };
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
        posterior: &mut NodePosterior,
        base: Effect,
        seen: impl Iterator<Item = (usize, Effect)>,
    ) {
        let variances = self.components_below(posterior);
        let mut seen = seen.peekable();
        for (variant, marginal) in posterior.variants.iter_mut().enumerate() {
            let unseen = Effect { mean: marginal.effect.mean + base.mean, shrinkage: 1.0 };
            let effect = seen.next_if(|seen| seen.0 == variant).map_or(unseen, |seen| seen.1);
            let variance =
                variances.lift * effect.shrinkage + effect.shrinkage.powi(2) * marginal.variance;
            *marginal = Marginal { effect, variance };
        }
        posterior.depth = (posterior.depth + 1).min(DEPTHS);
        posterior.base_shrinkage = base.shrinkage;
        posterior.base_variance =
            variances.base * base.shrinkage + base.shrinkage.powi(2) * posterior.base_variance;
    }

    pub(super) fn components_below(&self, posterior: &NodePosterior) -> VarianceComponents {
        self.components[posterior.depth.min(DEPTHS - 1)]
    }

    pub fn estimate(&self, posterior: &NodePosterior, variant: usize) -> RateMoments {
        let Marginal { effect, variance } = posterior.variants[variant];
        let own = match posterior.depth {
            0 => 0.0,
            depth => {
                self.components[depth - 1].own_variance(effect.shrinkage, posterior.base_shrinkage)
            }
        };
        RateMoments {
            mean: (effect.mean + own / 2.0).exp(),
            relative_variance: variance + self.period_variances[variant],
            shared_variance: effect.shrinkage.powi(2) * posterior.base_variance,
        }
    }
}
