//! An experiment as a user describes it, before the server has accepted it.

use std::collections::HashSet;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue};

use super::variant::VariantTable;
use super::{Mode, Settings, TomlFile, VariantDraft};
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
        require(live > 0, "variants", || match self.settings.open_variants {
            Some(_) => {
                "at least one live variant is required, also with open_variants; it is the fallback"
                    .into()
            }
            None => "at least one live variant is required".into(),
        })?;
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

    /// The checks that a file cannot be put to by itself, since it may leave out its `mode` or its variants' past.
    pub(super) fn validate_allocation(&self) -> Result<()> {
        let live = || self.variants.iter().filter(|variant| !variant.retired);
        if let Some(control) = &self.settings.control {
            require(live().any(|variant| variant.id == *control), "control", || {
                format!("\"{control}\" is not one of the live variants")
            })?;
        }
        require(
            self.settings.mode == Mode::Bandit || self.settings.open_variants.is_none(),
            "open_variants",
            || "applies only to a bandit".into(),
        )?;
        require(
            self.settings.mode == Mode::AbTest || live().all(|variant| variant.weight == 1.0),
            "weight",
            || "applies only to an A/B test, since a bandit sets its own shares".into(),
        )
    }

    /// A file that [`Self::from_toml`] reads. It leaves out retired variants, and defaults other than the mode.
    pub fn to_toml(&self) -> Result<String, toml::ser::Error> {
        #[derive(Serialize)]
        struct Tables {
            experiment: toml::Table,
            variants: Vec<VariantTable>,
        }

        let usual = Settings {
            mode: self.settings.mode,
            conversion_window: self.settings.conversion_window,
            ..Settings::default()
        };
        let usual = toml::Table::try_from(Settings {
            assignment_ttl: usual.effective_ttl(),
            ..Settings::default()
        })?;
        let mut experiment = toml::Table::try_from(&self.settings)?;
        experiment.retain(|name, value| name == "mode" || usual.get(name) != Some(value));
        let variants =
            self.variants.iter().filter(|variant| !variant.retired).map(Into::into).collect();
        let text = toml::to_string(&Tables { experiment, variants })?;
        Ok(text.replacen('\n', &format!("\nid = \"{}\"\n", self.id), 1))
    }

    /// Whether a file that [`Self::from_toml`] has read states its mode.
    pub fn states_mode(text: &str) -> bool {
        text.parse::<toml::Table>().is_ok_and(|file| {
            file.get("experiment").is_some_and(|table| table.get("mode").is_some())
        })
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
