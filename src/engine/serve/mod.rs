//! What visitors cause: choices, exposures, rewards and links.
//!
//! These functions check a request, find its experiment, and run a rule of `attribution` in a
//! transaction. They hold no rule of counting themselves.

mod access;
mod catch_up;
mod choose;
mod expose;
mod reward;
mod units;

pub use choose::{Choice, ChoiceRequest, choose};
pub use expose::expose;
pub use reward::{ExperimentCredit, RewardRequest, RewardTarget, reward};
pub use units::{forget, link};
