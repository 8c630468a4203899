//! The record of one exposure, reward or refund.

use super::format::{too_new, unreadable};
use super::migration::FromV1;
use super::{Record, v2};
use crate::attribution::{EventKind, EventLabels, VisitorEvent};
use crate::base::{Attributes, Id, Result, Segment, Timestamp};

pub(super) fn write_labels(labels: &EventLabels) -> Option<v2::EventLabels> {
    let EventLabels { unit_id, event, reward_id, refund_id } = labels.clone();
    (*labels != EventLabels::default()).then_some(v2::EventLabels {
        unit_id,
        event,
        reward_id,
        refund_id,
    })
}

pub(super) fn read_labels(stored: Option<v2::EventLabels>) -> EventLabels {
    let v2::EventLabels { unit_id, event, reward_id, refund_id } = stored.unwrap_or_default();
    EventLabels { unit_id, event, reward_id, refund_id }
}

impl FromV1 for v2::VisitorEvent {}

impl Record for VisitorEvent {
    type Message = v2::VisitorEvent;

    fn to_message(&self) -> v2::VisitorEvent {
        v2::VisitorEvent {
            kind: i32::from(match self.kind {
                EventKind::Exposure => v2::EventKind::Exposure,
                EventKind::Reward => v2::EventKind::Reward,
                EventKind::Refund => v2::EventKind::Refund,
            }),
            time: self.time.0,
            labels: write_labels(&self.labels),
            value: self.value,
            impression: self.impression,
            variant_id: self.variant_id.as_str().into(),
            propensity: self.propensity,
            segment: self.segment.as_bytes().into(),
            attributes: self.attributes.as_bytes().into(),
            slot: self.slot.into(),
            is_for_holdout: self.is_for_holdout,
            metric_id: self.metric_id.as_ref().map(Id::to_string),
            conversions: self.conversions.into(),
            counted_value: self.counted_value,
        }
    }

    fn from_message(stored: v2::VisitorEvent) -> Result<Self> {
        Ok(Self {
            kind: match v2::EventKind::try_from(stored.kind).map_err(|_| too_new())? {
                v2::EventKind::Exposure => EventKind::Exposure,
                v2::EventKind::Reward => EventKind::Reward,
                v2::EventKind::Refund => EventKind::Refund,
            },
            time: Timestamp(stored.time),
            labels: read_labels(stored.labels),
            value: stored.value,
            impression: stored.impression,
            variant_id: Id::try_from(stored.variant_id).map_err(unreadable)?,
            propensity: stored.propensity,
            segment: Segment::from_bytes(&stored.segment),
            attributes: Attributes::from_bytes(&stored.attributes),
            slot: stored.slot.try_into().map_err(unreadable)?,
            is_for_holdout: stored.is_for_holdout,
            metric_id: stored.metric_id.map(Id::try_from).transpose().map_err(unreadable)?,
            conversions: stored.conversions.try_into().map_err(unreadable)?,
            counted_value: stored.counted_value,
        })
    }
}
