//! Listing an experiment's segments, the busiest or the most distinctive first.

use std::ops::Range;

use crate::base::{Id, Segment};
use crate::counts::{SegmentNode, SegmentTree};
use crate::experiment::Experiment;
use crate::model::CurrentModels;
use crate::stats::pooling::NodePosterior;
use crate::stats::{Beta, Contest, Direction};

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

/// The segments below `top`, at any depth, that have the given `ranks` in `order`.
pub fn list_segments(
    experiment: &Experiment,
    segments: &SegmentTree,
    models: &CurrentModels,
    top: &Segment,
    order: SegmentOrder,
    ranks: Range<usize>,
) -> Vec<SegmentSummary> {
    let Some(top) = segments.find(top) else { return Vec::new() };
    let key = |node: &SegmentNode| match order {
        SegmentOrder::Traffic => node.exposures as f64,
        SegmentOrder::Difference => {
            let (wins, parents_leader) = win_probabilities(experiment, models, &node.path);
            -wins[parents_leader]
        }
    };
    let below = segments.subtree(top).into_iter().skip(1);
    let mut ranked: Vec<(f64, usize)> =
        below.map(|node| (key(&segments.nodes[node]), node)).collect();
    let ahead = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if ranks.end < ranked.len() {
        ranked.select_nth_unstable_by(ranks.end, ahead);
        ranked.truncate(ranks.end);
    }
    ranked.sort_unstable_by(ahead);
    let page = ranked.into_iter().skip(ranks.start);
    page.map(|(_, node)| summarise(experiment, models, &segments.nodes[node])).collect()
}

fn summarise(
    experiment: &Experiment,
    models: &CurrentModels,
    node: &SegmentNode,
) -> SegmentSummary {
    let (wins, parents_leader) = win_probabilities(experiment, models, &node.path);
    let leader = Direction::Maximize.best(wins.iter().copied());
    SegmentSummary {
        segment: node.path.clone(),
        exposures: node.exposures,
        conversions: node.conversions,
        children: node.children,
        leader: experiment.variants[experiment.variants.live()[leader]].id.clone(),
        win_probability: wins[leader],
        differs_probability: (1.0 - wins[parents_leader]).max(0.0),
    }
}

/// Each live variant's win probability in a segment, and which of them leads in its parent.
fn win_probabilities(
    experiment: &Experiment,
    models: &CurrentModels,
    path: &Segment,
) -> (Vec<f64>, usize) {
    let variants = || experiment.variants.live().iter().map(|&k| &experiment.variants[k]);
    let (model, direction) = (models.of(path), experiment.settings.goal.direction());
    let (fit, tree) = (&model.scores, &model.scores.tree);
    let beliefs = |posterior: NodePosterior| -> Vec<Beta> {
        let of = |column| fit.estimate(&posterior, column);
        variants().map(|variant| fit.belief(model.estimate(fit, variant, of))).collect()
    };
    let (own, above) = match model.group(path.as_bytes()).zip(path.parent()) {
        Some((group, parent)) => (beliefs(tree.posterior(group)), model.above(tree, &parent)),
        None => (model.scores(path, variants()).collect(), model.above(tree, path)),
    };
    let parents_leader = direction.best(beliefs(above).iter().map(|belief| belief.mean()));
    (Contest::of(&own, direction).win_probability, parents_leader)
}
