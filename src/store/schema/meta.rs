//! The small records that belong to the deployment as a whole.

use super::format::unreadable;
use super::{Record, v2};
use crate::base::{Result, Timestamp};
use crate::store::Offsets;

/// The right to do something that only one node may do at a time. It lapses unless it is renewed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    pub holder: u64,
    pub until: Timestamp,
}

impl Record for Lease {
    type Message = v2::Lease;

    fn to_message(&self) -> v2::Lease {
        v2::Lease { holder: self.holder, until: self.until.0 }
    }

    fn from_message(v2::Lease { holder, until }: v2::Lease) -> Result<Self> {
        Ok(Self { holder, until: Timestamp(until) })
    }
}

impl Record for Offsets {
    type Message = v2::Offsets;

    fn to_message(&self) -> v2::Offsets {
        v2::Offsets { by_shard: self.0.clone() }
    }

    fn from_message(message: v2::Offsets) -> Result<Self> {
        Ok(Self(message.by_shard))
    }
}

impl Record for u64 {
    type Message = v2::Number;

    fn to_message(&self) -> v2::Number {
        v2::Number { value: *self }
    }

    fn from_message(message: v2::Number) -> Result<Self> {
        Ok(message.value)
    }
}

impl Record for Timestamp {
    type Message = v2::Time;

    fn to_message(&self) -> v2::Time {
        v2::Time { value: self.0 }
    }

    fn from_message(message: v2::Time) -> Result<Self> {
        Ok(Self(message.value))
    }
}

impl Record for String {
    type Message = v2::Text;

    fn to_message(&self) -> v2::Text {
        v2::Text { value: self.clone() }
    }

    fn from_message(message: v2::Text) -> Result<Self> {
        Ok(message.value)
    }
}

impl Record for [u8; 32] {
    type Message = v2::Digest;

    fn to_message(&self) -> v2::Digest {
        v2::Digest { value: self.into() }
    }

    fn from_message(message: v2::Digest) -> Result<Self> {
        message.value[..].try_into().map_err(unreadable)
    }
}
