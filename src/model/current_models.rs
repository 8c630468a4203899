//! The models that are in use for an experiment's segments.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{DataWindow, SegmentModel};
use crate::base::{Segment, Timestamp, VariantNo};
use crate::counts::{ExperimentCounts, Timeline};
use crate::experiment::Experiment;

/// The root is out of date once this share of a variant's evidence is new. That much moves a belief
/// by about a fifth of its standard deviation.
const NEW_SHARE: f64 = 0.05;
/// Fewer new conversions than this, seen or expected, tell little whatever their share.
const FEWEST_NEW: f64 = 5.0;

#[derive(Clone, Debug)]
pub struct CurrentModels {
    pub whole: Arc<SegmentModel>,
    /// A later fit of the branches that have had counts since.
    pub part: Option<Arc<SegmentModel>>,
}

impl From<SegmentModel> for CurrentModels {
    fn from(whole: SegmentModel) -> Self {
        Self { whole: Arc::new(whole), part: None }
    }
}

impl CurrentModels {
    /// The latest fit that covers `segment`.
    pub fn of(&self, segment: &Segment) -> &SegmentModel {
        let covers =
            |part: &&SegmentModel| segment.branch().and_then(|path| part.node(path)).is_some();
        self.part.as_deref().filter(covers).unwrap_or(&self.whole)
    }

    /// Brings the `changed` segments up to date, and holds their groups as they are.
    pub fn refresh(&self, experiment: &Experiment, counts: &ExperimentCounts, changed: &[u32]) {
        let Some(segments) = counts.segments.as_ref().filter(|_| !changed.is_empty()) else {
            return;
        };
        for model in self.part.iter().chain([&self.whole]) {
            let changed = changed.iter().map(|&index| &segments.nodes[index as usize]);
            let own = changed.filter(|node| std::ptr::eq(self.of(&node.path), &**model));
            model.refresh(experiment, &counts.timeline, own);
        }
    }

    /// Whether so much has changed that the root must be fitted again.
    pub fn is_root_stale(
        &self,
        experiment: &Experiment,
        timeline: &Timeline,
        now: Timestamp,
    ) -> bool {
        if experiment.version() != self.whole.context.version {
            return true;
        }
        let mut weighted: FxHashMap<VariantNo, (f64, f64)> = FxHashMap::default();
        for period in &timeline.periods {
            let weight = DataWindow::Present(now).weight(period, experiment);
            for (variant, tally) in &period.tallies {
                let sum = weighted.entry(*variant).or_default();
                sum.0 += weight * tally.conversions as f64;
                sum.1 += weight * tally.exposures as f64;
            }
        }
        let (layout, total) = (&self.whole.layout, timeline.total());
        let rate = (total.conversions as f64 + 1.0) / (total.exposures as f64 + 1.0);
        let is_much = |new: f64, all: f64| new >= (NEW_SHARE * all).max(FEWEST_NEW);
        timeline.by_variant().into_iter().any(|(variant, now)| {
            let Some(then) = layout.columns.get(&variant) else { return false };
            let (conversions, exposures) = weighted[&variant];
            let new = |now: u64, then: u64| now.saturating_sub(then) as f64;
            is_much(new(now.conversions, then.total.conversions), conversions)
                || is_much(rate * new(now.exposures, then.total.exposures), rate * exposures)
        })
    }
}
