//! What visitors cause: choices, exposures, rewards, refunds and links.
//!
//! These functions check a request, find its experiment, and run a rule of `attribution` in a
//! transaction. They hold no rule of counting themselves.

mod access;
mod catch_up;
mod choose;
mod expose;
mod rank;
mod refund;
mod reward;
mod target;
mod units;
mod unmatched;

pub use choose::{Choice, ChoiceRequest, ShortBytes, choose};
pub use expose::expose;
pub use rank::rank;
pub use refund::{RefundRequest, refund};
pub use reward::{RewardRequest, reward};
pub use target::{ExperimentCredit, RewardTarget};
pub use units::{forget, link, look_up};
pub use unmatched::{nearest, unmatched_events};
