//! Off-policy evaluation: what other policies would have earned on a log of choices.
//!
//! ```
//! use banditd::evaluate::{Log, Policy};
//!
//! let mut log = Log::default();
//! log.add(&[], "a", 0.8, 0.0);
//! log.add(&[], "b", 0.2, 1.0);
//! assert_eq!(log.evaluate(&Policy::Always("b".into())).self_normalised.value, 1.0);
//! ```

mod estimators;
mod log;
pub(crate) mod log_file;
mod policy;

pub use estimators::{Estimate, Evaluation};
pub use log::Log;
pub use policy::{Policy, ShareTable};
