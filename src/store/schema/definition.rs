//! The record of an experiment's definition.

use std::sync::Arc;

use serde_json::Value;

use super::format::{too_new, unreadable};
use super::{Record, unknown_fields, v2};
use crate::base::{Id, Result, Span, Timestamp, Uid, VariantNo};
use crate::experiment::{
    AttributeNames, BrowserAccess, Experiment, Goal, GoalKind, Guardrail, Holdout, Layer,
    Lifecycle, Metric, Metrics, Mode, OpenVariants, Settings, Split, Status, Variant, Variants,
    check_prior,
};

/// What a stored definition without a `min_win_probability` means.
const MIN_WIN_PROBABILITY: f64 = 0.95;

impl Record for Experiment {
    type Message = v2::Definition;

    fn to_message(&self) -> v2::Definition {
        v2::Definition {
            id: self.id.to_string(),
            uid: self.uid.0,
            revision: self.revision,
            churn: self.churn,
            settings: Some(write_settings(&self.settings)),
            variants: self.variants.iter().map(write_variant).collect(),
            variants_made: self.variants.made(),
            lifecycle: Some(write_lifecycle(self.lifecycle)),
            splits: self.splits.iter().map(write_split).collect(),
            known_metrics: self.metrics.known().iter().map(write_metric).collect(),
            known_attributes: self.attributes.known().iter().map(Id::to_string).collect(),
        }
    }

    fn from_message(stored: v2::Definition) -> Result<Self> {
        let variants = stored.variants.into_iter().map(read_variant).collect::<Result<_>>()?;
        let variants = Variants::new(variants, stored.variants_made);
        if variants.live().is_empty() {
            return Err(unreadable("it has no live variant"));
        }
        let settings =
            read_settings(stored.settings.ok_or_else(|| unreadable("it has no settings"))?)?;
        let known_metrics =
            stored.known_metrics.into_iter().map(read_metric).collect::<Result<_>>()?;
        let known_attributes =
            stored.known_attributes.into_iter().map(read_id).collect::<Result<_>>()?;
        Ok(Self {
            id: read_id(stored.id)?,
            uid: Uid(stored.uid),
            revision: stored.revision,
            churn: stored.churn,
            metrics: Metrics::new(known_metrics, &settings.metrics).map_err(unreadable)?,
            attributes: AttributeNames::new(known_attributes, &settings.attributes)
                .map_err(unreadable)?,
            settings,
            variants,
            lifecycle: read_lifecycle(stored.lifecycle.unwrap_or_default())?,
            splits: stored.splits.into_iter().map(read_split).collect(),
            has_unknown_settings: false,
        })
    }

    fn note_unknown_fields(&mut self, encoded: &[u8]) -> Result<()> {
        self.has_unknown_settings =
            unknown_fields::any_within::<v2::Definition>(encoded, &["settings", "variants"])?;
        Ok(())
    }
}

/// Nothing can stand in for an unknown value of an enum, so a record with one is not read at all.
fn known<E: TryFrom<i32>>(number: i32) -> Result<E> {
    E::try_from(number).map_err(|_| too_new())
}

fn write_settings(settings: &Settings) -> v2::Settings {
    let Goal { event, kind: _, minimize, max_value } = settings.goal.clone();
    v2::Settings {
        description: settings.description.clone(),
        mode: i32::from(match settings.mode {
            Mode::Bandit => v2::Mode::Bandit,
            Mode::AbTest => v2::Mode::AbTest,
        }),
        goal: Some(v2::Goal { event, minimize, max_value }),
        conversion_window: settings.conversion_window.0,
        assignment_ttl: settings.assignment_ttl.map(|span| span.0),
        sticky_per_segment: settings.sticky_per_segment,
        threshold_of_caring: settings.threshold_of_caring,
        min_win_probability: Some(settings.min_win_probability)
            .filter(|&p| p != MIN_WIN_PROBABILITY),
        manual_conclusion: settings.manual_conclusion,
        min_duration: settings.min_duration.0,
        start_time: settings.start_time.map(|time| time.0),
        end_time: settings.end_time.map(|time| time.0),
        traffic_share: settings.traffic_share,
        min_share: settings.min_share,
        exploration: settings.exploration,
        half_life: settings.half_life.map(|span| span.0),
        event_retention: settings.event_retention.map(|span| span.0),
        attributes: settings.attributes.iter().map(Id::to_string).collect(),
        idle_ttl: settings.open_variants.map(|open| open.idle_ttl.0),
        control: settings.control.as_ref().map(Id::to_string),
        metrics: settings.metrics.iter().map(write_metric).collect(),
        holdout: settings.holdout.as_ref().map(|Holdout { share, name }| v2::Holdout {
            share: *share,
            name: name.as_ref().map(Id::to_string),
        }),
        layer: settings.layer.as_ref().map(|Layer { name, start, end }| v2::Layer {
            name: name.to_string(),
            start: *start,
            end: *end,
        }),
        browser_access: i32::from(match settings.browser_access {
            BrowserAccess::None => v2::BrowserAccess::None,
            BrowserAccess::Choose => v2::BrowserAccess::Choose,
            BrowserAccess::ChooseAndReward => v2::BrowserAccess::ChooseAndReward,
        }),
    }
}

