//! Pooling across a tree of segments.
//!
//! A segment's log rates are its parent's, plus a base that all variants share, plus an effect for
//! each variant. Both terms are normal, with variances learned for each depth of the tree. Pages
//! differ far more in base than in lift, which is why the two are kept apart: a hierarchy for each
//! variant on its own would mistake the one for the other.

mod data;
mod fit;
mod leaf_sample;
mod message;
mod mix;
mod posterior;
mod time_effects;
mod tree;

pub use data::{TreeData, WeightedCell};
pub use fit::fit;
pub use leaf_sample::LeafSample;
pub use mix::SegmentMix;
pub use posterior::{NodePosterior, RateMoments};
pub use tree::Tree;
