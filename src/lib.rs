//! A multi-armed bandit and Bayesian A/B test server.
//!
//! Most users run the `banditd` binary. As a library it offers the maths behind it: [`compare`]
//! for a verdict from counts, [`bids`] for pooled rates, [`evaluate`] for logs, and [`stats`] for win probabilities and
//! intervals. [`proto`] has the gRPC clients, and [`server`] runs a server inside a program.

mod api;
mod attribution;
mod base;
pub mod bids;
mod chart;
pub mod cli;
mod counts;
mod dashboard;
mod engine;
pub mod evaluate;
mod experiment;
mod figures;
mod model;
mod report;
pub mod server;
pub mod simulate;
pub mod stats;
mod store;
mod table;
#[cfg(test)]
mod testing;

pub use api::proto;
pub use base::{Error, Id};
pub use report::{Breach, Comparison, Counts, VariantReport, Verdict, VerdictState, compare};
