//! Experiments and their variants.

use std::sync::Arc;

use serde_json::Value;

use super::values::{from_json, span, timestamp, to_json};
use super::{each_of, known};
use crate::api::proto;
use crate::base::{Error, Id, Result, Timestamp};
use crate::experiment::{
    BrowserAccess, Draft, Experiment, Goal, GoalKind, Guardrail, Holdout, Layer, LifecycleState,
    Metric, Mode, OpenVariants, Revision, Settings, VariantDraft, check_prior,
};

impl TryFrom<proto::Variant> for VariantDraft {
    type Error = Error;

    fn try_from(variant: proto::Variant) -> Result<Self> {
        let is_float = variant.payload_is_float();
        let typed =
            |payload: Value| payload.as_f64().filter(|_| is_float).map_or(payload, Value::from);
        let payload = variant.payload.map(to_json).transpose()?.map(typed);
        Ok(Self {
            id: Id::parse("id", &variant.id)?,
            payload: payload.filter(|payload| !payload.is_null()).map(Arc::new),
            prior: variant.prior.map(|prior| check_prior(prior.alpha, prior.beta)).transpose()?,
            weight: variant.weight.unwrap_or(1.0),
            retired: variant.retired,
        })
    }
}

impl From<VariantDraft> for proto::Variant {
    fn from(variant: VariantDraft) -> Self {
        Self {
            id: variant.id.to_string(),
            payload: variant.payload.as_deref().map(from_json),
            payload_is_float: variant.payload.as_deref().is_some_and(Value::is_f64).then_some(true),
            prior: variant
                .prior
                .map(|prior| proto::Prior { alpha: prior.alpha(), beta: prior.beta() }),
            weight: Some(variant.weight).filter(|&weight| weight != 1.0),
            retired: variant.retired,
        }
    }
}

fn read_kind(field: &str, number: i32) -> Result<GoalKind> {
    Ok(match known(field, number)? {
        proto::GoalKind::Unspecified | proto::GoalKind::Conversion => GoalKind::Conversion,
        proto::GoalKind::Value => GoalKind::Value,
    })
}

fn write_kind(kind: GoalKind) -> i32 {
    i32::from(match kind {
        GoalKind::Conversion => proto::GoalKind::Conversion,
        GoalKind::Value => proto::GoalKind::Value,
    })
}

impl TryFrom<proto::Metric> for Metric {
    type Error = Error;

    fn try_from(
        proto::Metric { id, event, kind, minimize, max_value, guardrail }: proto::Metric,
    ) -> Result<Self> {
        let guardrail = guardrail.map(|proto::Guardrail { max_harm }| Guardrail { max_harm });
        Ok(Self {
            id: Id::parse("id", &id)?,
            event,
            kind: read_kind("kind", kind)?,
            minimize,
            max_value,
            guardrail,
        })
    }
}

impl From<Metric> for proto::Metric {
    fn from(Metric { id, event, kind, minimize, max_value, guardrail }: Metric) -> Self {
        let guardrail = guardrail.map(|Guardrail { max_harm }| proto::Guardrail { max_harm });
        Self { id: id.to_string(), event, kind: write_kind(kind), minimize, max_value, guardrail }
    }
}

impl TryFrom<proto::Experiment> for Draft {
    type Error = Error;

    fn try_from(given: proto::Experiment) -> Result<Self> {
        let (usual, goal) = (Settings::default(), given.goal.unwrap_or_default());
        let optional = |field, id: &str| (!id.is_empty()).then(|| Id::parse(field, id)).transpose();
        let holdout = |proto::Holdout { share, name }| {
            Ok(Holdout { share, name: optional("holdout.name", &name)? })
        };
        let layer = |proto::Layer { name, start, end }| {
            Ok(Layer { name: Id::parse("layer.name", &name)?, start, end })
        };
        let settings = Settings {
            control: optional("control", &given.control)?,
            holdout: given.holdout.map(holdout).transpose()?,
            layer: given.layer.map(layer).transpose()?,
            description: given.description,
            metrics: each_of("metrics", given.metrics)?,
            mode: match known("mode", given.mode)? {
                proto::Mode::Unspecified | proto::Mode::Bandit => Mode::Bandit,
                proto::Mode::AbTest => Mode::AbTest,
            },
            goal: Goal {
                event: goal.event,
                kind: read_kind("goal.kind", goal.kind)?,
                minimize: goal.minimize,
                max_value: goal.max_value,
            },
            conversion_window: given.conversion_window.map_or(usual.conversion_window, span),
            assignment_ttl: given.assignment_ttl.map(span),
            sticky_per_segment: given.sticky_per_segment,
            threshold_of_caring: given.threshold_of_caring.unwrap_or(usual.threshold_of_caring),
            min_win_probability: given.min_win_probability.unwrap_or(usual.min_win_probability),
            manual_conclusion: given.manual_conclusion,
            min_duration: given.min_duration.map_or(usual.min_duration, span),
            start_time: timestamp("start_time", given.start_time)?,
            end_time: timestamp("end_time", given.end_time)?,
            traffic_share: given.traffic_share.unwrap_or(usual.traffic_share),
            min_share: given.min_share,
            exploration: given.exploration.unwrap_or(usual.exploration),
            half_life: given.half_life.map(span),
            event_retention: given.event_retention.map(span),
            attributes: given
                .attributes
                .iter()
                .map(|name| Id::parse("attributes", name))
                .collect::<Result<_>>()?,
            open_variants: given.open_variants.map(|open| {
                open.idle_ttl.map(|ttl| OpenVariants { idle_ttl: span(ttl) }).unwrap_or_default()
            }),
            browser_access: match known("browser_access", given.browser_access)? {
                proto::BrowserAccess::Unspecified | proto::BrowserAccess::None => {
                    BrowserAccess::None
                }
                proto::BrowserAccess::Choose => BrowserAccess::Choose,
                proto::BrowserAccess::ChooseAndReward => BrowserAccess::ChooseAndReward,
            },
        };
        Ok(Self {
            id: Id::parse("id", &given.id)?,
            settings,
            variants: each_of("variants", given.variants)?,
        })
    }
}

