//! Counts by segment, in a tree that grows on first use.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use rustc_hash::FxHashSet;

use super::compaction::Moves;
use super::period::add_to;
use super::{Count, Tally, Timeline};
use crate::base::{Segment, VariantNo, limits};

/// A segment counts as changed after one conversion, or after this many exposures without one.
const EXPOSURES_PER_CHANGE: u8 = 8;
/// How many cells are sampled to estimate what a compaction will save.
const SAMPLE: usize = 2_000;

/// The counts of one variant in one period of one segment.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cell {
    variant: VariantNo,
    period: u32,
    exposures: u64,
    conversions: u64,
}

#[derive(Clone, Debug, Default)]
pub struct SegmentNode {
    pub path: Segment,
    pub parent: u32,
    pub children: u32,
    /// The exposures and conversions of its whole subtree.
    pub exposures: u64,
    pub conversions: u64,
    /// Its own counts, ordered by variant and period.
    cells: Vec<Cell>,
    /// The value and squared value of each cell; empty until there is any, to save room.
    values: Vec<(f64, f64)>,
    /// Its progress towards [`EXPOSURES_PER_CHANGE`] since [`SegmentTree::take_changed`] returned it.
    unreported: u8,
    /// Whether its subtree has had counts since [`SegmentTree::forget_touches`].
    is_touched: bool,
}

impl SegmentNode {
    /// A node as it was stored. `total` is its subtree's, and `own` is what [`Self::tallies`] gave.
    pub fn restored(
        path: Segment,
        parent: u32,
        total: Tally,
        own: impl ExactSizeIterator<Item = (VariantNo, u32, Tally)>,
    ) -> Self {
        let Tally { exposures, conversions, .. } = total;
        let cells = Vec::with_capacity(own.len());
        let mut node = Self { path, parent, exposures, conversions, cells, ..Self::default() };
        own.for_each(|(variant, period, tally)| {
            node.add(variant, period, tally, Default::default())
        });
        node
    }
    /// Its own counts, by variant and period number.
    pub fn tallies(&self) -> impl ExactSizeIterator<Item = (VariantNo, u32, Tally)> {
        self.cells.iter().enumerate().map(|(i, cell)| {
            let (value, value_square) = self.values.get(i).copied().unwrap_or_default();
            let Cell { variant, period, exposures, conversions } = *cell;
            (variant, period, Tally { exposures, conversions, value, value_square })
        })
    }

    fn add(&mut self, variant: VariantNo, period: u32, tally: Tally, withdrawn: super::Withdrawn) {
        let found = self.cells.binary_search_by_key(&(variant, period), |c| (c.variant, c.period));
        let index = found.unwrap_or_else(|index| {
            if self.cells.len() == self.cells.capacity() {
                self.cells.reserve_exact(4.max(self.cells.len() / 4));
            }
            self.cells.insert(index, Cell { variant, period, exposures: 0, conversions: 0 });
            if !self.values.is_empty() {
                self.values.insert(index, (0.0, 0.0));
            }
            index
        });
        let cell = &mut self.cells[index];
        let (value, value_square) = self.values.get(index).copied().unwrap_or_default();
        let mut sum = Tally { value, value_square, ..Tally::of(cell.conversions, cell.exposures) };
        sum += tally;
        sum.withdraw(withdrawn);
        (cell.exposures, cell.conversions) = (sum.exposures, sum.conversions);
        if sum.value != value {
            self.values.resize(self.cells.len(), (0.0, 0.0));
            self.values[index] = (sum.value, sum.value_square);
        }
    }

    /// The share of its cells that would be left after `moves`.
    pub(super) fn share_left(&self, moves: &Moves) -> f64 {
        let moved = |cell: &Cell| (cell.variant, *moves.get(&cell.period).unwrap_or(&cell.period));
        self.cells.iter().map(moved).collect::<FxHashSet<_>>().len() as f64
            / self.cells.len() as f64
    }

    /// How many cells it has, and how many variants they are for.
    fn size(&self) -> (usize, usize) {
        (self.cells.len(), self.cells.chunk_by(|a, b| a.variant == b.variant).count())
    }
}

