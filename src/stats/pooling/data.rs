//! The counts that a tree is fitted to.

use super::message::VarianceComponents;
use super::tree::{DEPTHS, NodePosterior, Tree};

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
    pub periods: usize,
    pub live: Vec<bool>,
    /// Pseudo-counts of successes and trials. A variant without them starts from the pooled rate.
    pub priors: Vec<Option<(f64, f64)>>,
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
    pub(super) period_variances: Vec<f64>,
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

    /// Takes the root and the variances from `whole`. For each period that `whole` knows, `periods`
    /// gives its index there and the trials of all branches together.
    pub fn fix_root(&mut self, whole: &Tree, periods: impl Iterator<Item = Option<(usize, f64)>>) {
        let mut own = vec![0.0; self.periods];
        self.cells.iter().for_each(|cell| own[cell.period as usize] += f64::from(cell.trials));
        let others = periods.zip(own).map(|(period, own)| {
            period.map_or((0.0, 0.0), |(place, trials)| {
                let trials = (trials - own).max(0.0);
                (trials * whole.time_effects[place] * whole.pooled_rate, trials)
            })
        });
        self.fixed_root = Some(FixedRoot {
            root: whole.root.clone(),
            components: whole.components,
            period_variances: whole.period_variances.clone(),
            others: others.collect(),
        });
    }
}
