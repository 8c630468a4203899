//! Listing an experiment's segments, the busiest or the most distinctive first.

use std::ops::Range;

use crate::base::{Id, Segment};
use crate::counts::{SegmentNode, SegmentTree};
use crate::experiment::Experiment;
use crate::model::{CurrentModels, SegmentModel};
use crate::stats::pooling::NodePosterior;
use crate::stats::{Beta, Contest, Direction};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SegmentOrder {
    #[default]
    Traffic,
    /// By the probability that a segment's best variant is not its parent's leader, or not that of
    /// the segment whose list this is.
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
    let below = &segments.subtree(top)[1..];
    let overall =
        (&segments.nodes[top].path, overall_leader(experiment, models, segments, top, below));
    let key = |node: &SegmentNode| match order {
        SegmentOrder::Traffic => node.exposures as f64,
        SegmentOrder::Difference => {
            summarise(experiment, models, node, overall).differs_probability
        }
    };

    let mut ranked: Vec<(f64, usize)> =
        below.iter().map(|&node| (key(&segments.nodes[node]), node)).collect();
    let ahead = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if ranks.end < ranked.len() {
        ranked.select_nth_unstable_by(ranks.end, ahead);
        ranked.truncate(ranks.end);
    }
    ranked.sort_unstable_by(ahead);
    let page = ranked.into_iter().skip(ranks.start);
    page.map(|(_, node)| summarise(experiment, models, &segments.nodes[node], overall)).collect()
}

/// The index of the live variant that does best for the visitors of the busiest segments just below `top`.
fn overall_leader(
    experiment: &Experiment,
    models: &CurrentModels,
    segments: &SegmentTree,
    top: usize,
    below: &[usize],
) -> usize {
    const BUSIEST: usize = 1_000;
    let depth = segments.nodes[top].path.depth() + 1;
    let mut children: Vec<&SegmentNode> = below
        .iter()
        .map(|&node| &segments.nodes[node])
        .filter(|node| node.path.depth() == depth)
        .collect();
    if children.len() > BUSIEST {
        children.select_nth_unstable_by_key(BUSIEST, |node| std::cmp::Reverse(node.exposures));
        children.truncate(BUSIEST);
    }
    let mut sums = vec![0.0; experiment.variants.live().len()];
    for node in children {
        let (own, _) = beliefs_in(experiment, models, &node.path);
        sums.iter_mut()
            .zip(own)
            .for_each(|(sum, belief)| *sum += belief.mean() * node.exposures as f64);
    }
    experiment.settings.goal.direction().best(sums)
}

/// `overall` is the index of the live variant that leads in `top`, which is above all that are listed.
fn summarise(
    experiment: &Experiment,
    models: &CurrentModels,
    node: &SegmentNode,
    (top, overall): (&Segment, usize),
) -> SegmentSummary {
    let (own, parents_leader) = beliefs_in(experiment, models, &node.path);
    let parents_leader =
        if node.path.parent().as_ref() == Some(top) { overall } else { parents_leader };
    let wins = Contest::of(&own, experiment.settings.goal.direction()).win_probability;
    let leader = Direction::Maximize.best(wins.iter().copied());
    SegmentSummary {
        segment: node.path.clone(),
        exposures: node.exposures,
        conversions: node.conversions,
        children: node.children,
        leader: experiment.variants[experiment.variants.live()[leader]].id.clone(),
        win_probability: wins[leader],
        differs_probability: (1.0 - wins[parents_leader].min(wins[overall])).max(0.0),
    }
}

/// The belief in each live variant in a segment, and which of them leads in its parent.
fn beliefs_in(
    experiment: &Experiment,
    models: &CurrentModels,
    path: &Segment,
) -> (Vec<Beta>, usize) {
    let variants = || experiment.variants.live().iter().map(|&k| &experiment.variants[k]);
    let model = models.of(path);
    let tree = &model.scores.tree;
    let (own, above) = match model.group(path.as_bytes()).zip(path.parent()) {
        Some((group, parent)) => {
            (beliefs(experiment, model, tree.posterior(group)), model.above(tree, &parent))
        }
        None => (model.scores(path, variants()).collect(), model.above(tree, path)),
    };
    (own, leader(experiment, model, above))
}

fn beliefs(experiment: &Experiment, model: &SegmentModel, posterior: NodePosterior) -> Vec<Beta> {
    let (fit, variants) = (&model.scores, &experiment.variants);
    variants
        .live()
        .iter()
        .map(|&k| {
            fit.belief(model.estimate(fit, &variants[k], |column| fit.estimate(&posterior, column)))
        })
        .collect()
}

fn leader(experiment: &Experiment, model: &SegmentModel, posterior: NodePosterior) -> usize {
    experiment
        .settings
        .goal
        .direction()
        .best(beliefs(experiment, model, posterior).iter().map(|belief| belief.mean()))
}
