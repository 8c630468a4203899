//! Choices and rewards.

use super::values::{from_json, timestamp};
use crate::api::proto;
use crate::attribution::{Outcome, Slots};
use crate::base::{Error, Result, Segment, check_length, limits, require};
use crate::engine::serve::{
    Choice, ChoiceRequest, ExperimentCredit, RefundRequest, RewardRequest, RewardTarget,
};
use crate::experiment::{Reason, Visit};

fn check_count(field: &str, list: &[String], most: usize) -> Result<()> {
    require(list.len() <= most, field, || format!("has {} items; the limit is {most}", list.len()))
}

pub fn choice_request(request: proto::ChooseRequest, is_bot: bool) -> Result<ChoiceRequest> {
    check_length("unit_id", &request.unit_id, limits::TEXT_BYTES)?;
    check_length("user_agent", &request.user_agent, limits::USER_AGENT_BYTES)?;
    check_count("candidates", &request.candidates, limits::CANDIDATES)?;

    let visit = Visit {
        segment: Segment::parse(&request.segment)?,
        attributes: Default::default(),
        candidates: request.candidates,
        force: Some(request.force_variant_id).filter(|id| !id.is_empty()),
        defer_exposure: request.defer_exposure,
        is_bot,
    };
    Ok(ChoiceRequest {
        experiment_id: request.experiment_id,
        unit_id: request.unit_id,
        visit,
        attributes: request.attributes.into_iter().map(|given| given.0).collect(),
    })
}

pub fn rank_request(request: proto::RankRequest, is_bot: bool) -> Result<(ChoiceRequest, Slots)> {
    let proto::RankRequest {
        experiment_id,
        unit_id,
        segment,
        candidates,
        force_variant_id,
        defer_exposure,
        user_agent,
        attributes,
        count,
        visible_count,
    } = request;
    require((1..=limits::SLOTS).contains(&(count as usize)), "count", || {
        format!("must be from 1 to {}, not {count}", limits::SLOTS)
    })?;
    let slots = Slots {
        count: count as usize,
        visible: if defer_exposure { 0 } else { visible_count.unwrap_or(count) as usize },
    };
    let request = proto::ChooseRequest {
        experiment_id,
        unit_id,
        segment,
        candidates,
        force_variant_id,
        defer_exposure,
        user_agent,
        attributes,
    };
    Ok((choice_request(request, is_bot)?, slots))
}

impl From<Choice> for proto::ChooseResponse {
    fn from(choice: Choice) -> Self {
        let reason = match choice.reason {
            Reason::Sampled => proto::Reason::Sampled,
            Reason::Sticky => proto::Reason::Sticky,
            Reason::Forced => proto::Reason::Forced,
            Reason::NotEnrolled => proto::Reason::NotEnrolled,
            Reason::Bot => proto::Reason::Bot,
            Reason::NotRunning => proto::Reason::NotRunning,
            Reason::Concluded => proto::Reason::Concluded,
            Reason::Degraded => proto::Reason::Degraded,
            Reason::Holdout => proto::Reason::Holdout,
        };
        Self {
            variant_id: choice.variant().id.as_str().into(),
            payload: choice.variant().payload.as_deref().map(from_json),
            decision_id: choice.decision_id,
            reason: reason.into(),
            propensity: choice.propensity,
            for_holdout: choice.is_for_holdout.then_some(true),
        }
    }
}

fn target(decision_id: String, unit_id: String) -> Result<RewardTarget> {
    match (decision_id.is_empty(), unit_id.is_empty()) {
        (false, true) => Ok(RewardTarget::Decision(decision_id)),
        (true, false) => Ok(RewardTarget::Unit(unit_id)),
        (true, true) => Err(Error::invalid("decision_id", "is required, or else unit_id")),
        (false, false) => {
            Err(Error::invalid("unit_id", "cannot go with a decision_id; send one of them"))
        }
    }
}

impl TryFrom<proto::RefundRequest> for RefundRequest {
    type Error = Error;

    fn try_from(request: proto::RefundRequest) -> Result<Self> {
        let proto::RefundRequest {
            experiment_id,
            unit_id,
            decision_id,
            event,
            reward_id,
            refund_id,
            value,
        } = request;
        Ok(Self {
            target: target(decision_id, unit_id)?,
            experiment_id,
            event,
            reward_id,
            refund_id,
            value,
        })
    }
}

impl TryFrom<proto::RewardRequest> for RewardRequest {
    type Error = Error;

    fn try_from(request: proto::RewardRequest) -> Result<Self> {
        let proto::RewardRequest {
            experiment_id,
            unit_id,
            decision_id,
            event,
            value,
            reward_id,
            event_time,
            pending_exposures,
            skip_experiment_ids,
            require_known_event,
        } = request;
        check_count("pending_exposures", &pending_exposures, limits::REWARD_LIST)?;
        check_count("skip_experiment_ids", &skip_experiment_ids, limits::REWARD_LIST)?;
        let (target, event_time) =
            (target(decision_id, unit_id)?, timestamp("event_time", event_time)?);
        Ok(Self {
            target,
            experiment_id,
            event,
            value,
            reward_id,
            event_time,
            pending_exposures,
            skip_experiment_ids,
            require_known_event,
        })
    }
}

impl From<Outcome> for proto::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Recorded => Self::Recorded,
            Outcome::Capped => Self::Capped,
            Outcome::Duplicate => Self::Duplicate,
            Outcome::Late => Self::Late,
            Outcome::NotExposed => Self::NotExposed,
            Outcome::OtherEvent => Self::OtherEvent,
            Outcome::AwaitingOrder => Self::AwaitingOrder,
        }
    }
}

impl From<&ExperimentCredit> for proto::Credit {
    fn from(credit: &ExperimentCredit) -> Self {
        let (experiment, variant, metric) = credit.ids();
        Self {
            experiment_id: experiment.as_str().into(),
            variant_id: variant.map(|id| id.as_str().into()).unwrap_or_default(),
            metric_id: metric.map(|id| id.as_str().into()).unwrap_or_default(),
            outcome: proto::Outcome::from(credit.credit.outcome).into(),
        }
    }
}
