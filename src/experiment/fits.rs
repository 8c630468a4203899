//! The fits that are in force for an experiment's segments, and what its counts have outgrown.

use std::sync::Arc;

use super::census::Counted;
use super::{Experiment, History, Pooled, Segment, Tally};

/// A fit is outgrown where this share of the evidence is new. Less moves a belief by about a fifth
/// of its spread.
pub const NEW_SHARE: f64 = 0.05;
/// Fewer new conversions than this, seen or expected, are outweighed by the prior.
const FEWEST_NEW: f64 = 5.0;

#[derive(Clone, Debug)]
pub struct Fits {
    pub whole: Arc<Pooled>,
    /// A later fit of some of the widest groups alone.
    pub part: Option<Arc<Pooled>>,
}

/// What needs to be fitted again.
#[derive(Debug, PartialEq, Eq)]
pub enum Outgrown {
    Nothing,
    /// For [`super::Census::take_part`].
    Part(Vec<usize>),
    Whole,
}

impl From<Pooled> for Fits {
    fn from(whole: Pooled) -> Self {
        Self { whole: Arc::new(whole), part: None }
    }
}

impl Fits {
    /// The latest fit that covers `segment`.
    pub fn of(&self, segment: &Segment) -> &Pooled {
        let covers = |part: &&Pooled| segment.widest().and_then(|top| part.group(top)).is_some();
        self.part.as_deref().filter(covers).unwrap_or(&self.whole)
    }

    /// Brings the `changed` segments up to date, and holds their groups as they are.
    pub fn freshen(&self, experiment: &Experiment, history: &History, changed: &[u32]) {
        let Some(segments) = history.segments.as_ref().filter(|_| !changed.is_empty()) else {
            return;
        };
        for pooled in self.part.iter().chain([&self.whole]) {
            let changed = changed.iter().map(|&index| &segments.nodes[index as usize]);
            let own = changed.filter(|node| std::ptr::eq(self.of(&node.path), &**pooled));
            pooled.freshen(experiment, &history.timeline, own);
        }
    }

    pub fn outgrown(&self, experiment: &Experiment, history: &History) -> Outgrown {
        let is_same = experiment.revision == self.whole.layout.revision;
        let (timeline, Some(segments)) =
            (&history.timeline, history.segments.as_ref().filter(|_| is_same))
        else {
            return Outgrown::Whole;
        };
        let total = timeline.total();
        let rate = (total.conversions as f64 + 1.0) / (total.exposures as f64 + 1.0);
        let has_grown = |then: Option<&Counted>, now: Tally| {
            let then = then.map(|counted| counted.total).unwrap_or_default();
            let grew = |then: f64, now: f64| now - then >= (NEW_SHARE * now).max(FEWEST_NEW);
            grew(then.conversions as f64, now.conversions as f64)
                || grew(rate * then.exposures as f64, rate * now.exposures as f64)
        };
        let (columns, totals) = (&self.whole.layout.columns, timeline.by_variant());
        let now = |variant| totals.get(variant).copied().unwrap_or_default();
        if columns.iter().any(|(variant, then)| has_grown(Some(then), now(variant))) {
            return Outgrown::Whole;
        }

        let (nodes, mut is_any) = (&segments.nodes, false);
        let mut inside = vec![false; nodes.len()];
        for (index, node) in nodes.iter().enumerate().skip(1).filter(|(_, node)| node.children > 0)
        {
            let pooled = self.of(&node.path);
            let then = pooled.layout.groups.get(&pooled.layout.digest(node.path.as_bytes()));
            let (has_grown, top) = (has_grown(then, node.total()), node.parent as usize);
            is_any |= has_grown;
            // The new part replaces the old one, so it takes in the old one's groups.
            inside[if top == 0 { index } else { top }] |=
                has_grown || !std::ptr::eq(pooled, &*self.whole);
        }
        if !is_any {
            return Outgrown::Nothing;
        }
        let part = (0..nodes.len()).filter(|&index| {
            inside[index] |= inside[nodes[index].parent as usize];
            inside[index] || index == 0
        });
        let part: Vec<usize> = part.collect();
        if part.len() > nodes.len() / 2 { Outgrown::Whole } else { Outgrown::Part(part) }
    }
}
