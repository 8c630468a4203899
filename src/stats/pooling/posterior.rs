//! What is believed at one node of the tree.

use smallvec::SmallVec;

use super::message::Effect;

/// Three parts of a path, and a leaf for the visitors of a node that also has children.
pub(super) const DEPTHS: usize = 4;

/// The posterior of every variant's log rate at one node.
#[derive(Clone, Debug)]
pub struct NodePosterior {
    pub(super) variants: SmallVec<[Marginal; 4]>,
    pub(super) depth: usize,
    pub(super) base_shrinkage: f64,
    pub(super) base_variance: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Marginal {
    pub effect: Effect,
    pub variance: f64,
}

/// A belief about one rate, by its moments.
#[derive(Clone, Copy, Debug)]
pub struct RateMoments {
    pub mean: f64,
    /// The relative variance that matters when variants are compared.
    pub relative_variance: f64,
    /// Further relative variance, from an error that all variants share.
    pub shared_variance: f64,
}

impl NodePosterior {
    pub(super) fn root(variants: impl Iterator<Item = Marginal>, base_variance: f64) -> Self {
        Self { variants: variants.collect(), depth: 0, base_shrinkage: 0.0, base_variance }
    }
}
