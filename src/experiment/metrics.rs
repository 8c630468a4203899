//! Metrics: what an experiment measures beside its goal, and the guardrails on them.

use serde::{Deserialize, Serialize};

use super::{Goal, GoalKind};
use crate::base::{Error, Id, MetricNo, MetricSet, Result, limits, require};

/// A metric as a user describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    pub id: Id,
    /// Empty if it is the same as the id.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub event: String,
    #[serde(default)]
    pub kind: GoalKind,
    #[serde(default)]
    pub minimize: bool,
    pub max_value: Option<f64>,
    pub guardrail: Option<Guardrail>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Guardrail {
    /// How much worse than the control a variant may be: 0.1 is 10% worse.
    pub max_harm: f64,
}

impl Metric {
    pub fn event(&self) -> &str {
        if self.event.is_empty() { self.id.as_str() } else { &self.event }
    }

    /// It is counted and fitted just as a goal is.
    pub fn as_goal(&self) -> Goal {
        let Self { kind, minimize, max_value, .. } = *self;
        Goal { event: self.event().into(), kind, minimize, max_value }
    }

    pub(super) fn validate_all(metrics: &[Self]) -> Result<()> {
        require(metrics.len() <= limits::METRICS, "metrics", || {
            format!("has {} of them; the limit is {}", metrics.len(), limits::METRICS)
        })?;
        for (i, metric) in metrics.iter().enumerate() {
            let unique =
                require(metrics[..i].iter().all(|other| other.id != metric.id), "id", || {
                    format!("\"{}\" is a duplicate; each metric needs an id of its own", metric.id)
                });
            unique.and(metric.validate()).map_err(|e| e.within(format_args!("metrics[{i}]")))?;
        }
        Ok(())
    }

    fn validate(&self) -> Result<()> {
        self.as_goal().validate()?;
        let Some(Guardrail { max_harm }) = self.guardrail else { return Ok(()) };
        // What is better when higher cannot fall by more than all of it.
        let most = if self.minimize { 1_000.0 } else { 1.0 };
        require(max_harm > 0.0 && max_harm < most, "guardrail.max_harm", || {
            format!(
                "must be above 0 and below {most}, not {max_harm}; 0.1 is 10% worse than the control"
            )
        })
    }
}

/// Every metric that an experiment has had. One that is removed keeps its number and its counts, so it can return.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metrics {
    /// In the order of their numbers, which start at 1.
    known: Vec<Metric>,
    /// In the user's order.
    live: Vec<MetricNo>,
    live_set: MetricSet,
}

impl std::ops::Index<MetricNo> for Metrics {
    type Output = Metric;

    fn index(&self, number: MetricNo) -> &Metric {
        &self.known[usize::from(number.0) - 1]
    }
}

impl Metrics {
    /// Those that have been `known`, with the `wanted` ones live.
    pub fn new(mut known: Vec<Metric>, wanted: &[Metric]) -> Result<Self> {
        let mut live = Vec::new();
        for metric in wanted {
            let index = known.iter().position(|old| old.id == metric.id).unwrap_or(known.len());
            known.splice(index..known.len().min(index + 1), [metric.clone()]);
            live.push(MetricNo(index as u8 + 1));
        }
        if known.len() > limits::KNOWN_METRICS {
            let limit = limits::KNOWN_METRICS;
            return Err(Error::invalid(
                "metrics",
                format!("an experiment can have {limit} in all, counting removed ones"),
            ));
        }
        Ok(Self { known, live_set: live.iter().copied().collect(), live })
    }

    pub fn known(&self) -> &[Metric] {
        &self.known
    }

    /// `None` for the goal, and for a metric that was added after this copy was read.
    pub fn get(&self, number: MetricNo) -> Option<&Metric> {
        self.known.get(usize::from(number.0).checked_sub(1)?)
    }

    pub fn number_of(&self, id: &str) -> Option<MetricNo> {
        self.known
            .iter()
            .position(|metric| metric.id.as_str() == id)
            .map(|index| MetricNo(index as u8 + 1))
    }

    pub fn live(&self) -> impl Iterator<Item = (MetricNo, &Metric)> + Clone {
        self.live.iter().map(|&number| (number, &self[number]))
    }

    pub fn live_set(&self) -> MetricSet {
        self.live_set
    }
}
