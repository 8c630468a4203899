//! The wire: who may call, and the translation between its formats and the engine's types.

mod admission;
mod backups;
mod codec;
mod connect;
mod decisions;
mod experiments;
pub mod json;
pub mod keys;
mod mask;
pub mod metrics;
mod ofrep;
pub mod proto;
mod rpc;
mod status;
mod wire;

use std::sync::Arc;

pub use admission::{Admission, BrowserRules};
pub use rpc::{Audience, Rpc};
pub use status::http_status;

use crate::engine::Engine;

pub type Request = http::Request<tonic::body::Body>;
pub type Response = http::Response<tonic::body::Body>;

/// What every endpoint works with.
pub struct Api {
    pub engine: Arc<Engine>,
    pub admission: Admission,
    pub metrics: metrics::Metrics,
    /// Where a backup waits while it is checked.
    pub scratch: std::path::PathBuf,
}

pub fn respond(
    status: http::StatusCode,
    content_type: &'static str,
    body: impl Into<bytes::Bytes>,
) -> Response {
    let mut response =
        Response::new(tonic::body::Body::new(http_body_util::Full::new(body.into())));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    headers.insert(http::header::X_CONTENT_TYPE_OPTIONS, http::HeaderValue::from_static("nosniff"));
    response
}
