//! Canonical proto JSON, for any message.

use std::io;
use std::sync::LazyLock;

use prost::{Message, Name};
use prost_reflect::{
    DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::ser::Formatter;

use super::proto;
use crate::base::{Error, Result};

#[expect(clippy::expect_used, reason = "the build script has compiled these")]
static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(proto::DESCRIPTORS).expect("valid descriptors"));

/// Every method of every service.
pub fn methods() -> impl Iterator<Item = MethodDescriptor> {
    POOL.services().flat_map(|service| service.methods().collect::<Vec<_>>())
}

fn descriptor<M: Name>() -> Result<MessageDescriptor> {
    POOL.get_message_by_name(&M::full_name())
        .ok_or_else(|| Error::invalid(M::NAME, "is not of this package"))
}

/// For a message that derives `Deserialize`. That reads the usual spelling fast, and reflection reads
/// the others that proto JSON allows, and names any fault.
pub fn read<M: Message + Name + Default + DeserializeOwned>(json: &[u8]) -> Result<M> {
    // serde would take a list for a message too.
    let usual = json.starts_with(b"{").then(|| serde_json::from_slice(json).ok()).flatten();
    usual.map_or_else(
        || {
            parse(descriptor::<M>()?, json)?
                .transcode_to()
                .map_err(|error| Error::invalid("request", error.to_string()))
        },
        Ok,
    )
}

pub fn write(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut writer = serde_json::Serializer::with_formatter(Vec::with_capacity(256), WholeNumbers);
    message.serialize(&mut writer).map_err(|error| Error::invalid("message", error.to_string()))?;
    Ok(writer.into_inner())
}

pub fn reflect<M: Message + Name>(message: &M) -> Result<DynamicMessage> {
    DynamicMessage::decode(descriptor::<M>()?, &message.encode_to_vec()[..])
        .map_err(|error| Error::invalid(M::NAME, error.to_string()))
}

/// Refuses unknown fields by name. An empty body is an empty message.
pub fn parse(descriptor: MessageDescriptor, json: &[u8]) -> Result<DynamicMessage> {
    let json = if json.is_empty() { b"{}" } else { json };
    let (mut reader, mut track) =
        (serde_json::Deserializer::from_slice(json), serde_path_to_error::Track::new());
    let tracked = serde_path_to_error::Deserializer::new(&mut reader, &mut track);
    let message = DynamicMessage::deserialize(descriptor, tracked);
    message.and_then(|message| reader.end().map(|()| message)).map_err(|error| {
        let path = Some(track.path().to_string()).filter(|path| path != "." && !error.is_syntax());
        Error::invalid(
            format!("{:.200}", path.as_deref().unwrap_or("body")),
            format!("{:.400}", error.to_string()),
        )
    })
}

/// Sets `payload_is_float` in each variant of `message` whose payload its `json` writes as 10.0 and not as 10.
pub fn mark_float_payloads(message: &mut DynamicMessage, json: &[u8]) {
    fn mark(value: &mut prost_reflect::Value, json: &Value) {
        match value {
            prost_reflect::Value::Message(message) => mark_within(message, json),
            prost_reflect::Value::List(items) => {
                items.iter_mut().zip(0..).for_each(|(item, i)| mark(item, &json[i]))
            }
            _ => {}
        }
    }
    fn mark_within(message: &mut DynamicMessage, json: &Value) {
        if json["payload"].is_f64() {
            let _ =
                message.try_set_field_by_name("payload_is_float", prost_reflect::Value::Bool(true));
        }
        for name in ["experiments", "experiment", "variants", "variant"] {
            if message.has_field_by_name(name)
                && let Some(value) = message.get_field_by_name_mut(name)
            {
                mark(value, &json[name]);
            }
        }
    }
    if ["experiments", "experiment", "variant"].iter().any(|name| message.has_field_by_name(name)) {
        mark_within(message, &serde_json::from_slice(json).unwrap_or_default());
    }
}

/// Zero values are printed.
pub fn print(message: &DynamicMessage) -> Result<Vec<u8>> {
    let mut writer = serde_json::Serializer::with_formatter(Vec::new(), WholeNumbers);
    let options = SerializeOptions::new().skip_default_fields(false);
    let printed = message.serialize_with_options(&mut writer, &options);
    printed.map_err(|error| Error::invalid("message", error.to_string()))?;
    Ok(writer.into_inner())
}

/// Prints 3 and not 3.0, so that a payload's whole numbers come back as they were sent.
struct WholeNumbers;

impl Formatter for WholeNumbers {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        match whole(value) {
            Some(whole) => self.write_i64(writer, whole),
            None => serde_json::ser::CompactFormatter.write_f64(writer, value),
        }
    }
}

pub fn whole(value: f64) -> Option<i64> {
    (value.fract() == 0.0 && value.abs() <= 2f64.powi(53)).then_some(value as i64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn agree<M: Message + Name + Serialize + Default>(json: Value) {
        let message: M = parse(descriptor::<M>().unwrap(), json.to_string().as_bytes())
            .unwrap()
            .transcode_to()
            .unwrap();
        let [derived, reflected] = [write(&message), print(&reflect(&message).unwrap())]
            .map(|bytes| String::from_utf8(bytes.unwrap()).unwrap());
        assert_eq!(derived, reflected);
    }

    #[test]
    fn serde_writes_what_reflection_does() {
        let choice = json!({ "variantId": "a\"", "payload": { "n": [3, 0.5, null, true, "x"] }, "decisionId": "d", "reason": "REASON_STICKY", "forHoldout": true, "propensity": 1 });
        let (error, credits) = (
            json!({ "error": { "code": 3, "message": "no" } }),
            json!({ "credits": [{}, { "outcome": "OUTCOME_LATE", "metricId": "m" }] }),
        );
        agree::<proto::RankResponse>(json!({ "items": [choice, {}, { "payload": null }] }));
        agree::<proto::BatchChooseResponse>(json!({ "results": [{ "choice": choice }, error] }));
        agree::<proto::BatchExposeResponse>(
            json!({ "results": [{ "exposure": { "outcome": "OUTCOME_RECORDED" } }, error] }),
        );
        agree::<proto::BatchRewardResponse>(
            json!({ "results": [{ "reward": credits }, { "reward": {} }, error] }),
        );
        agree::<proto::RefundResponse>(credits);
        agree::<proto::LinkUnitsResponse>(json!({}));
    }

    fn reads_alike<M: Message + Name + Default + DeserializeOwned + PartialEq + std::fmt::Debug>(
        json: &str,
    ) {
        let reflected = parse(descriptor::<M>().unwrap(), json.as_bytes())
            .map(|message| message.transcode_to().unwrap());
        assert_eq!(read::<M>(json.as_bytes()), reflected, "{json}");
    }

    proptest! {
     #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
     #[test]
     fn serde_reads_what_reflection_does(fields in prop::collection::vec((
      "unitId|unit_id|segment|attributes|count|visibleCount|deferExposure|value|eventTime|other",
      r#"null|true|5|-1|2\.5|"5"|"2027-01-01T00:00:00Z"|\[\]|\["a"\]|\[null\]|\{"k":"v"\}|\{"k":1\}"#,
     ), 0..3)) {
      let fields: Vec<_> = fields.iter().map(|(name, value)| format!("\"{name}\":{value}")).collect();
      for json in [format!("{{{}}}", fields.join(",")), r#"["e"]"#.into()] {
       reads_alike::<proto::RankRequest>(&json);
       reads_alike::<proto::RewardRequest>(&json);
      }
     }
    }
}
