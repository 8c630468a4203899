//! Fields that a newer banditd wrote. prost drops them, so the rare record that has any is also
//! read by reflection, which keeps them.

use std::sync::LazyLock;

use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DynamicMessage, Value};

use super::format::unreadable;
use super::v2;
use crate::base::Result;

#[expect(clippy::expect_used, reason = "the build script has compiled these")]
static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(v2::DESCRIPTORS).expect("valid descriptors"));

/// Also returns whether any field was dropped. Every version encodes the same fields in the same
/// number of bytes, so that shows in the length.
pub fn decode<M: Message + Default>(encoded: &[u8]) -> Result<(M, bool)> {
    let message = M::decode(encoded).map_err(unreadable)?;
    let has_unknown = message.encoded_len() != encoded.len();
    Ok((message, has_unknown))
}

fn reflect<M: Name>(encoded: &[u8]) -> Result<DynamicMessage> {
    let descriptor = POOL.get_message_by_name(&M::full_name());
    DynamicMessage::decode(descriptor.ok_or_else(|| unreadable(M::NAME))?, encoded)
        .map_err(unreadable)
}

/// Whether any of the named `fields` of an encoded `M` has an unknown field, at any depth.
pub fn any_within<M: Name>(encoded: &[u8], fields: &[&str]) -> Result<bool> {
    let message = reflect::<M>(encoded)?;
    Ok(message.fields().any(|(field, value)| fields.contains(&field.name()) && any_in(value)))
}

fn any_in(value: &Value) -> bool {
    match value {
        Value::Message(message) => {
            message.unknown_fields().next().is_some()
                || message.fields().any(|field| any_in(field.1))
        }
        Value::List(items) => items.iter().any(any_in),
        _ => false,
    }
}

/// `new` with the unknown fields of the encoded `old` message, at every depth.
pub fn carry_over<M: Message + Name>(old: &[u8], new: &M) -> Result<DynamicMessage> {
    let mut merged = reflect::<M>(&new.encode_to_vec())?;
    copy(&reflect::<M>(old)?, &mut merged)?;
    Ok(merged)
}

fn copy(old: &DynamicMessage, new: &mut DynamicMessage) -> Result<()> {
    let mut unknown = Vec::new();
    old.unknown_fields().for_each(|field| field.encode(&mut unknown));
    new.merge(&unknown[..]).map_err(unreadable)?;
    for (field, value) in new.fields_mut() {
        match (&*old.get_field(&field), value) {
            (Value::Message(old), Value::Message(new)) => copy(old, new)?,
            (Value::List(olds), Value::List(news)) => {
                for new in news.iter_mut().filter_map(Value::as_message_mut) {
                    let is_same = |old: &&DynamicMessage| {
                        old.get_field_by_number(1) == new.get_field_by_number(1)
                    };
                    if let Some(old) = olds.iter().filter_map(Value::as_message).find(is_same) {
                        copy(old, new)?;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}
