//! An experiment as a user describes it, before the server has accepted it.

use std::collections::HashSet;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::de::{DeTable, DeValue};

use super::{Settings, TomlFile, VariantDraft};
use crate::base::{Error, Id, Result, limits, require};

#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub id: Id,
    pub settings: Settings,
    pub variants: Vec<VariantDraft>,
}

impl Draft {
    pub fn validate(&self) -> Result<()> {
        let live = self.variants.iter().filter(|variant| !variant.retired).count();
        require(live > 0, "variants", || "at least one live variant is required".into())?;
        require(live <= limits::LIVE_VARIANTS, "variants", || {
            format!("{live} would be live; the limit is {} live variants", limits::LIVE_VARIANTS)
        })?;
        let mut ids = HashSet::new();
        for (i, variant) in self.variants.iter().enumerate() {
            let unique = require(ids.insert(&variant.id), "id", || {
                format!("\"{}\" is a duplicate; each variant needs an id of its own", variant.id)
            });
            unique.and(variant.validate()).map_err(|e| e.within(format_args!("variants[{i}]")))?;
        }
        self.settings.validate(live)
    }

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
