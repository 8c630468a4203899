//! The records of visitors: assignments, attribution states and links.

use super::format::{too_new, unreadable};
use super::migration::FromV1;
use super::orders::{
    read_purchase, read_refund, read_total, write_purchase, write_refund, write_total,
};
use super::{Record, v2};
use crate::attribution::{
    Assignment, AttributionState, Decision, Exposure, ExposureState, Impression, Link, OrderHolder,
    OrderId, Ranking, Total, UnitHash,
};
use crate::base::{Attributes, MetricSet, Result, Segment, Span, Timestamp, Uid, VariantNo};
use crate::experiment::{CandidateSet, Group, Stratum};

pub(super) fn write_group(group: Group) -> i32 {
    i32::from(match group {
        Group::NoHoldout => v2::Group::NoHoldout,
        Group::Enrolled => v2::Group::Enrolled,
        Group::HeldOut => v2::Group::HeldOut,
        Group::Shipped => v2::Group::Shipped,
    })
}

pub(super) fn read_group(stored: i32) -> Result<Group> {
    Ok(match v2::Group::try_from(stored).map_err(|_| too_new())? {
        v2::Group::NoHoldout => Group::NoHoldout,
        v2::Group::Enrolled => Group::Enrolled,
        v2::Group::HeldOut => Group::HeldOut,
        v2::Group::Shipped => Group::Shipped,
    })
}

fn write_exposure(Exposure { time, period, closes, metrics }: Exposure) -> v2::Exposure {
    v2::Exposure {
        time: time.0,
        since_period_start: (time - period).0,
        window: (closes - time).0,
        metrics: metrics.0,
    }
}

fn read_exposure(stored: v2::Exposure) -> Exposure {
    let time = Timestamp(stored.time);
    let period = Timestamp(stored.time.saturating_sub(stored.since_period_start));
    Exposure {
        time,
        period,
        closes: time + Span(stored.window),
        metrics: MetricSet(stored.metrics),
    }
}

fn write_impression(impression: &Impression) -> v2::Impression {
    let state = match impression.exposure_state {
        ExposureState::Exposed(exposure) => {
            v2::impression::ExposureState::Exposed(write_exposure(exposure))
        }
        ExposureState::Deferred { issued, expires } => {
            let (issued, expires) = (issued.0, expires.map(|time| time.0));
            v2::impression::ExposureState::Deferred(v2::Deferral { issued, expires })
        }
    };
    let segment = impression.segment.as_bytes().into();
    v2::Impression {
        nonce: impression.nonce,
        segment,
        candidates: impression.candidates.0,
        group: write_group(impression.group),
        exposure_state: Some(state),
        attributes: impression.attributes.as_bytes().into(),
        slot: impression.slot.into(),
        stratum: impression.stratum.0,
        propensity: impression.propensity,
        unit: impression.unit.map(|unit| unit.0.into()).unwrap_or_default(),
    }
}

fn read_impression(stored: v2::Impression) -> Result<Impression> {
    let exposure_state = match stored.exposure_state.ok_or_else(too_new)? {
        v2::impression::ExposureState::Exposed(exposure) => {
            ExposureState::Exposed(read_exposure(exposure))
        }
        v2::impression::ExposureState::Deferred(v2::Deferral { issued, expires }) => {
            ExposureState::Deferred { issued: Timestamp(issued), expires: expires.map(Timestamp) }
        }
    };
    Ok(Impression {
        nonce: stored.nonce,
        segment: Segment::from_bytes(&stored.segment),
        candidates: CandidateSet(stored.candidates),
        group: read_group(stored.group)?,
        exposure_state,
        attributes: Attributes::from_bytes(&stored.attributes),
        slot: stored.slot.try_into().map_err(unreadable)?,
        stratum: Stratum(stored.stratum),
        propensity: stored.propensity,
        unit: stored.unit[..].try_into().ok().map(UnitHash),
    })
}

pub(super) fn write_decision(decision: &Decision) -> v2::Decision {
    let impression = decision.impression.as_ref().map(write_impression);
    v2::Decision {
        experiment: decision.experiment.0,
        variant: decision.variant.0,
        impression,
        unit_id: String::new(),
    }
}

pub(super) fn read_decision(stored: v2::Decision) -> Result<Decision> {
    let impression = stored.impression.map(read_impression).transpose()?;
    Ok(Decision {
        experiment: Uid(stored.experiment),
        variant: VariantNo(stored.variant),
        impression,
    })
}

impl Record for Assignment {
    type Message = v2::Decision;

