//! One variant: as a user describes it, and as an experiment holds it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::base::{Error, Id, Result, Timestamp, VariantNo, limits, require};
use crate::stats::Beta;

/// A variant as a user describes it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VariantDraft {
    pub id: Id,
    pub payload: Option<Arc<Value>>,
    pub prior: Option<Beta>,
    #[serde(default)]
    pub retired: bool,
}

impl VariantDraft {
    pub fn named(id: Id) -> Self {
        Self { id, payload: None, prior: None, retired: false }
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
}

impl Variant {
    pub fn is_live(&self) -> bool {
        self.retired.is_none()
    }

    pub fn was_live_at(&self, time: Timestamp) -> bool {
        self.added.is_none_or(|added| added <= time) && self.retired.is_none_or(|end| time < end)
    }

    /// 10 and 10.0 are the same payload to a visitor.
    pub fn has_payload(&self, payload: Option<&Value>) -> bool {
        let (own, number) = (self.payload.as_deref(), payload.and_then(Value::as_f64));
        own == payload || (number.is_some() && number == own.and_then(Value::as_f64))
    }

    pub fn draft(&self) -> VariantDraft {
        VariantDraft {
            id: self.id.clone(),
            payload: self.payload.clone(),
            prior: self.prior,
            retired: !self.is_live(),
        }
    }
}
