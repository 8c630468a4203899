//! What a caller says about a visitor, such as their device or their country.

use std::sync::Arc;

/// An attribute's number within its experiment. Counts, events and decisions hold that in place of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttributeNo(pub u8);

/// One visitor's values. Each is held as its attribute's number, its length and its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attributes(Option<Arc<[u8]>>);

impl Attributes {
    /// No value may be longer than [`ATTRIBUTE_BYTES`](super::limits::ATTRIBUTE_BYTES).
    pub fn new<'a>(pairs: impl IntoIterator<Item = (AttributeNo, &'a [u8])>) -> Self {
        let mut bytes = smallvec::SmallVec::<[u8; 256]>::new();
        for (number, value) in pairs {
            bytes.push(number.0);
            bytes.push(value.len() as u8);
            bytes.extend_from_slice(value);
        }
        Self::from_bytes(&bytes)
    }

    /// The inverse of [`Self::as_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self((!bytes.is_empty()).then(|| bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = (AttributeNo, &[u8])> {
        let mut rest = self.as_bytes();
        std::iter::from_fn(move || {
            let (&number, &length) = (rest.split_off_first()?, rest.split_off_first()?);
            Some((AttributeNo(number), rest.split_off(..usize::from(length))?))
        })
    }
}
