//! The error for a store that does not answer.

use crate::base::Error;

pub fn unreachable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("the store cannot be reached: {cause}"))
}
