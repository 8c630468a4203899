//! An entry of a request's map of attributes.
//!
//! On the wire a map is a list of pairs, and `build.rs` has it read as that. Each pair is two slices of
//! the request, since a map of strings would take a sixth of the choice's time.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Deserializer};

/// One of a visitor's attributes. If a name comes twice, the last value counts.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Attribute {
    #[prost(bytes = "bytes", tag = 1)]
    pub(super) name: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub(super) value: Bytes,
}

impl From<(String, String)> for Attribute {
    fn from((name, value): (String, String)) -> Self {
        Self { name: name.into(), value: value.into() }
    }
}

/// In JSON they are an object.
pub(super) fn from_object<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Attribute>, D::Error> {
    Ok(BTreeMap::<String, String>::deserialize(json)?.into_iter().map(Into::into).collect())
}
