//! Refusing a call for decisions that has too many items, before it is parsed into them.

use std::fmt;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::base::{Error, Result, limits, require};

fn too_many_items() -> String {
    format!("has too many items; the limit on a batch is {}", limits::BATCH)
}

fn check_values(count: usize, most: usize) -> Result<()> {
    require(count <= most, "request", || {
        format!(
            "has too many fields and items of lists, such as candidates; this key's limit is {most}"
        )
    })
}

/// Every value but the first of its list or object follows a comma.
pub fn check_json(json: &[u8], most: usize) -> Result<()> {
    check_values(json.iter().filter(|&&byte| byte == b',').count(), most)
}

/// What is garbled is left for the parser to name.
pub fn check_proto(mut message: &[u8], is_batch: bool, most: usize) -> Result<()> {
    // A field takes at least two bytes.
    if message.len() <= 2 * limits::BATCH {
        return Ok(());
    }
    let (mut items, mut values) = (0, 0);
    while let Some(mut content) = next_field(&mut message) {
        (items, values) = (items + 1, values + 1);
        while is_batch && values <= most && next_field(&mut content).is_some() {
            values += 1;
        }
        require(!is_batch || items <= limits::BATCH, "requests", too_many_items)?;
        check_values(values, most)?;
    }
    Ok(())
}

/// Moves past one field, and returns its bytes if it has a length.
fn next_field<'a>(message: &mut &'a [u8]) -> Option<&'a [u8]> {
    match decode_key(message).ok()? {
        (_, WireType::LengthDelimited) => {
            let length = decode_varint(message).ok()?;
            message.split_off(..length as usize)
        }
        (tag, kind) => {
            skip_field(kind, tag, message, DecodeContext::default()).ok().map(|()| &[][..])
        }
    }
}

/// The items of a batch in JSON, each still to be parsed.
pub fn split_batch(json: &[u8]) -> Result<Vec<&RawValue>> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Batch<'a> {
        #[serde(borrow)]
        requests: Option<Items<'a>>,
    }
    let batch = serde_json::from_slice::<Batch<'_>>(if json.is_empty() { b"{}" } else { json });
    let batch = batch.map_err(|error| {
        Error::invalid(
            if error.is_data() { "requests" } else { "body" },
            format!("{:.400}", error.to_string()),
        )
    })?;
    Ok(batch.requests.map_or_else(Vec::new, |items| items.0))
}

struct Items<'a>(Vec<&'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for Items<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Items(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Items<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == limits::BATCH {
                return Err(de::Error::custom(too_many_items()));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::Message;

    use super::*;
    use crate::api::proto::{BatchChooseRequest, ChooseRequest};
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_batch_passes_exactly_up_to_both_limits(items in 990..1_010usize, candidates in 0..4usize, most in 2_000..6_000usize) {
            let item = ChooseRequest { candidates: vec!["a".into(); candidates], defer_exposure: true, ..Default::default() };
            let batch = BatchChooseRequest { requests: vec![item; items] }.encode_to_vec();
            let fits = items <= limits::BATCH && items * (2 + candidates) <= most;
            prop_assert_eq!(check_proto(&batch, true, most).is_ok(), fits);
        }
    }
}
