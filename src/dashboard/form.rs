//! An experiment's form: what was typed in it, and the draft that this describes.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::fields::{self, BASICS, Field, Kind, METRICS, SECTIONS, VARIANTS};
use crate::base::{Error, Id, Result, limits};
use crate::experiment::{Draft, Settings, VariantDraft};

type List = (&'static str, &'static str, &'static [Field]);

/// The text of each input, by its path.
#[derive(Default, serde::Deserialize)]
#[serde(transparent)]
pub struct Typed(BTreeMap<String, String>);

fn show(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null | Value::Bool(false)) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(items)) => {
            items.iter().map(|item| show(Some(item))).collect::<Vec<_>>().join(", ")
        }
        Some(Value::Number(number)) => number.as_f64().unwrap_or_default().to_string(),
        Some(other) => other.to_string(),
    }
}

fn decode<T: DeserializeOwned>(table: Value) -> Result<T> {
    serde_path_to_error::deserialize(table).map_err(|error| {
        let (path, reason) = (error.path().to_string(), error.inner().to_string());
        match reason.strip_prefix("missing field `") {
            Some(name) => Error::invalid(
                format!("{path}.{}", name.trim_end_matches('`')).trim_start_matches('.'),
                "is needed too",
            ),
            None => Error::invalid(path, reason),
        }
    })
}

impl Typed {
    pub fn of(id: &str, settings: &Settings, variants: &[VariantDraft]) -> Self {
        let mut typed = Self([("id".into(), id.into())].into());
        let mut add = |prefix: String, table: Value, fields: &mut dyn Iterator<Item = &Field>| {
            typed.0.extend(fields.map(|(path, ..)| {
                (
                    format!("{prefix}{path}"),
                    show(table.pointer(&format!("/{}", path.replace('.', "/")))),
                )
            }));
        };
        add(String::new(), json!(settings), &mut fields::settings());
        settings.metrics.iter().enumerate().for_each(|(i, metric)| {
            add(format!("metrics[{i}]."), json!(metric), &mut METRICS.2.iter())
        });
        for (i, VariantDraft { id, payload, prior, weight, .. }) in variants.iter().enumerate() {
            let is_plain = |text: &&str| {
                !text.contains('\r')
                    && VariantDraft::typed("a", text).is_ok_and(|read| read.payload == *payload)
            };
            let payload = payload.as_deref().map(|value| {
                value.as_str().filter(is_plain).map_or_else(|| value.to_string(), String::from)
            });
            add(
                format!("variants[{i}]."),
                json!({ "id": id, "payload": payload, "prior": prior, "weight": (*weight != 1.0).then_some(weight) }),
                &mut VARIANTS.2.iter(),
            );
        }
        typed
    }

    pub fn get(&self, path: &str) -> &str {
        self.0.get(path).map_or("", |text| text.trim())
    }

    pub fn set(&mut self, path: &str, text: String) {
        self.0.insert(path.into(), text);
    }

    /// The numbers of a list's rows that have anything in them.
    fn rows(&self, (list, _, fields): List) -> Vec<usize> {
        let is_filled = |i: &usize| {
            fields.iter().any(|field| !self.get(&format!("{list}[{i}].{}", field.0)).is_empty())
        };
        (0..limits::LIVE_VARIANTS + 1)
            .take_while(|i| self.0.contains_key(&format!("{list}[{i}].id")))
            .filter(is_filled)
            .collect()
    }

    /// Closes the gaps that emptied rows leave, so that errors number the rows as the form will.
    pub fn tidied(mut self) -> Self {
        for list in [VARIANTS, METRICS] {
            let rows = self.rows(list);
            let old: BTreeMap<_, _> = self
                .0
                .extract_if(.., |path, _| path.starts_with(&format!("{}[", list.0)))
                .collect();
            for ((to, from), field) in rows
                .into_iter()
                .enumerate()
                .flat_map(|row| list.2.iter().map(move |field| (row, field.0)))
            {
                self.set(
                    &format!("{}[{to}].{field}", list.0),
                    old.get(&format!("{}[{from}].{field}", list.0)).cloned().unwrap_or_default(),
                );
            }
        }
        self
    }

