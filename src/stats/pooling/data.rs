//! The counts that a tree is fitted to.

use super::message::VarianceComponents;
use super::posterior::{DEPTHS, NodePosterior};

/// The counts of one variant in one leaf and period.
#[derive(Clone, Copy, Debug)]
pub struct WeightedCell {
    pub period: u32,
    pub variant: u32,
    pub trials: f32,
    pub successes: f32,
}

/// Counts on the leaves of a tree. Node 0 is the root, and a parent comes before its children.
#[derive(Clone, Debug, Default)]
pub struct TreeData {
    pub parents: Vec<u32>,
    /// Where each node's cells end in `cells`. A node's cells are ordered by variant.
    pub ends: Vec<u32>,
    pub cells: Vec<WeightedCell>,
    /// As [`compare`](crate::stats::same_period::compare) takes it.
    pub series: Vec<u32>,
    pub live: Vec<bool>,

    /// Whether a trial succeeds at most once.
    pub binomial: bool,
    /// Set if the data covers only some branches of a larger tree.
    pub fixed_root: Option<FixedRoot>,
}

/// What a fit of some branches takes from the fit of the whole tree, and does not learn anew.
#[derive(Clone, Debug)]
pub struct FixedRoot {
    pub(super) root: NodePosterior,
    pub(super) components: [VarianceComponents; DEPTHS],

    /// The other branches' successes and trials in each period, which anchor its time effect.
    pub(super) others: Vec<(f64, f64)>,
}

impl TreeData {
    pub(super) fn cells_of(&self, node: usize) -> &[WeightedCell] {
        let start = if node == 0 { 0 } else { self.ends[node - 1] };
        &self.cells[start as usize..self.ends[node] as usize]
    }

    pub(super) fn by_variant(&self, node: usize) -> impl Iterator<Item = &[WeightedCell]> {
        self.cells_of(node).chunk_by(|a, b| a.variant == b.variant)
    }

    /// Multiplies the counts of each period by its weight.
    pub fn fade(&mut self, weights: &[f64]) {
        for cell in &mut self.cells {
            let weight = weights[cell.period as usize] as f32;
            (cell.trials, cell.successes) = (weight * cell.trials, weight * cell.successes);
        }
    }
}
