//! What operators do: manage experiments and keys, import counts, back up and restore.

mod backup;
mod definitions;
mod events;
mod experiments;
mod history;
mod import;
mod layers;
mod named_keys;
pub(super) mod notices;
mod offers;
mod outbox;
mod restore;
mod review;

pub use backup::backup;
pub(super) use events::Erasure;
pub use events::list_events;
pub use experiments::{Change, Wanted, apply, change, create, delete, get};
pub use history::{revision, revisions};
pub use import::import;
pub use named_keys::{create_key, list_keys, revoke_key};
pub(super) use offers::offer;
pub(super) use outbox::NOTICES_LAST;
pub use outbox::Outbox;
pub(super) use restore::require_no_restore;
pub use restore::restore;
pub(super) use review::review;
