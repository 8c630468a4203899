//! Names, validated once at the edge.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Error, Result, limits, require};

/// The id of an experiment or a variant: safe in a URL, a metric label and a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(smol_str::SmolStr);

impl Id {
    pub(crate) fn parse(field: &str, text: &str) -> Result<Self> {
        Self::check(field, text).map(|()| Self(text.into()))
    }

    pub(crate) fn check(field: &str, text: &str) -> Result<()> {
        require(!text.is_empty(), field, || "is required".into())?;
        check_length(field, text, limits::ID_BYTES)?;
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        require(text.chars().all(allowed), field, || {
            format!("{text:?} may hold only letters, digits, '-', '_' and '.'")
        })
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Id {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse("name or id", &text)
    }
}

impl std::borrow::Borrow<str> for Id {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn check_length(field: &str, text: &str, limit: usize) -> Result<()> {
    require(text.len() <= limit, field, || {
        format!("is {} bytes long; the limit is {limit} bytes", text.len())
    })
}

/// Tells an experiment from an earlier one of the same id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid(pub u64);

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A variant's number within its experiment, never used twice. Counts and decisions refer to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VariantNo(pub u32);
