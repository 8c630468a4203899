//! OpenFeature's remote evaluation protocol, version 0.3. A flag is an experiment.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Instant;

use http::header::{ETAG, IF_NONE_MATCH};
use http::{HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonic::Code;

use super::admission::Identity;

use super::packing::Framing;
use super::status::code_of;
use super::{Api, Request, Response, access, bounds, decisions, http_status, proto, respond};
use crate::base::{Error, Id, Result, limits};
use crate::engine::serve::Choice;
use crate::experiment::Reason;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Evaluation {
    context: EvaluationContext,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EvaluationContext {
    targeting_key: Option<String>,
    segment: Option<SegmentPath>,
    candidates: Vec<String>,
    force_variant_id: String,
    defer_exposure: bool,
    user_agent: String,
    /// An experiment takes those that it declares as attributes.
    #[serde(flatten)]
    others: HashMap<String, Value>,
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
        let text = |(name, value)| match value {
            Value::String(text) => Some((name, text)),
            Value::Bool(_) | Value::Number(_) => Some((name, value.to_string())),
            _ => None,
        };
        let attributes = self.others.into_iter().filter_map(text).map(Into::into).collect();
        proto::ChooseRequest {
            experiment_id,
            unit_id,
            segment,
            candidates,
            force_variant_id,
            defer_exposure,
            user_agent,
            attributes,
        }
    }
}

/// A flag has one type, so if any variant's number is floating-point, all go out as such.
fn value_of(choice: &Choice) -> Value {
    let Some(payload) = choice.variant().payload.as_deref() else {
        return json!(choice.variant().id);
    };
    let mut payloads = choice
        .experiment
        .variants
        .iter()
        .filter(|variant| variant.is_live())
        .filter_map(|variant| variant.payload.as_deref());
    payload
        .as_f64()
        .filter(|_| payloads.any(Value::is_f64))
        .map_or_else(|| payload.clone(), Value::from)
}

#[derive(Serialize)]
struct Success<'a> {
    key: &'a Id,
    metadata: Metadata<'a>,
    reason: &'static str,
    value: Value,
    variant: &'a Id,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    decision_id: &'a str,
}

fn success(choice: &Choice) -> Success<'_> {
    Success {
        key: &choice.experiment.id,
        value: value_of(choice),
        variant: &choice.variant().id,
        reason: match choice.reason {
            Reason::Sampled | Reason::Sticky | Reason::Holdout => "SPLIT",
            Reason::NotRunning => "DISABLED",
            _ => "STATIC",
        },
        metadata: Metadata { decision_id: &choice.decision_id },
    }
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
    let (began, answer) = (Instant::now(), try_evaluate(api, flag, request, peer).await);
    let code = answer.as_ref().map_or_else(code_of, |_| Code::Ok);
    api.metrics.evaluations[usize::from(flag.is_none())].record(
        &api.metrics,
        code,
        began.elapsed(),
    );
    answer.unwrap_or_else(|error| {
        let body = failure(flag.unwrap_or_default(), &error);
        let is_missing = body["errorCode"] == "FLAG_NOT_FOUND";
        let status = if is_missing { StatusCode::NOT_FOUND } else { http_status(&error) };
        respond(status, "application/json", body.to_string())
    })
}

fn parse(asked: &[u8], most_values: usize) -> Result<EvaluationContext> {
    bounds::check_json(asked, most_values)?;
    let reader =
        &mut serde_json::Deserializer::from_slice(if asked.is_empty() { b"{}" } else { asked });
    let Evaluation { context } = serde_path_to_error::deserialize(reader).map_err(|error| {
        let field = if error.inner().is_data() { error.path().to_string() } else { "body".into() };
        Error::invalid(field, format!("{:.400}", error.inner().to_string()))
    })?;
    Ok(context)
}

/// A proxy that compresses the answer makes its ETag weak, and the client sends that back.
fn has_already(request: &Request, etag: &str) -> bool {
    let lines =
        request.headers().get_all(IF_NONE_MATCH).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).any(|tag| tag.trim().trim_start_matches("W/") == etag)
}

async fn try_evaluate(
    api: &Api,
    flag: Option<&str>,
    mut request: Request,
    peer: IpAddr,
) -> Result<Response> {
    let admitted = async {
        let mut permit =
            api.admission.admit(api.admission.identify(&request, peer, access::OFREP)?).await?;
        let most = permit.identity.most_values();
        let parsed = permit
            .parse(&api.engine, &mut request, Framing::None, move |asked| {
                Ok((parse(&asked, most)?, asked))
            })
            .await?;
        Ok((permit, parsed))
    };
    let (mut permit, (context, asked)) = match admitted.await {
        Ok(admitted) => admitted,
        Err(refusal) => return Err(Box::pin(api.admission.turn_away(request, refusal)).await),
    };
    let identity = &mut permit.identity;
    if let Some(flag) = flag {
        let choice = decisions::choose(api, identity, vec![Ok(context.request(flag.into()))])
            .await?
            .swap_remove(0)?;
        return Ok(respond(
            StatusCode::OK,
            "application/json",
            serde_json::to_vec(&success(&choice)).unwrap_or_default(),
        ));
    }
    let body =
        json!({ "flags": Box::pin(evaluate_all(api, identity, context)).await? }).to_string();
    let digest = blake3::Hasher::new()
        .update(blake3::hash(&asked).as_bytes())
        .update(body.as_bytes())
        .finalize();
    let etag = format!("\"{:.32}\"", digest.to_hex().as_str());
    let mut response = match has_already(&request, &etag) {
        true => respond(StatusCode::NOT_MODIFIED, "application/json", ""),
        false => respond(StatusCode::OK, "application/json", body),
    };
    response.headers_mut().extend(HeaderValue::try_from(etag).map(|etag| (ETAG, etag)));
    Ok(response)
}

/// Nobody has seen a flag just because it was fetched, so nothing is counted.
async fn evaluate_all(
    api: &Api,
    identity: &mut Identity,
    context: EvaluationContext,
) -> Result<Vec<Value>> {
    let ids = api.engine.first_ids(&identity.caller, limits::BATCH + 1);
    if ids.len() > limits::BATCH {
        let limit = limits::BATCH;
        return Err(Error::Exhausted(format!(
            "the limit is {limit} flags at once; evaluate them singly"
        )));
    }
    let EvaluationContext { targeting_key, segment, user_agent, others, .. } = context;
    let context = EvaluationContext {
        targeting_key,
        segment,
        user_agent,
        defer_exposure: true,
        ..EvaluationContext::default()
    };
    // Checked once, before it is copied for every flag.
    super::wire::choice_request(context.clone().request(String::new()), false)?;
    let request = |id: &Id| {
        let experiment = api.engine.catalog().find(id.as_str())?.experiment();
        let declared = experiment
            .settings
            .attributes
            .iter()
            .filter_map(|name| others.get_key_value(name.as_str()));
        let declared = declared.filter(|(_, value)| !(value.is_array() || value.is_object()));
        let others = declared.map(|(name, value)| (name.clone(), value.clone())).collect();
        Ok(EvaluationContext { others, ..context.clone() }.request(id.to_string()))
    };
    let requests = ids.iter().map(request).collect();
    let result = |(id, choice): (&Id, Result<Choice>)| match choice {
        Ok(choice) => json!(success(&choice)),
        Err(error) => failure(id.as_str(), &error),
    };
    Ok(ids.iter().zip(decisions::choose(api, identity, requests).await?).map(result).collect())
}