impl From<Draft> for proto::Experiment {
    fn from(Draft { id, settings, variants }: Draft) -> Self {
        let mode = match settings.mode {
            Mode::Bandit => proto::Mode::Bandit,
            Mode::AbTest => proto::Mode::AbTest,
        };
        let text = |id: Option<Id>| id.map(|id| id.to_string()).unwrap_or_default();
        let Goal { event, kind, minimize, max_value } = settings.goal;

        let browser_access = match settings.browser_access {
            BrowserAccess::None => proto::BrowserAccess::None,
            BrowserAccess::Choose => proto::BrowserAccess::Choose,
            BrowserAccess::ChooseAndReward => proto::BrowserAccess::ChooseAndReward,
        };
        Self {
            id: id.to_string(),
            description: settings.description,
            variants: variants.into_iter().map(Into::into).collect(),
            mode: mode.into(),
            goal: Some(proto::Goal { event, kind: write_kind(kind), minimize, max_value }),
            metrics: settings.metrics.into_iter().map(Into::into).collect(),
            conversion_window: Some(settings.conversion_window.into()),
            assignment_ttl: settings.assignment_ttl.map(Into::into),
            sticky_per_segment: settings.sticky_per_segment,
            threshold_of_caring: Some(settings.threshold_of_caring),
            min_win_probability: Some(settings.min_win_probability),
            manual_conclusion: settings.manual_conclusion,
            min_duration: Some(settings.min_duration.into()),
            start_time: settings.start_time.map(Into::into),
            end_time: settings.end_time.map(Into::into),
            traffic_share: Some(settings.traffic_share),
            min_share: settings.min_share,
            exploration: Some(settings.exploration),
            half_life: settings.half_life.map(Into::into),
            event_retention: settings.event_retention.map(Into::into),
            attributes: settings.attributes.iter().map(Id::to_string).collect(),
            open_variants: settings
                .open_variants
                .map(|open| proto::OpenVariants { idle_ttl: Some(open.idle_ttl.into()) }),
            browser_access: browser_access.into(),
            control: text(settings.control),
            holdout: settings
                .holdout
                .map(|Holdout { share, name }| proto::Holdout { share, name: text(name) }),
            layer: settings.layer.map(|Layer { name, start, end }| proto::Layer {
                name: name.to_string(),
                start,
                end,
            }),
            ..Self::default()
        }
    }
}

/// With its output fields, and the `assignment_ttl` and an A/B test's `control` that are in effect.
pub fn show_experiment(experiment: &Experiment, now: Timestamp) -> proto::Experiment {
    let state = match experiment.state(now) {
        LifecycleState::Scheduled => proto::State::Scheduled,
        LifecycleState::Running => proto::State::Running,
        LifecycleState::Paused => proto::State::Paused,
        LifecycleState::Concluded => proto::State::Concluded,
        LifecycleState::Ended => proto::State::Ended,
    };
    let is_guarded =
        experiment.settings.mode == Mode::AbTest || experiment.settings.control.is_some();
    proto::Experiment {
        control: if is_guarded {
            experiment.variants.control().id.to_string()
        } else {
            String::new()
        },
        assignment_ttl: experiment.settings.effective_ttl().map(Into::into),
        uid: experiment.uid.to_string(),
        state: state.into(),
        winner: experiment.winner().map(|winner| winner.id.to_string()).unwrap_or_default(),
        etag: experiment.etag(),
        create_time: Some(experiment.lifecycle.created.into()),
        ..experiment.draft().into()
    }
}

impl From<Revision> for proto::Revision {
    fn from(Revision { time, actor, action, experiment }: Revision) -> Self {
        let (number, experiment) =
            (experiment.revision as i64, Some(show_experiment(&experiment, time)));
        Self { number, time: Some(time.into()), actor, action, experiment }
    }
}
