//! OpenFeature's remote evaluation protocol, version 0.3. A flag is an experiment.

use std::net::IpAddr;

use http::header::{ETAG, IF_NONE_MATCH};
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::admission::Identity;
use super::decisions::choose_each;
use super::{Api, Request, Response, access, http_status, proto, respond};
use crate::base::{Error, Id, Result, limits};
use crate::engine::serve::{Caller, Choice};
use crate::experiment::Reason;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Evaluation {
    context: EvaluationContext,
}

/// The attributes that mean something to us. Callers send others too.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EvaluationContext {
    targeting_key: Option<String>,
    segment: Option<SegmentPath>,
    candidates: Vec<String>,
    force_variant_id: String,
    defer_exposure: bool,
    user_agent: String,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a string or a list of strings")]
enum SegmentPath {
    Part(String),
    Parts(Vec<String>),
}

impl EvaluationContext {
    fn request(self, experiment_id: String) -> proto::ChooseRequest {
        let segment = match self.segment {
            Some(SegmentPath::Part(part)) => vec![part],
            Some(SegmentPath::Parts(parts)) => parts,
            None => Vec::new(),
        };
        let Self { candidates, force_variant_id, defer_exposure, user_agent, .. } = self;
        let unit_id = self.targeting_key.unwrap_or_default();
        proto::ChooseRequest {
            experiment_id,
            unit_id,
            segment,
            candidates,
            force_variant_id,
            defer_exposure,
            user_agent,
        }
    }
}

fn success(choice: &Choice) -> Value {
    let variant = choice.variant();
    json!({
        "key": choice.experiment.id,
        "value": variant.payload.as_deref().cloned().unwrap_or_else(|| json!(variant.id)),
        "variant": variant.id,
        "reason": match choice.reason {
            Reason::Sampled | Reason::Sticky => "SPLIT",
            Reason::NotRunning => "DISABLED",
            _ => "STATIC",
        },
        "metadata": { "decisionId": choice.decision_id },
    })
}

fn failure(key: &str, error: &Error) -> Value {
    let code = match error {
        Error::NotFound(_) => "FLAG_NOT_FOUND",
        Error::Invalid { field, .. } if field == "experiment_id" => "FLAG_NOT_FOUND",
        Error::Invalid { field, .. } if field == "body" => "PARSE_ERROR",
        Error::Invalid { .. } => "INVALID_CONTEXT",
        _ => "GENERAL",
    };
    json!({ "key": key, "errorCode": code, "errorDetails": error.to_string() })
}

/// Evaluates `flag`, or all flags.
pub async fn evaluate(api: &Api, flag: Option<&str>, request: Request, peer: IpAddr) -> Response {
    try_evaluate(api, flag, request, peer).await.unwrap_or_else(|error| {
        let body = failure(flag.unwrap_or_default(), &error);
        let is_missing = body["errorCode"] == "FLAG_NOT_FOUND";
        let status = if is_missing { StatusCode::NOT_FOUND } else { http_status(&error) };
        respond(status, "application/json", body.to_string())
    })
}

async fn try_evaluate(
    api: &Api,
    flag: Option<&str>,
    mut request: Request,
    peer: IpAddr,
) -> Result<Response> {
    let identity = api.admission.identify(&request, peer, access::OFREP)?;
    let mut reservation = api.admission.reserve(identity)?;
    let asked = reservation.read_plain(&mut request).await?;
    let reader =
        &mut serde_json::Deserializer::from_slice(if asked.is_empty() { b"{}" } else { &asked });
    let Evaluation { context } = serde_path_to_error::deserialize(reader).map_err(|error| {
        let field = if error.inner().is_data() { error.path().to_string() } else { "body".into() };
        Error::invalid(field, format!("{:.400}", error.inner().to_string()))
    })?;
    if let Some(flag) = flag {
        let choice =
            choose_each(api, identity, vec![context.request(flag.into())]).await?.swap_remove(0)?;
        return Ok(respond(StatusCode::OK, "application/json", success(&choice).to_string()));
    }
    let body = json!({ "flags": evaluate_all(api, identity, context).await? }).to_string();
    let digest = blake3::Hasher::new().update(&asked).update(body.as_bytes()).finalize();
    let etag = HeaderValue::try_from(format!("\"{:.32}\"", digest.to_hex().as_str())).ok();
    let mut response = match request.headers().get(IF_NONE_MATCH) == etag.as_ref() {
        true => respond(StatusCode::NOT_MODIFIED, "application/json", ""),
        false => respond(StatusCode::OK, "application/json", body),
    };
    response.headers_mut().extend(etag.map(|etag| (ETAG, etag)));
    Ok(response)
}

/// Nobody has seen a flag just because it was fetched, so nothing is counted.
async fn evaluate_all(
    api: &Api,
    identity: Identity,
    context: EvaluationContext,
) -> Result<Vec<Value>> {
    let is_public = identity.caller() == Caller::Browser;
    let ids = api.engine.first_ids(is_public, limits::BATCH + 1);
    if ids.len() > limits::BATCH {
        let limit = limits::BATCH;
        return Err(Error::Exhausted(format!(
            "the limit is {limit} flags at once; evaluate them singly"
        )));
    }
    let EvaluationContext { targeting_key, segment, user_agent, .. } = context;
    let context = EvaluationContext {
        targeting_key,
        segment,
        user_agent,
        defer_exposure: true,
        ..EvaluationContext::default()
    };
    // Checked once, before it is copied for every flag.
    super::wire::choice_request(context.clone().request(String::new()), false)?;
    let requests = ids.iter().map(|id| context.clone().request(id.to_string())).collect();
    let result = |(id, choice): (&Id, Result<Choice>)| match choice {
        Ok(choice) => success(&choice),
        Err(error) => failure(id.as_str(), &error),
    };
    Ok(ids.iter().zip(choose_each(api, identity, requests).await?).map(result).collect())
}
