//! The pages for people. They are rendered here, with every value escaped, and work without scripts.

mod actions;
mod charts;
mod context;
mod controls;
mod editing;
mod experiment;
mod fields;
mod form;
mod history;
mod keys;
mod layout;
mod list;
mod location;
mod lookup;
mod results;
mod routes;
mod segments;
mod session;
mod sign_in;

pub use context::Dashboard;
pub use routes::router;
