//! Settings files in TOML, whose every error names its line.

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::base::{Error, Result};

pub struct TomlFile<'a>(pub &'a str);

impl TomlFile<'_> {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(self.0).map_err(|error| self.refuse(&error))
    }

    pub(super) fn refuse(&self, error: &toml::de::Error) -> Error {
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