fn read_settings(stored: v2::Settings) -> Result<Settings> {
    let v2::Goal { event, minimize, max_value } = stored.goal.unwrap_or_default();
    let kind = max_value.map_or(GoalKind::Conversion, |_| GoalKind::Value);
    let holdout =
        |v2::Holdout { share, name }| Ok(Holdout { share, name: name.map(read_id).transpose()? });
    let layer = |v2::Layer { name, start, end }| Ok(Layer { name: read_id(name)?, start, end });
    Ok(Settings {
        description: stored.description,
        mode: match known(stored.mode)? {
            v2::Mode::Bandit => Mode::Bandit,
            v2::Mode::AbTest => Mode::AbTest,
        },
        goal: Goal { event, kind, minimize, max_value },
        conversion_window: Span(stored.conversion_window),
        assignment_ttl: stored.assignment_ttl.map(Span),
        sticky_per_segment: stored.sticky_per_segment,
        threshold_of_caring: stored.threshold_of_caring,
        min_win_probability: stored.min_win_probability.unwrap_or(MIN_WIN_PROBABILITY),
        manual_conclusion: stored.manual_conclusion,
        min_duration: Span(stored.min_duration),
        start_time: stored.start_time.map(Timestamp),
        end_time: stored.end_time.map(Timestamp),
        traffic_share: stored.traffic_share,
        min_share: stored.min_share,
        exploration: stored.exploration,
        half_life: stored.half_life.map(Span),
        event_retention: stored.event_retention.map(Span),
        attributes: stored.attributes.into_iter().map(read_id).collect::<Result<_>>()?,
        open_variants: stored.idle_ttl.map(|span| OpenVariants { idle_ttl: Span(span) }),
        control: stored.control.map(read_id).transpose()?,
        metrics: stored.metrics.into_iter().map(read_metric).collect::<Result<_>>()?,
        holdout: stored.holdout.map(holdout).transpose()?,
        layer: stored.layer.map(layer).transpose()?,
        browser_access: match known(stored.browser_access)? {
            v2::BrowserAccess::None => BrowserAccess::None,
            v2::BrowserAccess::Choose => BrowserAccess::Choose,
            v2::BrowserAccess::ChooseAndReward => BrowserAccess::ChooseAndReward,
        },
    })
}

fn write_metric(Metric { id, event, minimize, max_value, guardrail, .. }: &Metric) -> v2::Metric {
    let max_harm = guardrail.map(|guardrail| guardrail.max_harm);
    v2::Metric {
        id: id.to_string(),
        event: event.clone(),
        minimize: *minimize,
        max_value: *max_value,
        max_harm,
    }
}

fn read_metric(
    v2::Metric { id, event, minimize, max_value, max_harm }: v2::Metric,
) -> Result<Metric> {
    let kind = max_value.map_or(GoalKind::Conversion, |_| GoalKind::Value);
    Ok(Metric {
        id: read_id(id)?,
        event,
        kind,
        minimize,
        max_value,
        guardrail: max_harm.map(|max_harm| Guardrail { max_harm }),
    })
}

