//! A multi-armed bandit and Bayesian A/B test server.
//!
//! Most users run the `banditd` binary. As a library it offers the maths behind it: [`compare`]
//! for a verdict from counts, and [`stats`] for win probabilities and intervals.

mod experiment;
pub mod simulate;
pub mod stats;
#[cfg(test)]
mod testing;

pub use experiment::{
    Comparison, Counts, Error, Id, VariantReport, Verdict, VerdictState, compare,
};
