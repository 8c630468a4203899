//! Times, spans and JSON values.

use prost_types::value::Kind;
use serde_json::Value;

use crate::api::json::whole;
use crate::base::{Error, Result, Span, Timestamp, require};

pub fn timestamp(field: &str, time: Option<prost_types::Timestamp>) -> Result<Option<Timestamp>> {
    let Some(prost_types::Timestamp { seconds, nanos }) = time else { return Ok(None) };
    let fits = (0..253_370_764_800).contains(&seconds) && (0..1_000_000_000).contains(&nanos);
    require(fits, field, || "must be in the years 1970 to 9998".into())?;
    Ok(Some(Timestamp(seconds * 1000 + i64::from(nanos / 1_000_000))))
}

impl From<Timestamp> for prost_types::Timestamp {
    fn from(Timestamp(time): Timestamp) -> Self {
        Self { seconds: time.div_euclid(1000), nanos: time.rem_euclid(1000) as i32 * 1_000_000 }
    }
}

pub fn span(duration: prost_types::Duration) -> Span {
    Span(duration.seconds.saturating_mul(1000).saturating_add((duration.nanos / 1_000_000).into()))
}

impl From<Span> for prost_types::Duration {
    fn from(Span(span): Span) -> Self {
        Self { seconds: span / 1000, nanos: (span % 1000) as i32 * 1_000_000 }
    }
}

pub fn to_json(value: prost_types::Value) -> Result<Value> {
    Ok(match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(truth)) => truth.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::NumberValue(number)) if !number.is_finite() => {
            return Err(Error::invalid("payload", format!("holds {number}, which JSON cannot")));
        }
        Some(Kind::NumberValue(number)) => whole(number).map_or(number.into(), Value::from),
        Some(Kind::ListValue(list)) => {
            list.values.into_iter().map(to_json).collect::<Result<_>>()?
        }
        Some(Kind::StructValue(object)) => {
            let field = |(name, value): (String, _)| Ok((name, to_json(value)?));
            object.fields.into_iter().map(field).collect::<Result<_>>()?
        }
    })
}

pub fn from_json(value: &Value) -> prost_types::Value {
    match value {
        Value::Null => Kind::NullValue(0).into(),
        Value::Bool(truth) => (*truth).into(),
        Value::String(text) => text.as_str().into(),
        Value::Number(number) => number.as_f64().unwrap_or_default().into(),
        Value::Array(items) => items.iter().map(from_json).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name.clone(), from_json(value)));
            Kind::StructValue(prost_types::Struct { fields: fields.collect() }).into()
        }
    }
}
