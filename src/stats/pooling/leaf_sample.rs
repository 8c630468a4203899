//! Questions about a whole group of segments, answered from a bounded sample of its leaves.

use std::collections::BTreeMap;

use super::{NodePosterior, RateMoments, Tree};

/// A sampled leaf, or one of its ancestors.
struct SampledNode {
    node: usize,
    parent: usize,
    posterior: NodePosterior,
    /// The trials that this member stands for; none if it is only an ancestor.
    trials: f64,
}

/// Leaves sampled in proportion to their traffic. Large ones are certain to be in it.
pub struct LeafSample<'a> {
    tree: &'a Tree,
    /// The root first, and parents before children.
    members: Vec<SampledNode>,
}

impl<'a> LeafSample<'a> {
    /// Samples at most about `size` of the leaves under `top`, or takes them all if they are fewer.
    pub fn new(tree: &'a Tree, top: usize, size: usize) -> Self {
        let mut inside = vec![false; tree.nodes.len()];
        let mut leaves = Vec::new();
        for (index, node) in tree.nodes.iter().enumerate().skip(top) {
            inside[index] = index == top || inside[node.parent as usize];
            if inside[index] && node.trials > 0.0 {
                leaves.push((index, f64::from(node.trials)));
            }
        }
        let total: f64 = leaves.iter().map(|leaf| leaf.1).sum();
        let stride = if leaves.len() > size { total / size as f64 } else { 0.0 };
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
            members.push(SampledNode { node, parent, posterior: tree.posterior(node), trials });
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
        let mut variance = 0.0;
        for (index, member) in self.members.iter().enumerate().rev() {
            variance += sensitivities[index].powi(2) * self.innovation(member, variant);
            sensitivities[member.parent] +=
                sensitivities[index] * member.posterior.variants[variant].effect.shrinkage;
        }
        (trials > 0.0).then(|| RateMoments {
            mean: successes / trials,
            relative_variance: variance / successes.powi(2) + self.tree.period_variances[variant],
            shared_variance: 0.0,
        })
    }

    /// The variance of a member's log rate that it does not inherit from its parent.
    fn innovation(&self, member: &SampledNode, variant: usize) -> f64 {
        let marginal = member.posterior.variants[variant];
        match member.posterior.depth {
            0 => marginal.variance,
            depth => self.tree.components[depth - 1].lift * marginal.effect.shrinkage,
        }
    }

    /// The mean rate if each leaf showed the one of `variants` that `best` picks from their rates.
    pub fn personalised(&self, variants: &[usize], best: impl Fn(f64, f64) -> f64) -> f64 {
        let successes = self.sampled().map(|member| {
            let rates = variants.iter().map(|&k| self.tree.estimate(&member.posterior, k).mean);
            member.trials * rates.reduce(&best).unwrap_or(0.0)
        });
        successes.sum::<f64>() / self.sampled().map(|member| member.trials).sum::<f64>()
    }
}
