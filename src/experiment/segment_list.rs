//! Listing an experiment's segments, the busiest or the most distinctive first.

use super::{Experiment, Fits, Id, Segment, Segments};
use crate::stats::pooling::Standing;
use crate::stats::{Beta, Contest};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SegmentOrder {
    #[default]
    Traffic,
    /// By the probability that a segment's best variant is not its parent's leader.
    Difference,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SegmentSummary {
    pub segment: Segment,
    pub exposures: u64,
    pub conversions: u64,
    pub children: u32,
    pub leader: Id,
    pub win_probability: f64,
    pub differs_probability: f64,
}

impl Fits {
    /// The segments below `top`, at any depth, in `order`. Only the first `count` are sorted and kept.
    pub fn rank(
        &self,
        experiment: &Experiment,
        segments: &Segments,
        top: usize,
        order: SegmentOrder,
        count: usize,
    ) -> Vec<usize> {
        let key = |node: usize| match order {
            SegmentOrder::Traffic => segments.nodes[node].exposures as f64,
            SegmentOrder::Difference => self.distinctness(experiment, segments, node),
        };
        let mut ranked: Vec<(f64, usize)> =
            segments.subtree(top).into_iter().skip(1).map(|node| (key(node), node)).collect();
        let ahead = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        if count < ranked.len() {
            ranked.select_nth_unstable_by(count, ahead);
            ranked.truncate(count);
        }
        ranked.sort_unstable_by(ahead);
        ranked.into_iter().map(|ranked| ranked.1).collect()
    }

    pub fn summarise(
        &self,
        experiment: &Experiment,
        segments: &Segments,
        node: usize,
    ) -> SegmentSummary {
        let (beliefs, inherited) = self.beside_parent(experiment, segments, node);
        let wins = Contest::of(&beliefs, experiment.settings.goal.direction()).win_probability;
        let leader = crate::stats::Direction::Maximize.best(wins.iter().copied());
        let node = &segments.nodes[node];
        SegmentSummary {
            segment: node.path.clone(),
            exposures: node.exposures,
            conversions: node.conversions,
            children: node.children,
            leader: experiment.variants[experiment.variants.live()[leader]].id.clone(),
            win_probability: wins[leader],
            differs_probability: (1.0 - wins[inherited]).max(0.0),
        }
    }

    fn distinctness(&self, experiment: &Experiment, segments: &Segments, node: usize) -> f64 {
        let (beliefs, inherited) = self.beside_parent(experiment, segments, node);
        -Contest::of(&beliefs, experiment.settings.goal.direction()).win_probability[inherited]
    }

    /// A segment's beliefs about the live variants, and which of them leads in its parent.
    fn beside_parent(
        &self,
        experiment: &Experiment,
        segments: &Segments,
        node: usize,
    ) -> (Vec<Beta>, usize) {
        let variants = || experiment.variants.live().iter().map(|&k| &experiment.variants[k]);
        let path = &segments.nodes[node].path;
        let pooled = self.of(path);
        let (layer, tree) = (&pooled.scores, &pooled.scores.tree);
        let beliefs = |standing: Standing| -> Vec<Beta> {
            let of = |column| tree.estimate(&standing, column);
            variants().map(|variant| layer.belief(pooled.estimate(layer, variant, of))).collect()
        };
        let (own, above) = match pooled.group(path.as_bytes()).zip(path.parent()) {
            Some((group, parent)) => (beliefs(tree.standing(group)), pooled.above(tree, &parent)),
            None => (pooled.scores(path, variants()).collect(), pooled.above(tree, path)),
        };
        (
            own,
            experiment
                .settings
                .goal
                .direction()
                .best(beliefs(above).iter().map(|belief| belief.mean())),
        )
    }
}
