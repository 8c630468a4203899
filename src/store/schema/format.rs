//! The number of the stored format. It is the first byte of each record, and marks each store.

use crate::base::{Error, Result};

pub const FORMAT: u8 = 2;

/// Whether a store's `marker` names this format rather than an older one. Fails for a newer one.
pub fn is_current_format(marker: &str) -> Result<bool> {
    match marker.trim().parse() {
        Ok(format @ 1..=FORMAT) => Ok(format == FORMAT),
        _ => Err(Error::Unavailable(format!(
            "the store is in format {:.20}, and this banditd reads up to format {FORMAT}; run a newer banditd",
            marker.trim()
        ))),
    }
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("a stored record cannot be read: {cause}"))
}

pub(super) fn too_new() -> Error {
    unreadable("a newer banditd wrote it; run that version")
}
