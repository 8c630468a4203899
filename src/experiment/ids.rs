//! Names, validated once at the edge.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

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
        Self::parse("id", &text)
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uid(pub u64);

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A variant's number within its experiment, never used twice. Counts and decisions refer to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VariantNo(pub u32);

/// A path of up to three parts, such as a category and a page. The empty path is the whole experiment.
///
/// Each part is held as its bytes and a closing 0xFF, which UTF-8 never uses, so an ancestor's
/// bytes are a prefix of its descendants'.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment(SmallVec<[u8; 32]>);

/// The derived one would copy byte by byte.
impl Clone for Segment {
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl Serialize for Segment {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Segment {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(from).map(|bytes| Self(SmallVec::from_slice(bytes)))
    }
}

impl Segment {
    const END: u8 = 0xFF;

    pub fn parse(parts: &[impl AsRef<str>]) -> Result<Self> {
        require(parts.len() <= limits::SEGMENT_DEPTH, "segment", || {
            format!("has {} parts; the limit on depth is {}", parts.len(), limits::SEGMENT_DEPTH)
        })?;
        let mut bytes = SmallVec::new();
        for part in parts.iter().map(AsRef::as_ref) {
            require(!part.is_empty(), "segment", || "has an empty part".into())?;
            check_length("segment", part, limits::TEXT_BYTES)?;
            bytes.extend_from_slice(part.as_bytes());
            bytes.push(Self::END);
        }
        Ok(Self(bytes))
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn depth(&self) -> usize {
        self.0.iter().filter(|&&byte| byte == Self::END).count()
    }

    pub fn parts(&self) -> Vec<String> {
        let parts = self.0.split(|&byte| byte == Self::END).take(self.depth());
        parts.map(|part| String::from_utf8_lossy(part).into_owned()).collect()
    }

    /// The bytes of this path and then of each ancestor, the root's last.
    pub fn lineage(&self) -> impl Iterator<Item = &[u8]> {
        let ends = (0..=self.0.len()).rev().filter(|&end| end == 0 || self.0[end - 1] == Self::END);
        ends.map(|end| &self.0[..end])
    }

    /// The bytes of its first part, which names a branch of the tree.
    pub fn branch(&self) -> Option<&[u8]> {
        self.0.split_inclusive(|&byte| byte == Self::END).next()
    }

    pub fn parent(&self) -> Option<Self> {
        self.lineage().nth(1).map(|bytes| Self(bytes.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_segment_keeps_its_parts_whatever_they_hold(parts in prop::collection::vec(".{1,20}", 1..=3)) {
            let segment = Segment::parse(&parts).unwrap();
            prop_assert_eq!(&segment.parts(), &parts);
            prop_assert_eq!(segment.parent(), Segment::parse(&parts[..parts.len() - 1]).ok());
        }
    }
}
