//! The errors of a store that does not answer, or must not be used.

use redis::{ErrorKind, RedisError};

use crate::base::Error;

pub fn unreachable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("the store cannot be reached: {cause}"))
}

/// Waiting does not mend this, so a start fails with it.
pub fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::Precondition(format!("the store cannot be used: {cause}"))
}

/// For an error that came while a connection was being made.
pub fn in_greeting(error: RedisError) -> Error {
    let is_refusal = error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"));
    if is_refusal { unusable(error) } else { unreachable(error) }
}

/// To a running node, any fault of the store is one that a retry may get past.
pub fn for_callers(error: Error) -> Error {
    Error::Unavailable(error.to_string())
}
