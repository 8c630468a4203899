//! Visitors' events and assignments.

use crate::api::proto;
use crate::attribution::{EventKind, EventLabels, FoundChoice, Purchase, Total, VisitorEvent};
use crate::experiment::Experiment;

pub fn show_event(experiment: &Experiment, event: VisitorEvent) -> proto::Event {
    let EventLabels { unit_id, event: name, reward_id, refund_id } = event.labels;
    proto::Event {
        r#type: i32::from(match event.kind {
            EventKind::Exposure => proto::EventType::Exposure,
            EventKind::Reward => proto::EventType::Reward,
            EventKind::Refund => proto::EventType::Refund,
        }),
        time: Some(event.time.into()),
        unit_id,
        impression_id: format!("{:016x}", event.impression),
        variant_id: event.variant_id.as_str().into(),
        propensity: event.propensity,
        segment: event.segment.parts(),
        attributes: experiment.attributes.to_text(&event.attributes),
        slot: event.slot.into(),
        for_holdout: event.is_for_holdout,
        event: name,
        metric_id: event.metric_id.map(|id| id.to_string()).unwrap_or_default(),
        reward_id,
        refund_id,
        value: event.value,
        conversion_count: event.conversions.into(),
        counted_value: event.counted_value,
    }
}

pub fn show_assignment(
    experiment: &Experiment,
    FoundChoice { assignment, state, is_current }: FoundChoice,
) -> proto::Assignment {
    let reward = |&Total { metric, time, value, excess, .. }: &Total| proto::AssignmentReward {
        metric_id: experiment
            .metrics
            .get(metric)
            .map(|metric| metric.id.to_string())
            .unwrap_or_default(),
        time: time.map(Into::into),
        value: experiment.max_value(metric).map(|_| value),
        capped_value: excess,
    };
    let order = |&Purchase { time, value, refunded_value, is_refunded, .. }: &Purchase| {
        proto::AssignmentOrder {
            time: Some(time.into()),
            value,
            refunded_value,
            refunded: is_refunded,
        }
    };
    let (impression, position) =
        (assignment.impression, experiment.variants.position(assignment.variant));
    proto::Assignment {
        experiment_id: experiment.id.to_string(),
        variant_id: position
            .map(|position| experiment.variants[position].id.to_string())
            .unwrap_or_default(),
        segment: impression.segment.parts(),
        assign_time: Some(impression.issued().into()),
        exposure_time: state.exposure.map(|exposure| exposure.time.into()),
        window_end_time: state.exposure.map(|exposure| exposure.closes.into()),
        for_holdout: !impression.group.counts_for_variant(),
        replaced: !is_current,
        rewards: state.totals.iter().map(reward).collect(),
        orders: state.purchases.iter().map(order).collect(),
    }
}