    fn to_message(&self) -> v2::Decision {
        let impression = Some(write_impression(&self.impression));
        v2::Decision {
            experiment: self.experiment.0,
            variant: self.variant.0,
            impression,
            unit_id: self.unit_id.clone(),
        }
    }

    fn from_message(mut stored: v2::Decision) -> Result<Self> {
        let unit_id = std::mem::take(&mut stored.unit_id);
        let Decision { experiment, variant, impression } = read_decision(stored)?;
        let impression = impression.ok_or_else(|| unreadable("it has no impression"))?;
        Ok(Self { experiment, variant, impression, unit_id })
    }
}

impl FromV1 for v2::Ranking {}

impl Record for Ranking {
    type Message = v2::Ranking;

    fn to_message(&self) -> v2::Ranking {
        let (items, unit_id) =
            (self.items.iter().map(write_decision).collect(), self.unit_id.clone());
        v2::Ranking {
            experiment: self.experiment.0,
            time: self.time.0,
            expires: self.expires.0,
            items,
            unit_id,
        }
    }

    fn from_message(
        v2::Ranking { experiment, time, expires, items, unit_id }: v2::Ranking,
    ) -> Result<Self> {
        let items = items.into_iter().map(read_decision).collect::<Result<_>>()?;
        Ok(Self {
            experiment: Uid(experiment),
            time: Timestamp(time),
            expires: Timestamp(expires),
            items,
            unit_id,
        })
    }
}

impl Record for AttributionState {
    type Message = v2::AttributionState;

    fn to_message(&self) -> v2::AttributionState {
        let holder = |holder: &OrderHolder| v2::OrderHolder {
            decision: Some(write_decision(&holder.decision)),
            until: holder.until.0,
        };
        v2::AttributionState {
            experiment: self.experiment.0,
            expires: self.expires.map(|time| time.0),
            exposure: self.exposure.map(write_exposure),
            value: None,
            excess: 0.0,
            totals: self.totals.iter().map(write_total).collect(),
            purchases: self.purchases.iter().map(write_purchase).collect(),
            holders: self.holders.iter().map(holder).collect(),
            early_refunds: self.early_refunds.iter().map(write_refund).collect(),
            orders: self.orders.iter().map(|order| order.0).collect(),
            superseded_by: self.superseded_by.as_ref().map(write_decision),
            previous: self.previous.as_ref().map(write_decision),
            among_others: self.among_others.as_ref().map(write_decision),
        }
    }

    fn from_message(stored: v2::AttributionState) -> Result<Self> {
        let holder = |v2::OrderHolder { decision, until }| {
            Ok(OrderHolder {
                decision: read_decision(decision.unwrap_or_default())?,
                until: Timestamp(until),
            })
        };
        let only_total = stored.value.map(|value| {
            Ok(Total { value, excess: stored.excess, is_final: true, ..Total::default() })
        });
        Ok(Self {
            experiment: Uid(stored.experiment),
            expires: stored.expires.map(Timestamp),
            exposure: stored.exposure.map(read_exposure),
            totals: only_total
                .into_iter()
                .chain(stored.totals.into_iter().map(read_total))
                .collect::<Result<_>>()?,
            purchases: stored.purchases.into_iter().map(read_purchase).collect(),
            holders: stored.holders.into_iter().map(holder).collect::<Result<_>>()?,
            early_refunds: stored.early_refunds.into_iter().map(read_refund).collect(),
            orders: stored.orders.into_iter().map(OrderId).collect(),
            superseded_by: stored.superseded_by.map(read_decision).transpose()?,
            previous: stored.previous.map(read_decision).transpose()?,
            among_others: stored.among_others.map(read_decision).transpose()?,
        })
    }
}

impl Record for Link {
    type Message = v2::Link;

    fn to_message(&self) -> v2::Link {
        match self {
            Self::To(unit) => v2::Link { to: unit.0.into(), ..v2::Link::default() },
            Self::Root { aliases, since } => {
                let aliases = aliases.iter().map(|alias| alias.0.into()).collect();
                v2::Link { to: Vec::new(), aliases, since: since.0 }
            }
        }
    }

    fn from_message(stored: v2::Link) -> Result<Self> {
        let unit = |bytes: &Vec<u8>| bytes[..].try_into().map(UnitHash).map_err(unreadable);
        if !stored.to.is_empty() {
            return unit(&stored.to).map(Self::To);
        }
        let aliases = stored.aliases.iter().map(unit).collect::<Result<_>>()?;
        Ok(Self::Root { aliases, since: Timestamp(stored.since) })
    }
}
