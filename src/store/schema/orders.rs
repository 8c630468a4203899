//! The parts of an attribution state that refunds need, and the record of unmatched events.

use super::migration::FromV1;
use super::visitor_event::{read_labels, write_labels};
use super::{Record, v2};
use crate::attribution::{OrderId, Purchase, Refund, Total};
use crate::base::{MetricNo, MetricSet, Result, Timestamp, limits};

pub(super) fn read_metric(stored: u32) -> Result<MetricNo> {
    let is_possible = stored as usize <= limits::KNOWN_METRICS;
    is_possible
        .then_some(MetricNo(stored as u8))
        .ok_or_else(|| super::format::unreadable("it has an impossible metric"))
}

pub(super) fn write_total(&Total { metric, time, value, excess, is_final }: &Total) -> v2::Total {
    v2::Total { metric: metric.0.into(), time: time.map(|time| time.0), value, excess, is_final }
}

pub(super) fn read_total(
    v2::Total { metric, time, value, excess, is_final }: v2::Total,
) -> Result<Total> {
    Ok(Total { metric: read_metric(metric)?, time: time.map(Timestamp), value, excess, is_final })
}

pub(super) fn write_purchase(purchase: &Purchase) -> v2::Purchase {
    let Purchase { order, time, metrics, value, refunded_value, is_refunded, ref refunds } =
        *purchase;
    let refunds = refunds.iter().map(|id| id.0).collect();
    v2::Purchase {
        order: order.0,
        time: time.0,
        metrics: metrics.0,
        value,
        refunded_value,
        is_refunded,
        refunds,
    }
}

pub(super) fn read_purchase(stored: v2::Purchase) -> Purchase {
    let v2::Purchase { order, time, metrics, value, refunded_value, is_refunded, refunds } = stored;
    let refunds = refunds.into_iter().map(OrderId).collect();
    Purchase {
        order: OrderId(order),
        time: Timestamp(time),
        metrics: MetricSet(metrics),
        value,
        refunded_value,
        is_refunded,
        refunds,
    }
}

pub(super) fn write_refund(
    &Refund { order, id, value, metrics, ref labels }: &Refund,
) -> v2::Refund {
    v2::Refund { id: id.0, order: order.0, value, metrics: metrics.0, labels: write_labels(labels) }
}

pub(super) fn read_refund(v2::Refund { id, order, value, metrics, labels }: v2::Refund) -> Refund {
    Refund {
        order: OrderId(order),
        id: OrderId(id),
        value,
        metrics: MetricSet(metrics),
        labels: read_labels(labels),
    }
}

/// An event that visitors of an experiment have sent, and that no experiment names.
#[derive(Clone, Debug, PartialEq)]
pub struct UnmatchedEvent {
    pub event: String,
    /// When it last came, to within an hour.
    pub time: Timestamp,
}

impl FromV1 for v2::UnmatchedEvents {}

impl Record for Vec<UnmatchedEvent> {
    type Message = v2::UnmatchedEvents;

    fn to_message(&self) -> v2::UnmatchedEvents {
        let write = |known: &UnmatchedEvent| v2::UnmatchedEvent {
            event: known.event.clone(),
            time: known.time.0,
        };
        v2::UnmatchedEvents { events: self.iter().map(write).collect() }
    }

    fn from_message(stored: v2::UnmatchedEvents) -> Result<Self> {
        let read =
            |v2::UnmatchedEvent { event, time }| UnmatchedEvent { event, time: Timestamp(time) };
        Ok(stored.events.into_iter().map(read).collect())
    }
}
