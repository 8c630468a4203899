//! The one mapping from errors to statuses.

use std::collections::HashMap;

use http::StatusCode;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::proto;
use crate::base::Error;

fn classify(error: &Error) -> (Code, &'static str) {
    match error {
        Error::Invalid { .. } => (Code::InvalidArgument, "INVALID_FIELD"),
        Error::NotFound(_) => (Code::NotFound, "NOT_FOUND"),
        Error::AlreadyExists(_) => (Code::AlreadyExists, "ALREADY_EXISTS"),
        Error::Precondition(_) => (Code::FailedPrecondition, "WRONG_STATE"),
        Error::Stale(_) => (Code::Aborted, "STALE"),
        Error::Unauthenticated(_) => (Code::Unauthenticated, "KEY_INVALID"),
        Error::Denied(_) => (Code::PermissionDenied, "KEY_NOT_ALLOWED"),
        Error::Exhausted(_) => (Code::ResourceExhausted, "LIMIT_REACHED"),
        Error::Busy => (Code::Unavailable, "OVERLOADED"),
        Error::Unavailable(_) => (Code::Unavailable, "STORE_UNAVAILABLE"),
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let (code, reason) = classify(&error);
        let mut details = ErrorDetails::with_error_info(reason, "banditd", HashMap::new());
        if let Error::Invalid { field, reason } = &error {
            details.add_bad_request_violation(field, reason);
        }
        Self::with_error_details(code, error.to_string(), details)
    }
}

impl From<Error> for proto::Error {
    fn from(error: Error) -> Self {
        Self { code: classify(&error).0.into(), message: error.to_string() }
    }
}

pub fn code_of(error: &Error) -> Code {
    classify(error).0
}

pub fn http_status(error: &Error) -> StatusCode {
    in_connect(classify(error).0).1
}

/// A code's name and HTTP status in the Connect protocol.
pub fn in_connect(code: Code) -> (&'static str, StatusCode) {
    match code {
        Code::Ok => ("ok", StatusCode::OK),
        Code::Cancelled => ("canceled", StatusCode::from_u16(499).unwrap_or_default()),
        Code::Unknown => ("unknown", StatusCode::INTERNAL_SERVER_ERROR),
        Code::InvalidArgument => ("invalid_argument", StatusCode::BAD_REQUEST),
        Code::DeadlineExceeded => ("deadline_exceeded", StatusCode::GATEWAY_TIMEOUT),
        Code::NotFound => ("not_found", StatusCode::NOT_FOUND),
        Code::AlreadyExists => ("already_exists", StatusCode::CONFLICT),
        Code::PermissionDenied => ("permission_denied", StatusCode::FORBIDDEN),
        Code::ResourceExhausted => ("resource_exhausted", StatusCode::TOO_MANY_REQUESTS),
        Code::FailedPrecondition => ("failed_precondition", StatusCode::BAD_REQUEST),
        Code::Aborted => ("aborted", StatusCode::CONFLICT),
        Code::OutOfRange => ("out_of_range", StatusCode::BAD_REQUEST),
        Code::Unimplemented => ("unimplemented", StatusCode::NOT_IMPLEMENTED),
        Code::Internal => ("internal", StatusCode::INTERNAL_SERVER_ERROR),
        Code::Unavailable => ("unavailable", StatusCode::SERVICE_UNAVAILABLE),
        Code::DataLoss => ("data_loss", StatusCode::INTERNAL_SERVER_ERROR),
        Code::Unauthenticated => ("unauthenticated", StatusCode::UNAUTHORIZED),
    }
}

/// Replaces an error from tonic's codec by one of ours, which names the cause. `limit` is that on a message's size.
pub fn with_cause(status: Status, limit: usize) -> Status {
    match status.code() {
        _ if !status.details().is_empty() => status,
        Code::OutOfRange | Code::ResourceExhausted => super::packing::too_large(limit).into(),
        Code::Internal => Error::invalid("request", status.message()).into(),
        _ => status,
    }
}
