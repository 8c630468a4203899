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
    let model = models.of(top);
    let overall = leader(experiment, model, model.above(&model.scores.tree, top));
    let Some(top) = segments.find(top) else { return Vec::new() };
    let key = |node: &SegmentNode| match order {
        SegmentOrder::Traffic => node.exposures as f64,
        SegmentOrder::Difference => {
            summarise(experiment, models, node, overall).differs_probability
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
    page.map(|(_, node)| summarise(experiment, models, &segments.nodes[node], overall)).collect()
}

/// `overall` is the index of the live variant that leads above all that are listed.
fn summarise(
    experiment: &Experiment,
    models: &CurrentModels,
    node: &SegmentNode,
    overall: usize,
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
        differs_probability: (1.0 - wins[parents_leader].min(wins[overall])).max(0.0),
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
    let tree = &model.scores.tree;
    let (own, above) = match model.group(path.as_bytes()).zip(path.parent()) {
        Some((group, parent)) => {
            (beliefs(experiment, model, tree.posterior(group)), model.above(tree, &parent))
        }
        None => (model.scores(path, variants()).collect(), model.above(tree, path)),
    };
    (Contest::of(&own, direction).win_probability, leader(experiment, model, above))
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
