//! The experiments in memory. All of it can be rebuilt from the store.

mod aggregates;
mod attribute_schedule;
mod catalog;
mod debounced_job;
mod event_index;
mod experiment_state;
mod fit_schedule;
mod node_local;
mod signer;

pub use aggregates::{Aggregates, FOLLOW_EVERY};
pub use catalog::{Catalog, no_such_experiment};
pub use experiment_state::ExperimentState;
pub use signer::Signer;
