//! Turning values into stored bytes and back.

use prost::{Message, Name};

use super::format::{FORMAT, too_new, unreadable};
use super::migration::FromV1;
use super::unknown_fields;
use crate::base::Result;

/// A value that is stored under a key.
pub trait Record: Sized {
    type Message: Message + Name + Default + FromV1;

    fn to_message(&self) -> Self::Message;

    fn from_message(message: Self::Message) -> Result<Self>;

    /// Called after [`Self::from_message`] if the encoded message has fields that we do not know.
    fn note_unknown_fields(&mut self, _encoded: &[u8]) -> Result<()> {
        Ok(())
    }

    fn encode(&self) -> Vec<u8> {
        encode(&self.to_message())
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Self::decode_fully(bytes).map(|(value, _)| value)
    }

    /// Also returns whether `bytes` have unknown fields, which only [`Self::encode_over`] keeps.
    fn decode_fully(bytes: &[u8]) -> Result<(Self, bool)> {
        let (message, has_unknown) = decode(bytes)?;
        let mut value = Self::from_message(message)?;
        if has_unknown {
            value.note_unknown_fields(&bytes[1..])?;
        }
        Ok((value, has_unknown))
    }

    /// Encodes it together with the unknown fields of the `old` record that it replaces.
    fn encode_over(&self, old: &[u8]) -> Result<Vec<u8>> {
        encode_over(&self.to_message(), old)
    }
}

pub(super) fn encode(message: &impl Message) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1 + message.encoded_len());
    bytes.push(FORMAT);
    message.encode_raw(&mut bytes);
    bytes
}

pub(super) fn encode_over<M: Message + Name>(message: &M, old: &[u8]) -> Result<Vec<u8>> {
    match old {
        [FORMAT, old @ ..] => Ok(encode(&unknown_fields::carry_over(old, message)?)),
        _ => Ok(encode(message)),
    }
}

/// The message in a record of any format, and whether the record has fields that it lacks.
pub(super) fn decode<M: Message + Default + FromV1>(bytes: &[u8]) -> Result<(M, bool)> {
    match bytes {
        [1, body @ ..] => Ok((M::from_v1(body)?, false)),
        [FORMAT, body @ ..] => unknown_fields::decode(body),
        [] => Err(unreadable("it is empty")),
        _ => Err(too_new()),
    }
}
