//! One variant: as a user describes it, and as an experiment holds it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::{Error, Id, Result, Timestamp, VariantNo, limits, require};
use crate::stats::Beta;

/// How many absences, and how many former payloads, a variant keeps.
const REMEMBERED: usize = 16;

/// A variant as a user describes it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "VariantTable")]
pub struct VariantDraft {
    pub id: Id,
    pub payload: Option<Arc<Value>>,
    pub prior: Option<Beta>,
    pub weight: f64,
    pub retired: bool,
}

/// A variant in a TOML file.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct VariantTable {
    id: Id,
    weight: Option<f64>,
    #[serde(default, skip_serializing)]
    retired: bool,
    /// For a payload that has a null, which TOML lacks.
    payload_json: Option<String>,
    payload: Option<toml::Value>,
    prior: Option<Beta>,
}

impl TryFrom<VariantTable> for VariantDraft {
    type Error = Error;

    fn try_from(
        VariantTable { id, weight, retired, payload_json, payload, prior }: VariantTable,
    ) -> Result<Self> {
        require(payload.is_none() || payload_json.is_none(), "payload_json", || {
            "cannot go with a payload".into()
        })?;
        let parsed =
            serde_json::from_str::<Option<Value>>(payload_json.as_deref().unwrap_or("null"));
        let parsed = parsed.map_err(|error| Error::invalid("payload_json", error.to_string()))?;
        Ok(Self {
            id,
            payload: payload.map(to_json).transpose()?.or(parsed).map(Arc::new),
            prior,
            weight: weight.unwrap_or(1.0),
            retired,
        })
    }
}

/// JSON has no dates, so they become text.
fn to_json(value: toml::Value) -> Result<Value> {
    Ok(match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::String(text) => text.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Integer(number) if number as f64 as i128 == number.into() => number.into(),
        toml::Value::Integer(number) => {
            return Err(Error::invalid(
                "payload",
                format!("{number} has more digits than JSON keeps; put it in quotes"),
            ));
        }
        toml::Value::Array(items) => items.into_iter().map(to_json).collect::<Result<_>>()?,
        toml::Value::Table(fields) => Value::Object(
            fields
                .into_iter()
                .map(|(name, value)| Ok((name, to_json(value)?)))
                .collect::<Result<_>>()?,
        ),
    })
}

impl From<&VariantDraft> for VariantTable {
    fn from(VariantDraft { id, payload, prior, weight, retired }: &VariantDraft) -> Self {
        let in_toml = payload.as_deref().and_then(|payload| toml::Value::try_from(payload).ok());
        Self {
            id: id.clone(),
            weight: Some(*weight).filter(|&weight| weight != 1.0),
            retired: *retired,
            payload_json: payload.as_deref().filter(|_| in_toml.is_none()).map(Value::to_string),
            payload: in_toml,
            prior: *prior,
        }
    }
}

impl VariantDraft {
    pub fn named(id: Id) -> Self {
        Self { id, payload: None, prior: None, weight: 1.0, retired: false }
    }

    /// From what a person types. The payload is JSON, plain text, or nothing.
    pub fn typed(id: &str, payload: &str) -> Result<Self> {
        let payload = match serde_json::from_str(payload) {
            Ok(value) => Some(value),
            Err(error) if payload.trim_start().starts_with(['{', '[']) => {
                return Err(Error::invalid("payload", format!("is not valid JSON: {error}")));
            }
            Err(_) => Some(payload.trim()).filter(|text| !text.is_empty()).map(Value::from),
        };
        Ok(Self { payload: payload.map(Arc::new), ..Self::named(Id::parse("variant", id.trim())?) })
    }

    pub fn validate(&self) -> Result<()> {
        if let Some(prior) = self.prior {
            check_prior(prior.alpha(), prior.beta())?;
        }
        require(limits::WEIGHTS.contains(&self.weight), "weight", || {
            format!("must be a positive number from 1e-6 to 1e6, not {}", self.weight)
        })?;
        let Some(payload) = &self.payload else { return Ok(()) };
        require(depth(payload) <= limits::PAYLOAD_DEPTH, "payload", || {
            format!("is nested too deeply; the limit is {} levels", limits::PAYLOAD_DEPTH)
        })?;
        let size = payload.to_string().len();
        require(size <= limits::PAYLOAD_BYTES, "payload", || {
            format!("is {size} bytes of JSON; the limit is 64 KiB")
        })
    }
}

