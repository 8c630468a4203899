//! The columns of a file of events, which are the same in every format.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::proto::{Event, EventType};

/// How a column's cell is taken from an event. `None` is null.
#[derive(Clone, Copy)]
pub enum Column {
    Text(fn(&Event) -> Option<Cow<'_, str>>),
    /// Milliseconds since 1970.
    Time(fn(&Event) -> Option<i64>),
    Integer(fn(&Event) -> Option<i64>),
    Number(fn(&Event) -> Option<f64>),
    Flag(fn(&Event) -> bool),
}

fn text(text: &str) -> Option<Cow<'_, str>> {
    (!text.is_empty()).then_some(text.into())
}

fn type_of(event: &Event) -> Option<Cow<'_, str>> {
    text(match event.r#type() {
        EventType::Exposure => "exposure",
        EventType::Reward => "reward",
        EventType::Refund => "refund",
        EventType::Unspecified => "",
    })
}

fn attributes(event: &Event) -> Option<Cow<'_, str>> {
    let ordered: BTreeMap<_, _> = event.attributes.iter().collect();
    (!ordered.is_empty()).then(|| serde_json::json!(ordered).to_string().into())
}

pub const COLUMNS: [(&str, Column); 20] = [
    ("type", Column::Text(type_of)),
    (
        "time",
        Column::Time(|event| {
            event.time.map(|time| time.seconds * 1_000 + i64::from(time.nanos / 1_000_000))
        }),
    ),
    ("unit_id", Column::Text(|event| text(&event.unit_id))),
    ("impression_id", Column::Text(|event| text(&event.impression_id))),
    ("variant_id", Column::Text(|event| text(&event.variant_id))),
    ("propensity", Column::Number(|event| event.propensity)),
    ("segment_1", Column::Text(|event| text(event.segment.first()?))),
    ("segment_2", Column::Text(|event| text(event.segment.get(1)?))),
    ("segment_3", Column::Text(|event| text(event.segment.get(2)?))),
    ("attributes", Column::Text(attributes)),
    ("slot", Column::Integer(|event| (event.slot > 0).then_some(event.slot.into()))),
    ("for_holdout", Column::Flag(|event| event.for_holdout)),
    ("event", Column::Text(|event| text(&event.event))),
    ("metric_id", Column::Text(|event| text(&event.metric_id))),
    ("reward_id", Column::Text(|event| text(&event.reward_id))),
    ("refund_id", Column::Text(|event| text(&event.refund_id))),
    ("value", Column::Number(|event| event.value)),
    (
        "exposure_count",
        Column::Integer(|event| Some((event.r#type() == EventType::Exposure).into())),
    ),
    ("conversion_count", Column::Integer(|event| Some(event.conversion_count.into()))),
    ("counted_value", Column::Number(|event| Some(event.counted_value))),
];