    /// The fields that are filled in, as a file would have them.
    fn table<'a>(&self, prefix: &str, fields: impl Iterator<Item = &'a Field>) -> Result<Value> {
        let mut table = json!({});
        for (path, kind, ..) in fields {
            let text = self.get(&format!("{prefix}{path}")).replace("\r\n", "\n");
            let (digits, scale) =
                text.strip_suffix('%').map_or((&*text, 1.0), |digits| (digits.trim(), 100.0));
            let number = || {
                digits.parse::<f64>().ok().filter(|number| number.is_finite()).ok_or_else(|| {
                    Error::invalid(
                        format!("{prefix}{path}"),
                        format!("{text:.60?} is not a number such as 0.5 or 50%"),
                    )
                })
            };
            if text.is_empty() {
                continue;
            }
            *path.split('.').fold(&mut table, |table, name| &mut table[name]) = match kind {
                Kind::Number => json!(number()? / scale),
                Kind::Flag => json!(true),
                Kind::List => text.split([',', ' ']).filter(|word| !word.is_empty()).collect(),
                _ => json!(text),
            };
        }
        Ok(table)
    }

    pub fn draft(&self) -> Result<Draft> {
        let with_kind = |mut goal: Value| {
            goal["kind"] = json!(if goal["max_value"].is_null() { "conversion" } else { "value" });
            goal
        };
        let mut settings = self.table("", fields::settings())?;
        settings["goal"] = with_kind(settings["goal"].take());
        let metric = |i| self.table(&format!("metrics[{i}]."), METRICS.2.iter()).map(with_kind);
        settings["metrics"] = self.rows(METRICS).into_iter().map(metric).collect::<Result<_>>()?;
        let variant = |i| {
            let mut table = self.table(&format!("variants[{i}]."), VARIANTS.2.iter())?;
            let payload =
                show(table.as_object_mut().and_then(|table| table.remove("payload")).as_ref());
            let read = || {
                Ok(VariantDraft {
                    payload: VariantDraft::typed("a", &payload)?.payload,
                    ..decode(table)?
                })
            };
            read().map_err(|error: Error| error.within(format_args!("variants[{i}]")))
        };
        Ok(Draft {
            id: Id::parse("id", self.get("id"))?,
            settings: decode(settings)?,
            variants: self.rows(VARIANTS).into_iter().map(variant).collect::<Result<_>>()?,
        })
    }

    fn input(&self, path: &str, &(_, kind, label, hint): &Field, at_fault: &str) -> Markup {
        let (text, invalid) =
            (self.0.get(path).map_or("", String::as_str), (path == at_fault).then_some("true"));
        html! {
            label.flag[matches!(kind, Kind::Flag)] {
                span { (label) }
                @match kind {
                    Kind::Flag => input type="checkbox" name=(path) checked[!text.is_empty()];,
                    Kind::Lines => textarea name=(path) rows="1" aria-invalid=[invalid] autofocus[invalid.is_some()] { (text) },
                    Kind::Choice(options) => select name=(path) { @for (value, label) in options { option value=(value) selected[text == *value] { (label) } } },
                    _ => input name=(path) value=(text) aria-invalid=[invalid] autofocus[invalid.is_some()];,
                }
                @if !hint.is_empty() { span.hint { (hint) } }
            }
        }
    }

    fn list(&self, list: List, spare: usize, at_fault: &str) -> Markup {
        html! {
            @for i in 0..self.rows(list).len() + spare {
                fieldset { legend { (list.1) " " (i + 1) } @for field in list.2 { (self.input(&format!("{}[{i}].{}", list.0, field.0), field, at_fault)) } }
            }
        }
    }

    /// `at_fault` is the path of the field that an error is about.
    pub fn inputs(&self, at_fault: &str) -> Markup {
        let usual = Self::of("", &Settings::default(), &[]);
        let is_set = |field: &Field| field.0 == at_fault || self.get(field.0) != usual.get(field.0);
        let spare = if self.get("more").is_empty() { 1 } else { 5 };
        html! {
            .fields { @for field in BASICS { (self.input(field.0, field, at_fault)) } }
            h2 { "Variants" }
            p.hint { "Only the id is needed, and the first is the control. A payload is JSON or text. Weights are for A/B tests. Empty a row to retire it." }
            (self.list(VARIANTS, spare.max(3usize.saturating_sub(self.rows(VARIANTS).len())), at_fault))
            details open[!self.rows(METRICS).is_empty()] {
                summary { "Metrics and guardrails" }
                p.hint { "A metric's event is its id unless you name another. With a largest value it measures value. With a most harm, such as 10%, it is a guardrail." }
                (self.list(METRICS, spare, at_fault))
            }
            @for (title, fields) in SECTIONS {
                details open[fields.iter().any(is_set)] { summary { (title) } .fields { @for field in *fields { (self.input(field.0, field, at_fault)) } } }
            }
        }
    }
}