/// The root comes first, and a parent before its children.
#[derive(Debug)]
pub struct SegmentTree {
    pub nodes: Vec<SegmentNode>,
    /// The index of each node, by the hash of its path.
    index: HashTable<u32>,
    hasher: RandomState,
    pub(super) cells: usize,
    /// Distinct pairs of segment and variant.
    pub(super) pairs: usize,
    changed: Vec<u32>,
}

impl From<Vec<SegmentNode>> for SegmentTree {
    fn from(mut nodes: Vec<SegmentNode>) -> Self {
        for child in 1..nodes.len() {
            let parent = nodes[child].parent as usize;
            nodes[parent].children += 1;
        }
        let (index, hasher) = (HashTable::with_capacity(nodes.len()), RandomState::new());
        let mut segments = Self { nodes, index, hasher, cells: 0, pairs: 0, changed: Vec::new() };
        let hashes = segments.nodes.iter().map(|node| segments.hasher.hash_one(&node.path));
        // All are hashed first, so that the cache misses of entering them overlap.
        for (index, hash) in hashes.collect::<Vec<_>>().into_iter().enumerate() {
            segments.enter(index, hash);
        }
        segments.measure();
        segments
    }
}

impl SegmentTree {
    /// A tree whose root holds all that was counted before the first segment appeared.
    pub(super) fn rooted_in(timeline: &Timeline) -> Self {
        let mut segments = Self::from(vec![SegmentNode::default()]);
        for period in &timeline.periods {
            for &(variant, tally) in &period.tallies {
                segments.add(&Count { variant, tally, ..Count::default() }, period.number);
            }
        }
        segments
    }

    pub fn find(&self, segment: &Segment) -> Option<usize> {
        let is_it = |&index: &u32| self.nodes[index as usize].path == *segment;
        self.index.find(self.hasher.hash_one(segment), is_it).map(|&index| index as usize)
    }

    fn enter(&mut self, index: usize, hash: u64) {
        let rehash = |&index: &u32| self.hasher.hash_one(&self.nodes[index as usize].path);
        self.index.insert_unique(hash, index as u32, rehash);
    }

