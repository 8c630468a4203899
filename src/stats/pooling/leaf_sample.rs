//! Questions about a whole group of segments, answered from a bounded sample of its leaves.

use std::collections::BTreeMap;

use super::{NodePosterior, RateMoments, Tree};
use crate::stats::Direction;

/// A group's figures are estimated from about this many of its segments.
const SIZE: usize = 1_000;

/// A sampled leaf, or one of its ancestors.
struct SampledNode {
    node: usize,
    parent: usize,
    posterior: NodePosterior,
    /// The weights that the variants' own counts have here, added up.
    own_weights: f64,
    /// The trials that this member stands for; none if it is only an ancestor.
    trials: f64,
}

impl SampledNode {
    /// The weight of the parent in a variant's standing here. However many visitors it had, its
    /// standing is known only as well as the others are. That matters less the larger this node's
    /// `share` of the traffic is, since the others' own variances then cover it.
    fn shrinkage(&self, variant: usize, share: f64) -> f64 {
        let (variants, own) = (
            self.posterior.variants.len() as f64,
            self.posterior.variants[variant].effect.shrinkage,
        );
        let compared = (1.0 - own) * (1.0 - (1.0 - own) / self.own_weights.max(f64::MIN_POSITIVE));
        let of_contrast = 1.0 - compared * variants / (variants - 1.0).max(1.0);
        own + (1.0 - share * share).max(0.0) * (of_contrast - own).max(0.0)
    }
}

/// Leaves sampled in proportion to their traffic. Large ones are certain to be in it.
pub struct LeafSample<'a> {
    tree: &'a Tree,
    /// The root first, and parents before children.
    members: Vec<SampledNode>,
}

impl<'a> LeafSample<'a> {
    /// Samples the leaves under `top`, or takes them all if they are few.
    pub fn new(tree: &'a Tree, top: usize) -> Self {
        let mut inside = vec![false; tree.nodes.len()];
        let mut leaves = Vec::new();
        for (index, node) in tree.nodes.iter().enumerate().skip(top) {
            inside[index] = index == top || inside[node.parent as usize];
            if inside[index] && node.trials > 0.0 {
                leaves.push((index, f64::from(node.trials)));
            }
        }
        let total: f64 = leaves.iter().map(|leaf| leaf.1).sum();
        let stride = if leaves.len() > SIZE { total / SIZE as f64 } else { 0.0 };
        let mut chosen = BTreeMap::from([(0, 0.0)]);
        let mut owed = stride / 2.0;
        for (mut node, trials) in leaves {
            if trials < stride {
                owed += trials;
                if owed < stride {
                    continue;
                }
                owed -= stride;
            }
            chosen.insert(node, trials.max(stride));
            while node != 0 {
                node = tree.nodes[node].parent as usize;
                chosen.entry(node).or_insert(0.0);
            }
        }
        let mut members: Vec<SampledNode> = Vec::with_capacity(chosen.len());
        for (node, trials) in chosen {
            let parent = members.partition_point(|m| m.node < tree.nodes[node].parent as usize);
            let posterior = tree.posterior(node);
            let own_weights = posterior.variants.iter().map(|v| 1.0 - v.effect.shrinkage).sum();
            members.push(SampledNode { node, parent, posterior, own_weights, trials });
        }
        Self { tree, members }
    }

    fn sampled(&self) -> impl Iterator<Item = &SampledNode> {
        self.members.iter().filter(|member| member.trials > 0.0)
    }

    /// Each sampled leaf: its node, its posterior, and how many leaves like it it stands for.
    pub fn leaves(&self) -> impl Iterator<Item = (usize, &NodePosterior, f64)> {
        let own = |member: &SampledNode| f64::from(self.tree.nodes[member.node].trials);
        self.sampled().map(move |m| (m.node, &m.posterior, m.trials / own(m)))
    }

    /// The rate that `variant` would have if all the group's visitors were shown it, or `None` if
    /// the group has had no visitors.
    pub fn standardised(&self, variant: usize) -> Option<RateMoments> {
        let trials: f64 = self.sampled().map(|member| member.trials).sum();
        // How much the group's successes move with each member's log rate.
        let mut sensitivities: Vec<f64> = (self.members.iter())
            .map(|member| member.trials * self.tree.estimate(&member.posterior, variant).mean)
            .collect();
        let successes: f64 = sensitivities.iter().sum();
        let mut shares: Vec<f64> =
            self.members.iter().map(|member| member.trials / trials).collect();
        let mut variance = 0.0;
        for (index, member) in self.members.iter().enumerate().rev() {
            let shrinkage = member.shrinkage(variant, shares[index]);
            // The variance that the member does not inherit from its parent.
            let innovation = match member.posterior.depth {
                0 => member.posterior.variants[variant].variance,
                depth => self.tree.components[depth - 1].lift * shrinkage,
            };
            variance += sensitivities[index].powi(2) * innovation;
            sensitivities[member.parent] += sensitivities[index] * shrinkage;
            shares[member.parent] += shares[index];
        }
        (trials > 0.0).then(|| RateMoments {
            mean: successes / trials,
            relative_variance: variance / successes.powi(2),
            shared_variance: 0.0,
        })
    }

    /// How much better it does to show each leaf its own best of `variants` than to show all leaves
    /// the same, as a share of the latter.
    pub fn gain_from_personalising(&self, variants: &[usize], direction: Direction) -> f64 {
        let (mut personalised, mut same) = (0.0, vec![0.0; variants.len()]);
        for member in self.sampled() {
            let successes =
                |&k: &usize| member.trials * self.tree.estimate(&member.posterior, k).mean;
            let own: Vec<f64> = variants.iter().map(successes).collect();
            personalised += own.get(direction.best(own.iter().copied())).unwrap_or(&0.0);
            same.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
        }
        let best = same.get(direction.best(same.iter().copied())).filter(|&&best| best > 0.0);
        best.map_or(0.0, |best| direction.sign() * (personalised / best - 1.0))
    }
}
