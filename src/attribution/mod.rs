//! Counting each exposure and each conversion once. Every rule for that is in this folder.
//!
//! A counted choice is an [`Impression`]. The caller holds it, signed, as a decision id, and a
//! unit's [`Assignment`] holds it too. Whatever happens to it later, a deferred exposure, a
//! reward or a refund, is recorded in its [`AttributionState`], and that record is what makes a retry harmless.
//!
//! Each rule is a function that reads and writes through one [`AttributionStore`] transaction.

mod assign;
mod assignment;
mod context;
mod conversion;
mod credit;
mod event;
mod expiry;
mod expose;
mod import;
mod impression;
mod linking;
mod lookup;
mod purchase;
mod ranking;
mod record;
mod refund;
mod reward;
mod roots;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod unit;
mod visitor;

pub use assign::{Draw, assign, kept};
pub use assignment::{Assignment, AssignmentKey, Ranking};
pub use context::{AssignmentContext, Experiments};
pub use conversion::{Conversion, OrderId, Outcome};
pub use credit::Credit;
pub use event::{EventKind, EventLabels, VisitorEvent};
pub use expiry::{Expiry, Owner};
pub use expose::expose;
pub use import::{Import, Imported, import};
pub use impression::{Decision, Exposure, ExposureState, Impression};
pub use linking::{forget, link};
pub use lookup::{FoundChoice, look_up};
pub use purchase::{OrderHolder, Purchase, Refund, Total};
pub use ranking::{Page, Slots};
pub use record::Shown;
pub use refund::refund;
pub use reward::{credit_assignments, credit_decision};
pub use roots::{assignments_in, assignments_of};
pub use state::AttributionState;
pub use store::AttributionStore;
pub use unit::{Link, Unit, UnitHash};
pub use visitor::Visitor;
