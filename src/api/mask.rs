//! Update masks, as AIP-134 has them.

use prost_reflect::{DynamicMessage, ReflectMessage, Value};

use super::{json, proto};
use crate::base::{Error, Result};

/// `old` with the fields that `paths` name taken from `new`.
pub fn apply(
    old: &proto::Experiment,
    new: &proto::Experiment,
    paths: &[String],
) -> Result<proto::Experiment> {
    if paths == ["*"] {
        return Ok(new.clone());
    }
    let (mut merged, new) = (json::reflect(old)?, json::reflect(new)?);
    let implied = paths.is_empty().then(|| populated(&new));
    for path in implied.as_deref().unwrap_or(paths) {
        copy(&mut merged, &new, path).ok_or_else(|| {
            Error::invalid("update_mask", format!("an experiment has no field {path:.128?}"))
        })?;
    }
    merged.transcode_to().map_err(|error| Error::invalid("experiment", error.to_string()))
}

/// The paths of the fields that are set. Times and spans are single values, and so is
/// `open_variants`, which means something even if it is empty.
fn populated(message: &DynamicMessage) -> Vec<String> {
    let paths = message.fields().flat_map(|(field, value)| match value {
        Value::Message(inner) if is_ours(inner) && field.name() != "open_variants" => {
            populated(inner).iter().map(|path| format!("{}.{path}", field.name())).collect()
        }
        _ => vec![field.name().to_owned()],
    });
    paths.collect()
}

fn is_ours(message: &DynamicMessage) -> bool {
    message.descriptor().package_name() == "banditd.v1"
}

fn copy(to: &mut DynamicMessage, from: &DynamicMessage, path: &str) -> Option<()> {
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let field = to.descriptor().get_field_by_name(name)?;
    match rest {
        Some(rest) => {
            let inner = to.get_field_mut(&field).as_message_mut().filter(|inner| is_ours(inner))?;
            return copy(inner, from.get_field(&field).as_message()?, rest);
        }
        None if from.has_field(&field) => to.set_field(&field, from.get_field(&field).into_owned()),
        None => to.clear_field(&field),
    }
    Some(())
}
