//! The use cases, over the experiments that are held in memory and the store that backs them.
//!
//! [`Engine`] holds what they all share. Each use case is a function that takes it.

pub mod admin;
mod clock;
mod context;
pub mod serve;
mod state;
mod tasks;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

pub use clock::Clock;
pub use context::{Engine, NamedKeys};
pub use state::{Aggregates, ExperimentState};
pub use tasks::start;
