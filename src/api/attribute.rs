//! An entry of a request's map of attributes.
//!
//! On the wire a map is a list of pairs, and `build.rs` has it read as that. Short names and values
//! are held inline, since a map of strings would take a sixth of the choice's time.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};
use serde::{Deserialize, Deserializer};

use crate::engine::serve::ShortBytes;

/// One of a visitor's attributes. If a name comes twice, the last value counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attribute(pub(super) (ShortBytes, ShortBytes));

impl From<(String, String)> for Attribute {
    fn from((name, value): (String, String)) -> Self {
        Self((name.into_bytes().into(), value.into_bytes().into()))
    }
}

impl Attribute {
    fn fields(&self) -> impl Iterator<Item = (u32, Vec<u8>)> {
        [(1, self.0.0.to_vec()), (2, self.0.1.to_vec())].into_iter()
    }
}

impl Message for Attribute {
    fn merge_field(
        &mut self,
        tag: u32,
        kind: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let field = match tag {
            1 => &mut self.0.0,
            2 => &mut self.0.1,
            _ => return encoding::skip_field(kind, tag, input, context),
        };
        field.clear();
        if let (WireType::LengthDelimited, &[length @ ..0x80, ref rest @ ..]) =
            (kind, input.chunk())
            && let Some(bytes) = rest.get(..length.into())
        {
            field.extend_from_slice(bytes);
            input.advance(1 + field.len());
            return Ok(());
        }
        let mut long = Vec::new();
        encoding::bytes::merge(kind, &mut long, input, context).map(|()| *field = long.into())
    }

    fn encode_raw(&self, output: &mut impl BufMut) {
        self.fields().for_each(|(tag, bytes)| encoding::bytes::encode(tag, &bytes, output));
    }

    fn encoded_len(&self) -> usize {
        self.fields().map(|(tag, bytes)| encoding::bytes::encoded_len(tag, &bytes)).sum()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// In JSON they are an object.
pub(super) fn from_object<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Attribute>, D::Error> {
    Ok(BTreeMap::<String, String>::deserialize(json)?.into_iter().map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[derive(Message)]
    struct Derived {
        #[prost(bytes, tag = 1)]
        name: Vec<u8>,
        #[prost(bytes, tag = 2)]
        value: Vec<u8>,
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_is_read_as_prost_would_read_it(name in ".{0,80}", value in ".{0,80}", tail in prop::collection::vec(0..32u8, 0..4)) {
            let bytes = [Attribute::from((name, value)).encode_to_vec(), tail].concat();
            let derived = Derived::decode(&bytes[..]).map(|own| Attribute((own.name.into(), own.value.into())));
            prop_assert_eq!(Attribute::decode(&bytes[..]).ok(), derived.ok());
        }
    }
}
