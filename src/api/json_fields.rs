//! The fields that proto JSON writes otherwise than serde would. `build.rs` says which they are.

use serde::{Serialize, Serializer};

use super::{proto, wire};

pub fn payload<S: Serializer>(
    value: &Option<prost_types::Value>,
    out: S,
) -> Result<S::Ok, S::Error> {
    wire::to_json(value.clone().unwrap_or_default())
        .map_err(serde::ser::Error::custom)?
        .serialize(out)
}

pub fn reason<S: Serializer>(number: &i32, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(proto::Reason::try_from(*number).unwrap_or_default().as_str_name())
}

pub fn outcome<S: Serializer>(number: &i32, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(proto::Outcome::try_from(*number).unwrap_or_default().as_str_name())
}