/// `ID`, or `ID=PAYLOAD`.
impl std::str::FromStr for VariantDraft {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (id, payload) = text.split_once('=').unwrap_or((text, ""));
        Self::typed(id, payload)
    }
}

pub fn check_prior(alpha: f64, beta: f64) -> Result<Beta> {
    let fits = |value: f64| (1e-6..=1e12).contains(&value);
    Beta::new(alpha, beta).filter(|_| fits(alpha) && fits(beta)).ok_or_else(|| {
        let reason = "alpha and beta must be positive numbers from 1e-6 to 1e12";
        Error::invalid("prior", format!("{reason}, not {alpha} and {beta}"))
    })
}

/// 10 and 10.0 are the same payload to a visitor.
fn digest(payload: Option<&Value>) -> u64 {
    let text = payload.map(|payload| {
        payload.as_f64().map_or_else(|| payload.to_string(), |number| number.to_string())
    });
    let hash = blake3::hash(text.unwrap_or_default().as_bytes());
    u64::from_le_bytes(std::array::from_fn(|i| hash.as_bytes()[i]))
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    pub number: VariantNo,
    pub id: Id,
    pub payload: Option<Arc<Value>>,
    pub prior: Option<Beta>,
    /// `None` if it was there from the start.
    pub added: Option<Timestamp>,
    pub retired: Option<Timestamp>,
    pub weight: f64,
    /// The stretches for which it was retired, before it was restored. The oldest may be joined into one.
    pub absences: Vec<(Timestamp, Timestamp)>,
    /// Digests of the latest payloads that it had before this one, since it was first shown.
    pub former_payloads: Vec<u64>,
    /// The metric whose guardrail has retired it.
    pub stopped_by: Option<Id>,
    /// When it was last restored after that. Guardrails judge it by its visitors since.
    pub judged_since: Option<Timestamp>,
    /// For one that joined by being offered: when it last was, roughly.
    pub offered: Option<Timestamp>,
    /// Whether it was retired for not being offered, and so returns when it is.
    pub is_idle: bool,
}

impl Variant {
    pub fn is_live(&self) -> bool {
        self.retired.is_none()
    }

    pub fn was_live_at(&self, time: Timestamp) -> bool {
        self.added.is_none_or(|added| added <= time)
            && self.retired.is_none_or(|end| time < end)
            && !self.absences.iter().any(|&(from, to)| from <= time && time < to)
    }

    /// Whether its evidence was gathered with `payload`. If it has lost its own by being retired, any will do.
    pub fn has_had(&self, payload: Option<&Value>) -> bool {
        let (own, other) = (digest(self.payload.as_deref()), digest(payload));
        own == other
            || self.former_payloads.contains(&other)
            || (!self.is_live() && self.payload.is_none())
    }

    pub(super) fn new(number: VariantNo, id: Id, added: Option<Timestamp>) -> Self {
        let (payload, prior, retired, absences, former_payloads, stopped_by, judged_since) =
            Default::default();
        Self {
            number,
            id,
            payload,
            prior,
            added,
            retired,
            weight: 1.0,
            absences,
            former_payloads,
            stopped_by,
            judged_since,
            offered: None,
            is_idle: false,
        }
    }

    /// It as `draft` describes it. One that is retired keeps its payload, so that it can be restored.
    pub(super) fn revised(
        mut self,
        draft: VariantDraft,
        is_new: bool,
        was_shown: bool,
        now: Timestamp,
    ) -> Self {
        match (self.retired, draft.retired) {
            (Some(since), false) => {
                self.absences.push((since, now));
                if self.absences.len() > REMEMBERED {
                    self.absences[0].0 = self.absences.remove(0).0;
                }
                (self.retired, self.is_idle, self.offered) =
                    (None, false, self.offered.map(|_| now));
            }
            (None, true) => self.retired = Some(now),
            _ => {}
        }
        if is_new || !draft.retired {
            if was_shown
                && let old = digest(self.payload.as_deref())
                && old != digest(draft.payload.as_deref())
                && !self.former_payloads.contains(&old)
            {
                self.former_payloads.push(old);
                self.former_payloads.drain(..self.former_payloads.len().saturating_sub(REMEMBERED));
            }
            (self.payload, self.prior, self.weight) = (draft.payload, draft.prior, draft.weight);
        }
        self
    }

    pub fn draft(&self) -> VariantDraft {
        VariantDraft {
            id: self.id.clone(),
            payload: self.payload.clone(),
            prior: self.prior,
            weight: self.weight,
            retired: !self.is_live(),
        }
    }
}