    /// Pulls these segments into the processor's cache before counts are added to them. In a large
    /// tree every read is a cache miss, and a tight loop lets many misses overlap.
    pub(super) fn prefetch<'a>(&self, segments: impl Iterator<Item = &'a Segment>) {
        let hashes: Vec<u64> = segments.map(|segment| self.hasher.hash_one(segment)).collect();
        let likely = hashes.iter().filter_map(|&hash| self.index.iter_hash(hash).next());
        let nodes: Vec<&SegmentNode> = likely.map(|&index| &self.nodes[index as usize]).collect();
        let read = |node: &&SegmentNode| {
            node.path.as_bytes().len() ^ node.cells.len() ^ node.unreported as usize
        };
        std::hint::black_box(nodes.iter().map(read).fold(0, |sum, term| sum ^ term));
        let cells = nodes.iter().flat_map(|node| node.cells.iter().step_by(2));
        std::hint::black_box(cells.fold(0, |sum, cell| sum ^ cell.exposures));
    }

    /// The segment's index. Past the limit no node is made, and its nearest ancestor stands in.
    fn find_or_make(&mut self, segment: &Segment) -> usize {
        if let Some(index) = self.find(segment) {
            return index;
        }
        let parent = self.find_or_make(&segment.parent().unwrap_or_default());
        let index = self.nodes.len();
        if index > limits::SEGMENTS {
            return parent;
        }
        self.nodes[parent].children += 1;
        self.nodes.push(SegmentNode {
            path: segment.clone(),
            parent: parent as u32,
            ..SegmentNode::default()
        });
        self.enter(index, self.hasher.hash_one(segment));
        index
    }

    pub(super) fn add(&mut self, count: &Count, period: u32) {
        let Count { ref segment, variant, tally, withdrawn, .. } = *count;
        let mut index = self.find_or_make(segment);
        let node = &mut self.nodes[index];
        let known = node.cells.binary_search_by_key(&variant, |cell| cell.variant).is_ok();
        let before = node.cells.len();
        node.add(variant, period, tally, withdrawn);
        self.cells += node.cells.len() - before;
        self.pairs += usize::from(!known);
        let unreported =
            if tally == Tally::of(0, tally.exposures) && withdrawn == Default::default() {
                tally.exposures
            } else {
                EXPOSURES_PER_CHANGE.into()
            };
        if node.unreported < EXPOSURES_PER_CHANGE {
            node.unreported += unreported.min(EXPOSURES_PER_CHANGE.into()) as u8;
            self.changed.extend((node.unreported >= EXPOSURES_PER_CHANGE).then_some(index as u32));
        }
        loop {
            let node = &mut self.nodes[index];
            node.is_touched = true;
            node.exposures =
                node.exposures.saturating_add(tally.exposures).saturating_sub(withdrawn.exposures);
            node.conversions = node
                .conversions
                .saturating_add(tally.conversions)
                .saturating_sub(withdrawn.conversions);
            if index == 0 {
                break;
            }
            index = node.parent as usize;
        }
    }

    /// The segments whose own counts have changed enough to matter since the last call.
    pub fn take_changed(&mut self) -> Vec<u32> {
        self.changed.iter().for_each(|&index| self.nodes[index as usize].unreported = 0);
        std::mem::take(&mut self.changed)
    }

    /// The root, and every node of each top-level branch that has had counts since
    /// [`Self::forget_touches`].
    pub fn touched(&self) -> Vec<usize> {
        let mut inside = vec![true; self.nodes.len()];
        let take = |(index, node): (usize, &SegmentNode)| {
            inside[index] = if node.parent == 0 {
                node.is_touched || index == 0
            } else {
                inside[node.parent as usize]
            };
            inside[index].then_some(index)
        };
        self.nodes.iter().enumerate().filter_map(take).collect()
    }

    pub fn forget_touches(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.is_touched = false);
    }

    /// A sample of segments, in proportion to their cells, each with how many times it was drawn.
    pub(super) fn sample(&self) -> Vec<(&SegmentNode, usize)> {
        let (stride, mut passed) = (self.cells / SAMPLE + 1, 0);
        let draws = self.nodes.iter().map(|node| {
            passed = passed % stride + node.cells.len();
            (node, passed / stride)
        });
        draws.filter(|&(_, draws)| draws > 0).collect()
    }

    /// Moves each cell to the period that `place` gives it, or drops it.
    pub(super) fn rearrange(&mut self, place: impl Fn(VariantNo, u32) -> Option<u32>) {
        let mut tallies = Vec::new();
        for node in &mut self.nodes {
            if node.cells.iter().any(|cell| place(cell.variant, cell.period) != Some(cell.period)) {
                tallies.extend(node.tallies());
                node.cells.clear();
                node.values = Vec::new();
                for (variant, period, tally) in tallies.drain(..) {
                    if let Some(period) = place(variant, period) {
                        node.add(variant, period, tally, Default::default());
                    }
                }
                node.cells.shrink_to(2 * node.cells.len());
            }
        }
        self.measure();
    }

    fn measure(&mut self) {
        let sizes = self.nodes.iter().map(SegmentNode::size);
        (self.cells, self.pairs) = sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
    }

    /// The indexes of `top` and all below it.
    pub fn subtree(&self, top: usize) -> Vec<usize> {
        if self.nodes[top].children == 0 {
            return vec![top];
        }
        let mut inside = vec![false; self.nodes.len()];
        (top..self.nodes.len())
            .filter(|&index| {
                inside[index] = index == top || inside[self.nodes[index].parent as usize];
                inside[index]
            })
            .collect()
    }

    /// The counts that `nodes` hold themselves, added up in the periods of `whole`.
    pub fn timeline(&self, nodes: &[usize], whole: &Timeline) -> Timeline {
        let mut timeline = whole.emptied();
        let indexes = whole.indexes();
        for (variant, period, tally) in nodes.iter().flat_map(|&node| self.nodes[node].tallies()) {
            add_to(&mut timeline.periods[indexes[&period]].tallies, variant, tally);
        }
        timeline
    }
}
