//! The bytes inside a decision id, before they are signed.
//!
//! Browsers and callers' databases keep these ids, so they have a version of their own, which does
//! not follow the store's format, and every version stays readable.

use prost::Message;

use super::attribution::{read_decision, write_decision};
use super::format::unreadable;
use super::migration::decision_from_v1;
use super::v2;
use crate::attribution::Decision;
use crate::base::{Error, Result};

const VERSION: u8 = 2;

pub fn encode(decision: &Decision) -> Vec<u8> {
    // With room for the signature.
    let attributes =
        decision.impression.as_ref().map_or(0, |impression| impression.attributes.as_bytes().len());
    let mut bytes = Vec::with_capacity(96 + attributes);
    bytes.push(VERSION);
    write_decision(decision).encode_raw(&mut bytes);
    bytes
}

pub fn decode(bytes: &[u8]) -> Result<Decision> {
    read_decision(match bytes {
        [1, body @ ..] => decision_from_v1(body)?,
        [VERSION, body @ ..] => v2::Decision::decode(body).map_err(unreadable)?,
        _ => {
            return Err(Error::Unavailable(
                "a newer banditd issued this decision_id; run that version".into(),
            ));
        }
    })
}
