//! Reports, segments and rows of counts.

use super::known;
use super::values::timestamp;
use crate::api::proto;
use crate::base::{Error, Result, Segment, limits, require};
use crate::counts::{ImportRow, Tally};
use crate::experiment::CandidateSet;
use crate::report::{
    AttributeGroup, AttributesReport, Breach, HoldoutReport, MetricReport, Regret, Report,
    SegmentOrder, SegmentSummary, SlotReport, VariantReport, Verdict, VerdictState,
};

fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

impl From<Report> for proto::Report {
    fn from(report: Report) -> Self {
        Self {
            variants: report.variants.into_iter().map(Into::into).collect(),
            regret: Some(report.regret.into()),
            verdict: Some(proto::Verdict {
                days_left: report.days_left.map(|days| days as i32),
                ..report.verdict.into()
            }),
            holdout: report.holdout.map(Into::into),
            slots: report.slots.into_iter().map(Into::into).collect(),
            attributes: report.attributes.map(Into::into),
            metrics: report.metrics.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }
}

impl From<MetricReport> for proto::MetricReport {
    fn from(MetricReport { id, minimize, max_harm, variants }: MetricReport) -> Self {
        Self {
            id: id.to_string(),
            minimize,
            max_harm,
            variants: variants.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<SlotReport> for proto::SlotReport {
    fn from(SlotReport { slot, tally, position_bias }: SlotReport) -> Self {
        Self {
            slot: slot.into(),
            exposure_count: signed(tally.exposures),
            conversion_count: signed(tally.conversions),
            position_bias,
        }
    }
}

impl From<AttributesReport> for proto::AttributesReport {
    fn from(AttributesReport { attributes, groups, summary }: AttributesReport) -> Self {
        let group = |AttributeGroup { attributes, exposures, leader }| proto::AttributeGroup {
            attributes: attributes.into_iter().collect(),
            exposure_count: signed(exposures),
            leader: leader.to_string(),
        };
        Self {
            matters_probabilities: attributes.into_iter().collect(),
            groups: groups.into_iter().map(group).collect(),
            summary,
        }
    }
}

impl From<Breach> for proto::Breach {
    fn from(Breach { metric_id, variant_id }: Breach) -> Self {
        Self { metric_id: metric_id.to_string(), variant_id: variant_id.to_string() }
    }
}

impl From<VariantReport> for proto::VariantReport {
    fn from(variant: VariantReport) -> Self {
        Self {
            id: variant.id.to_string(),
            retired: variant.retired,
            exposure_count: signed(variant.exposure_count),
            conversion_count: signed(variant.conversion_count),
            pending_count: signed(variant.pending_count),
            alpha: variant.posterior.alpha(),
            beta: variant.posterior.beta(),
            rate: variant.rate,
            rate_low: variant.rate_interval.0,
            rate_high: variant.rate_interval.1,
            win_probability: variant.win_probability,
            expected_loss: variant.expected_loss,
            lift: variant.lift,
            lift_low: variant.lift_interval.0,
            lift_high: variant.lift_interval.1,
            value_per_exposure: variant.value_per_exposure,
            capped_count: signed(variant.capped_count),
            capped_value: variant.capped_value,
            beat_control_probability: variant.beat_control_probability,
            breach_probability: variant.breach_probability,
        }
    }
}

impl From<Regret> for proto::Regret {
    fn from(regret: Regret) -> Self {
        let Regret {
            expected,
            debiased,
            low,
            high,
            even_split,
            per_log_exposure,
            lai_robbins_rate,
            curve,
            ..
        } = regret;
        let point =
            |(exposures, regret)| proto::RegretPoint { exposure_count: signed(exposures), regret };
        let curve = curve.into_iter().map(point).collect();
        Self {
            expected,
            debiased,
            low,
            high,
            even_split,
            per_log_exposure,
            lai_robbins_rate,
            curve,
        }
    }
}

impl From<Verdict> for proto::Verdict {
    fn from(verdict: Verdict) -> Self {
        let Verdict { state, leader, relative_expected_loss, uneven_split, breaches, summary } =
            verdict;
        let state = match state {
            VerdictState::NotEnoughData => proto::VerdictState::NotEnoughData,
            VerdictState::Continue => proto::VerdictState::Continue,
            VerdictState::Stop => proto::VerdictState::Stop,
        };
        Self {
            state: state.into(),
            leader: leader.to_string(),
            relative_expected_loss,
            summary,
            uneven_split,
            days_left: None,
            breaches: breaches.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<HoldoutReport> for proto::HoldoutReport {
    fn from(HoldoutReport { held_out, others, lift }: HoldoutReport) -> Self {
        Self {
            exposure_count: signed(held_out.exposures),
            conversion_count: signed(held_out.conversions),
            other_exposure_count: signed(others.exposures),
            other_conversion_count: signed(others.conversions),
            lift: lift.map(|(lift, _)| lift),
            lift_low: lift.map(|(_, (low, _))| low),
            lift_high: lift.map(|(_, (_, high))| high),
        }
    }
}

pub fn segment_order(number: i32) -> Result<SegmentOrder> {
    Ok(match known("order", number)? {
        proto::SegmentOrder::Unspecified | proto::SegmentOrder::Traffic => SegmentOrder::Traffic,
        proto::SegmentOrder::Difference => SegmentOrder::Difference,
    })
}

impl From<SegmentSummary> for proto::SegmentSummary {
    fn from(summary: SegmentSummary) -> Self {
        Self {
            segment: summary.segment.parts(),
            exposure_count: signed(summary.exposures),
            conversion_count: signed(summary.conversions),
            child_count: summary.children.into(),
            leader: summary.leader.to_string(),
            win_probability: summary.win_probability,
            differs_probability: summary.differs_probability,
        }
    }
}

impl TryFrom<proto::CountRow> for ImportRow {
    type Error = Error;

    fn try_from(row: proto::CountRow) -> Result<Self> {
        let count = |field, count: i64| {
            u64::try_from(count).map_err(|_| Error::invalid(field, "may not be negative"))
        };
        let tally = Tally {
            exposures: count("exposure_count", row.exposure_count)?,
            conversions: count("conversion_count", row.conversion_count)?,
            value: row.value_sum,
            value_square: row.value_square_sum,
        };
        let (segment, time) = (Segment::parse(&row.segment)?, timestamp("time", row.time)?);
        let candidates = CandidateSet(row.candidate_set);
        require(row.slot as usize <= limits::SLOTS, "slot", || {
            format!("may be at most {}", limits::SLOTS)
        })?;
        Ok(Self {
            variant_id: row.variant_id,
            metric_id: row.metric_id,
            slot: row.slot as u8,
            segment,
            time,
            candidates,
            tally,
        })
    }
}

impl From<ImportRow> for proto::CountRow {
    fn from(
        ImportRow { variant_id, metric_id, segment, time, candidates, slot, tally }: ImportRow,
    ) -> Self {
        Self {
            slot: slot.into(),
            variant_id,
            metric_id,
            segment: segment.parts(),
            time: time.map(Into::into),
            candidate_set: candidates.0,
            exposure_count: signed(tally.exposures),
            conversion_count: signed(tally.conversions),
            value_sum: tally.value,
            value_square_sum: tally.value_square,
        }
    }
}
