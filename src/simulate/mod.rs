//! Plays simulated worlds, and replays past tests, against banditd and three baselines.

mod attributes;
mod baseline;
mod newsroom;
mod player;
mod policy;
mod replay;
mod results;
mod scenario;
mod scenario_file;
mod world;

pub use replay::{PastTest, replay};
pub use results::{LoggedChoice, Policies, Results, Score, Stops};
pub use scenario::Scenario;
