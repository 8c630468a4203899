//! The fitted tree, from which any node's posterior is read in a few operations per variant.

use std::ops::Range;

use super::data::{FixedRoot, TreeData};
use super::message::{Edge, Effect, Message, VarianceComponents, step_towards};
use super::posterior::{DEPTHS, Marginal, NodePosterior, RateMoments};
use super::time_effects::TimeEffects;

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
    /// For each period, and in it each variant: its mean rate among the visitors that it was shown to.
    pub(super) shown_rates: Vec<f32>,
    /// The mean time effect, weighted by those rates. It is not 1 if good segments came at good times.
    pub(super) mean_time_effect: f64,
    /// The precision that each variant's log rate would have if all its visitors were in one segment.
    pub(super) precisions: Vec<f64>,
    pub(super) binomial: bool,
    /// The rate of all trials together.
    pub(super) pooled_rate: f64,
    pub time_effects: TimeEffects,
}

impl Tree {
    pub fn posterior(&self, node: usize) -> NodePosterior {
        let mut posterior = NodePosterior { variants: self.root.variants[..].into(), ..self.root };
        self.descend_to(node, &mut posterior);
        posterior
    }

    /// Gives `data` the root and the variances of this tree. For each period that it knows, `periods`
    /// gives its index there and the trials of all branches together.
    pub fn fix_root_of(
        &self,
        data: &mut TreeData,
        periods: impl Iterator<Item = Option<(usize, f64)>>,
    ) {
        let mut own = vec![0.0; data.series.len()];
        data.cells.iter().for_each(|cell| own[cell.period as usize] += f64::from(cell.trials));
        let others = periods.zip(own).map(|(period, own)| {
            period.map_or((0.0, 0.0), |(place, trials)| {
                let trials = (trials - own).max(0.0);
                (trials * self.time_effects.overall[place] * self.pooled_rate, trials)
            })
        });
        data.fixed_root = Some(FixedRoot {
            root: self.root.clone(),
            components: self.components,

            others: others.collect(),
        });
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
            relative_variance: variance,
            shared_variance: effect.shrinkage.powi(2) * posterior.base_variance,
        }
    }
}
