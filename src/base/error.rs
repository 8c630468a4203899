//! The ways in which a request is refused.

/// Why a request was refused. Nothing was changed by it, unless the error is `Unavailable`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A value is malformed or past a limit.
    #[error("{field}: {reason}")]
    Invalid {
        /// The path of the value, such as `variants[1].id`.
        field: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The experiment or variant does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The id is taken.
    #[error("{0}")]
    AlreadyExists(String),
    /// The experiment is in no state for this.
    #[error("{0}")]
    Precondition(String),
    /// The experiment changed since the caller read it.
    #[error("{0}")]
    Stale(String),
    /// The caller has no valid key.
    #[error("{0}")]
    Unauthenticated(String),
    /// The caller's key may not do this.
    #[error("{0}")]
    Denied(String),
    /// A quota is used up.
    #[error("{0}")]
    Exhausted(String),
    /// More is asked of the server than it can do now. A retry is safe.
    #[error("the server's queue is full; try again shortly")]
    Busy,
    /// The store is failing. A retry is safe and may succeed.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub(crate) fn invalid(field: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Invalid { field: field.into(), reason: reason.into() }
    }

    /// Puts `parent` in front of the field's path: `id` becomes `variants[1].id`.
    pub(crate) fn within(self, parent: impl std::fmt::Display) -> Self {
        match self {
            Self::Invalid { field, reason } => Self::invalid(format!("{parent}.{field}"), reason),
            other => other,
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Refuses `field` for `reason` unless `holds`.
pub fn require(holds: bool, field: &str, reason: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(field, reason())) }
}
