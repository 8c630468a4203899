//! What differs between two versions of an experiment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use serde_json::json;

use super::Draft;

#[derive(Serialize)]
pub struct Difference {
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// Each setting and variant, as it is shown.
fn facts(draft: &Draft) -> BTreeMap<String, String> {
    let (mut facts, mut settings) = (BTreeMap::new(), json!(draft.settings));
    let goal = settings["goal"].take();
    settings["metrics"].take();
    for metric in &draft.settings.metrics {
        let mut table = json!(metric);
        table
            .as_object_mut()
            .into_iter()
            .for_each(|table| table.retain(|name, value| name != "id" && !value.is_null()));
        facts.insert(format!("metrics.{}", metric.id), table.to_string());
    }
    for (prefix, table) in [("", &settings), ("goal.", &goal)] {
        let set = table.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        facts.extend(set.map(|(name, value)| (format!("{prefix}{name}"), value.to_string())));
    }
    let live: Vec<_> = draft.variants.iter().filter(|variant| !variant.retired).collect();
    facts.insert(
        "variants".into(),
        json!(live.iter().map(|variant| &variant.id).collect::<Vec<_>>()).to_string(),
    );
    for variant in live {
        let name = |part: &str| format!("variants.{}.{part}", variant.id);
        facts
            .extend(variant.payload.as_ref().map(|payload| (name("payload"), payload.to_string())));
        facts.extend(variant.prior.map(|prior| (name("prior"), json!(prior).to_string())));
        facts.extend((variant.weight != 1.0).then(|| (name("weight"), variant.weight.to_string())));
    }
    facts
}

pub fn differences(before: Option<&Draft>, after: &Draft) -> Vec<Difference> {
    let (old, new) = (before.map(facts).unwrap_or_default(), facts(after));
    let fields: BTreeSet<&String> =
        old.keys().chain(new.keys()).filter(|field| old.get(*field) != new.get(*field)).collect();
    let differ = |field: &String| Difference {
        field: field.clone(),
        from: old.get(field).cloned(),
        to: new.get(field).cloned(),
    };
    fields.into_iter().map(differ).collect()
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = self.from.as_ref().map(|from| format!("{from} -> ")).unwrap_or_default();
        write!(f, "{}: {from}{}", self.field, self.to.as_deref().unwrap_or("none"))
    }
}
