//! The path that names a segment.

use smallvec::SmallVec;

use super::{Result, check_length, limits, require};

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

    /// The inverse of [`Self::as_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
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
