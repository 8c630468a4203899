//! Settings files in TOML, whose every error names its line.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::de::{DeTable, DeValue};

use super::{Draft, Error, Id, Result, Settings, VariantDraft};

pub struct TomlFile<'a>(pub &'a str);

impl TomlFile<'_> {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(self.0).map_err(|error| self.refuse(&error))
    }

    fn refuse(&self, error: &toml::de::Error) -> Error {
        Error::invalid(self.line_at(error.span().map_or(0, |span| span.start)), error.message())
    }

    /// Adds to an error about a field, such as `variants[1].rate`, the line of that field or else
    /// of the nearest table around it.
    pub fn locate(&self, error: Error) -> Error {
        let (Error::Invalid { field, reason }, Ok(table)) = (&error, DeTable::parse(self.0)) else {
            return error;
        };
        let (root, mut offset) = (DeValue::Table(table.into_inner()), None);
        let mut value = &root;
        for key in field.split(['.', '[', ']']).filter(|key| !key.is_empty()) {
            let Some(inner) =
                key.parse::<usize>().map_or_else(|_| value.get(key), |index| value.get(index))
            else {
                break;
            };
            (value, offset) = (inner.get_ref(), Some(inner.span().start));
        }
        match offset {
            Some(offset) => Error::invalid(format!("{}: {field}", self.line_at(offset)), reason),
            None => error,
        }
    }

    fn line_at(&self, offset: usize) -> String {
        format!("line {}", 1 + self.0.bytes().take(offset).filter(|&byte| byte == b'\n').count())
    }
}

impl Draft {
    /// Reads `[experiment]`, with an id and any settings, and `[[variants]]`.
    pub fn from_toml(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Tables {
            experiment: Settings,
            variants: Vec<VariantDraft>,
        }

        let file = TomlFile(text);
        let refuse = |error| file.refuse(&error);
        let mut root = DeTable::parse(text).map_err(refuse)?;
        let id = match root.get_mut().get_mut("experiment").map(|table| table.get_mut()) {
            Some(DeValue::Table(settings)) => settings.remove("id"),
            _ => None,
        };
        let id =
            id.ok_or_else(|| Error::invalid("file", "needs an [experiment] table with an id"))?;
        let id = Id::deserialize(id.into_deserializer()).map_err(refuse)?;
        let Tables { experiment, variants } =
            Tables::deserialize(root.into_deserializer()).map_err(refuse)?;
        experiment.validate(0).map_err(|error| file.locate(error.within("experiment")))?;
        let draft = Self { id, settings: experiment, variants };
        draft.validate().map(|()| draft).map_err(|error| file.locate(error))
    }
}
