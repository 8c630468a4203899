//! Connect's unary protocol, as a translation to and from gRPC that serves every method.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use http::StatusCode;
use http_body_util::BodyExt;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor};
use serde_json::json;
use serde_json::value::RawValue;
use tonic::Status;

use super::packing::FRAME_HEADER;
use super::status::in_connect;
use super::{Response, json, respond};
use crate::base::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Proto,
}

/// The items of a batch that could not be parsed, each with its index.
#[derive(Clone, Default)]
pub struct MalformedItems(pub Vec<(usize, Error)>);

/// The batch as protobuf, with an empty item for each that is malformed.
pub fn parse_batch(item: &MessageDescriptor, items: &[&RawValue]) -> (Vec<u8>, MalformedItems) {
    let (mut batch, mut malformed) = (Vec::new(), Vec::new());
    for (index, json) in items.iter().enumerate() {
        let parsed = json::parse(item.clone(), json.get().as_bytes()).unwrap_or_else(|error| {
            malformed.push((index, error));
            DynamicMessage::new(item.clone())
        });
        prost::encoding::message::encode(1, &parsed, &mut batch);
    }
    (batch, MalformedItems(malformed))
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
