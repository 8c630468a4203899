//! The pages for people. They are rendered here, with every value escaped, and work without scripts.

mod actions;
mod charts;
mod context;
mod experiment;
mod layout;
mod list;
mod routes;
mod segments;
mod session;
mod sign_in;

pub use context::Dashboard;
pub use routes::router;
