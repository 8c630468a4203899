//! Connect's unary protocol, as a translation from gRPC.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use http::StatusCode;
use http_body_util::BodyExt;
use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use serde_json::json;

use tonic::Status;

use super::packing::FRAME_HEADER;
use super::status::in_connect;
use super::{Response, json, respond};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Proto,
}

pub async fn from_grpc(
    method: &MethodDescriptor,
    encoding: Encoding,
    response: Response,
) -> Result<Response, Status> {
    let frame = response.into_body().collect().await?.to_bytes();
    let message = frame.slice(FRAME_HEADER.min(frame.len())..);
    if encoding == Encoding::Proto {
        return Ok(respond(StatusCode::OK, "application/proto", message));
    }
    let message = DynamicMessage::decode(method.output(), message);
    let message = message.map_err(|error| Status::internal(error.to_string()))?;
    Ok(respond(StatusCode::OK, "application/json", json::print(&message)?))
}

pub fn refusal(status: &Status) -> Response {
    let (code, http_status) = in_connect(status.code());
    let details = tonic_types::Status::decode(status.details()).unwrap_or_default().details;
    let detail = |any: &prost_types::Any| json!({ "type": any.type_url.rsplit('/').next(), "value": STANDARD_NO_PAD.encode(&any.value) });
    let details: Vec<_> = details.iter().map(detail).collect();
    let body = format!(
        r#"{{"code":"{code}","message":{},"details":{}}}"#,
        json!(status.message()),
        json!(details)
    );
    respond(http_status, "application/json", body)
}