fn write_variant(variant: &Variant) -> v2::Variant {
    v2::Variant {
        number: variant.number.0,
        id: variant.id.to_string(),
        payload_json: variant.payload.as_deref().map(Value::to_string),
        prior: variant.prior.map(|prior| v2::Prior { alpha: prior.alpha(), beta: prior.beta() }),
        added: variant.added.map(|time| time.0),
        retired: variant.retired.map(|time| time.0),
        weight: Some(variant.weight).filter(|&weight| weight != 1.0),
        absences: variant.absences.iter().flat_map(|(from, to)| [from.0, to.0]).collect(),
        former_payloads: variant.former_payloads.clone(),
        stopped_by: variant.stopped_by.as_ref().map(Id::to_string),
        judged_since: variant.judged_since.map(|time| time.0),
        offered: variant.offered.map(|time| time.0),
        is_idle: variant.is_idle,
    }
}

fn read_variant(stored: v2::Variant) -> Result<Variant> {
    let payload =
        serde_json::from_str::<Option<Value>>(stored.payload_json.as_deref().unwrap_or("null"));
    let prior = stored.prior.map(|prior| check_prior(prior.alpha, prior.beta));
    Ok(Variant {
        number: VariantNo(stored.number),
        id: read_id(stored.id)?,
        payload: payload.map_err(unreadable)?.map(Arc::new),
        prior: prior.transpose().map_err(unreadable)?,
        added: stored.added.map(Timestamp),
        retired: stored.retired.map(Timestamp),
        weight: stored.weight.unwrap_or(1.0),
        absences: stored
            .absences
            .as_chunks()
            .0
            .iter()
            .map(|&[from, to]| (Timestamp(from), Timestamp(to)))
            .collect(),
        former_payloads: stored.former_payloads,
        stopped_by: stored.stopped_by.map(read_id).transpose()?,
        judged_since: stored.judged_since.map(Timestamp),
        offered: stored.offered.map(Timestamp),
        is_idle: stored.is_idle,
    })
}

fn write_lifecycle(
    Lifecycle { created, status, paused_for, finished, reopened_until }: Lifecycle,
) -> v2::Lifecycle {
    let (stored, paused_since, winner) = match status {
        Status::Active => (v2::Status::Active, 0, 0),
        Status::Paused { since } => (v2::Status::Paused, since.0, 0),
        Status::Concluded { winner, .. } => (v2::Status::Concluded, 0, winner.0),
        Status::Ended => (v2::Status::Ended, 0, 0),
    };
    v2::Lifecycle {
        created: created.0,
        paused_for: paused_for.0,
        status: stored.into(),
        paused_since,
        winner,
        winner_is_paused: matches!(status, Status::Concluded { is_paused: true, .. }),
        finished: finished.map(|time| time.0),
        reopened_until: reopened_until.map(|time| time.0),
    }
}

fn read_lifecycle(stored: v2::Lifecycle) -> Result<Lifecycle> {
    let status = match known(stored.status)? {
        v2::Status::Active => Status::Active,
        v2::Status::Paused => Status::Paused { since: Timestamp(stored.paused_since) },
        v2::Status::Concluded => Status::Concluded {
            winner: VariantNo(stored.winner),
            is_paused: stored.winner_is_paused,
        },
        v2::Status::Ended => Status::Ended,
    };
    Ok(Lifecycle {
        created: Timestamp(stored.created),
        status,
        paused_for: Span(stored.paused_for),
        finished: stored.finished.map(Timestamp),
        reopened_until: stored.reopened_until.map(Timestamp),
    })
}

fn write_split(Split { since, weights, is_adaptive }: &Split) -> v2::Split {
    let (variants, weights) = weights.iter().map(|&(variant, weight)| (variant.0, weight)).unzip();
    v2::Split { since: since.0, variants, weights, is_adaptive: *is_adaptive }
}

fn read_split(v2::Split { since, variants, weights, is_adaptive }: v2::Split) -> Split {
    Split {
        since: Timestamp(since),
        weights: variants.into_iter().map(VariantNo).zip(weights).collect(),
        is_adaptive,
    }
}

fn read_id(stored: String) -> Result<Id> {
    Id::try_from(stored).map_err(unreadable)
}
