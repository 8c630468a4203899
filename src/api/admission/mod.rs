//! Letting a request in: its key, its share of the server's memory, and the limits on browsers.

mod allowance;
mod crawlers;
mod gatekeeper;
mod memory;

pub use allowance::{BrowserRules, subscriber};
pub use gatekeeper::{Admission, Identity, Permit};
pub use memory::{Purpose, Reservation};
