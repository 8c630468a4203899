//! How a fitted tree numbers an experiment's segments, variants and periods.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;

use super::{Measure, WindowedCounts};
use crate::base::VariantNo;
use crate::counts::{Period, SegmentNode, SegmentTree, Tally, Timeline};
use crate::experiment::Variant;

use crate::stats::pooling::{TreeData, WeightedCell};

#[derive(Debug, Default)]
pub struct TreeLayout {
    /// The maps hold a keyed 64-bit digest of each path, which keeps them small enough for the
    /// processor's cache.
    hasher: RandomState,
    /// The leaf that holds a segment's own visitors. A group with visitors of its own has one too.
    pub leaves: FxHashMap<u64, u32>,
    pub groups: FxHashMap<u64, u32>,
    /// The index in [`SegmentTree`] that each node stands for.
    pub segments: Vec<u32>,
    pub columns: FxHashMap<VariantNo, Indexed>,
    pub periods: FxHashMap<u32, Indexed>,
}

/// A variant's or a period's index in the tree, and its counts at the time of the fit.
#[derive(Clone, Copy, Debug)]
pub struct Indexed {
    pub index: usize,
    pub total: Tally,
}

/// A node's parent, and the segment whose own counts it holds if it is a leaf.
pub type InputNode<'a> = (u32, Option<&'a SegmentNode>);

impl TreeLayout {
    pub fn of(timeline: &Timeline, variants: &[&Variant]) -> Self {
        let totals = timeline.by_variant();
        let column = |(index, variant): (usize, &&Variant)| {
            let total = totals.get(&variant.number).copied().unwrap_or_default();
            (variant.number, Indexed { index, total })
        };
        let period = |(index, period): (usize, &Period)| {
            (period.number, Indexed { index, total: period.total() })
        };
        Self {
            columns: variants.iter().enumerate().map(column).collect(),
            periods: timeline.periods.iter().enumerate().map(period).collect(),
            ..Self::default()
        }
    }

    pub fn digest(&self, path: &[u8]) -> u64 {
        self.hasher.hash_one(path)
    }

    /// Gives each segment of `indexes` a node: a group if it has children, a leaf if it has visitors
    /// of its own, or both.
    pub fn number<'a>(
        &mut self,
        segments: &'a SegmentTree,
        indexes: impl ExactSizeIterator<Item = usize>,
    ) -> Vec<InputNode<'a>> {
        let (mut nodes, mut groups) = (Vec::new(), FxHashMap::default());
        self.leaves.reserve(indexes.len());
        for index in indexes {
            let segment = &segments.nodes[index];
            let digest = self.digest(segment.path.as_bytes());
            let mut parent = groups.get(&segment.parent).copied().unwrap_or(0);
            let is_group = segment.children > 0;
            if is_group {
                self.groups.insert(digest, nodes.len() as u32);
                nodes.push((parent, None));
                parent = nodes.len() as u32 - 1;
                groups.insert(index as u32, parent);
            }
            if !is_group || segment.tallies().next().is_some() {
                self.leaves.insert(digest, nodes.len() as u32);
                nodes.push((parent, Some(segment)));
            }
            self.segments.resize(nodes.len(), index as u32);
        }
        nodes
    }

    pub fn data(
        &self,
        nodes: &[InputNode<'_>],
        counts: &WindowedCounts,
        measure: Measure,
    ) -> TreeData {
        let mut data = TreeData {
            series: counts.series.clone(),
            live: counts.live.clone(),
            binomial: matches!(measure, Measure::Conversions),
            ..TreeData::default()
        };
        for &(parent, leaf) in nodes {
            let start = data.cells.len();
            for (variant, period, tally) in leaf.into_iter().flat_map(|leaf| leaf.tallies()) {
                let period = self.periods[&period].index;
                let (weight, Some(column)) = (counts.weights[period], self.columns.get(&variant))
                else {
                    continue;
                };
                let maturity = counts.adjustment.factor(period, column.index);
                let trials = (weight * maturity * tally.exposures as f64) as f32;
                if trials > 0.0 {
                    let successes = (weight * measure.successes(tally)) as f32;
                    data.cells.push(WeightedCell {
                        period: period as u32,
                        variant: column.index as u32,
                        trials,
                        successes,
                    });
                }
            }
            data.cells[start..].sort_by_key(|cell| cell.variant);
            data.parents.push(parent);
            data.ends.push(data.cells.len() as u32);
        }
        data
    }
}
