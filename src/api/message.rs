//! HTTP requests and responses.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use tonic::body::Body;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Body::new(http_body_util::Full::new(body.into())));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
