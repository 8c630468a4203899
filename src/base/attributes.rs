//! What a caller says about a visitor, such as their device or their country.

use std::sync::Arc;

/// Names with their values, ordered by name. Each is held as its bytes and a closing 0xFF, which UTF-8 never uses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attributes(Option<Arc<[u8]>>);

impl Attributes {
    const END: u8 = 0xFF;

    /// `pairs` are ordered by name.
    pub fn new<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut bytes = smallvec::SmallVec::<[u8; 256]>::new();
        for text in pairs.flat_map(<[_; 2]>::from) {
            bytes.extend_from_slice(text.as_bytes());
            bytes.push(Self::END);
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

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut parts = self.as_bytes().split(|&byte| byte == Self::END);
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub fn to_text<C: FromIterator<(String, String)>>(&self) -> C {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.iter().map(|(name, value)| (text(name), text(value))).collect()
    }
}
