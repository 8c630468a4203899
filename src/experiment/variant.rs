//! Variants, and the list of them that an experiment holds.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, Id, Result, Timestamp, VariantNo, limits, require};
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

    /// As a person types it: the payload is JSON, plain text, or nothing.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub number: VariantNo,
    pub id: Id,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Arc<Value>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prior: Option<Beta>,
    /// `None` if it was there from the start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retired: Option<Timestamp>,
}

impl Variant {
    pub fn is_live(&self) -> bool {
        self.retired.is_none()
    }

    pub fn was_live_at(&self, time: Timestamp) -> bool {
        self.added.is_none_or(|added| added <= time) && self.retired.is_none_or(|end| time < end)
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

/// An experiment's variants in the user's order, indexed. A *position* is an index into this list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Variant>", into = "Vec<Variant>")]
pub struct Variants {
    list: Vec<Variant>,
    live: Vec<usize>,
    largest_payload: usize,
    by_id: HashMap<Id, usize>,
    by_number: rustc_hash::FxHashMap<VariantNo, usize>,
}

impl From<Vec<Variant>> for Variants {
    fn from(list: Vec<Variant>) -> Self {
        let positions = || list.iter().enumerate();
        let payloads = list.iter().filter_map(|variant| variant.payload.as_ref());
        Self {
            largest_payload: payloads.map(|payload| payload.to_string().len()).max().unwrap_or(0),
            live: positions().filter(|(_, v)| v.is_live()).map(|(position, _)| position).collect(),
            by_id: positions().map(|(position, v)| (v.id.clone(), position)).collect(),
            by_number: positions().map(|(position, v)| (v.number, position)).collect(),
            list,
        }
    }
}

impl From<Variants> for Vec<Variant> {
    fn from(variants: Variants) -> Self {
        variants.list
    }
}

impl std::ops::Deref for Variants {
    type Target = [Variant];

    fn deref(&self) -> &[Variant] {
        &self.list
    }
}

impl Variants {
    /// The positions of the live variants, ascending. There is always one, and the first is the control.
    pub fn live(&self) -> &[usize] {
        &self.live
    }

    /// In bytes of JSON.
    pub fn largest_payload(&self) -> usize {
        self.largest_payload
    }

    pub fn position_of(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    pub fn position(&self, number: VariantNo) -> Option<usize> {
        self.by_number.get(&number).copied()
    }

    /// The positions of the retired variants, the most recently retired first.
    pub fn retired(&self) -> Vec<usize> {
        let mut retired: Vec<usize> = (0..self.len()).filter(|&k| !self[k].is_live()).collect();
        retired.sort_by_key(|&k| std::cmp::Reverse((self[k].retired, self[k].number)));
        retired
    }
}
