//! Crediting a reward in the experiments that it is for.

use std::sync::Arc;

use futures_util::future::join_all;

use super::catch_up::with_catching_up;
use super::target::{Enrolments, ExperimentCredit, ResolvedTarget, RewardTarget};
use super::{expose, unmatched};
use crate::attribution::{self, Conversion, EventLabels, OrderId};
use crate::base::{Caller, Error, MetricNo, Result, Timestamp, check_length, limits, require};
use crate::counts::Tally;
use crate::engine::Engine;
use crate::engine::state::Catalog;
use crate::store::{Durability, Transaction};

/// Text that is empty was not given.
#[derive(Clone, Debug)]
pub struct RewardRequest {
    pub target: RewardTarget,
    pub experiment_id: String,
    pub event: String,
    pub value: Option<f64>,
    pub reward_id: String,
    pub event_time: Option<Timestamp>,
    /// Decision ids to expose first.
    pub pending_exposures: Vec<String>,
    pub skip_experiment_ids: Vec<String>,
    pub require_known_event: bool,
}

impl RewardRequest {
    /// A plain conversion.
    pub fn to(target: RewardTarget) -> Self {
        let (experiment_id, event, value, reward_id, event_time) = Default::default();
        let (pending_exposures, skip_experiment_ids, require_known_event) = Default::default();
        Self {
            target,
            experiment_id,
            event,
            value,
            reward_id,
            event_time,
            pending_exposures,
            skip_experiment_ids,
            require_known_event,
        }
    }
}

/// Answers each request by itself, in order.
pub async fn reward(
    engine: &Engine,
    caller: &Caller,
    requests: Vec<RewardRequest>,
) -> Vec<Result<Vec<ExperimentCredit>>> {
    let failures = match requests.iter().any(|request| !request.pending_exposures.is_empty()) {
        true => Box::pin(expose_pending(engine, caller, &requests)).await,
        false => Vec::new(),
    };
    let mut results =
        with_catching_up(engine, requests, |requests| reward_once(engine, caller, requests)).await;
    failures.into_iter().for_each(|(index, failure)| results[index] = Err(failure));
    results
}

/// Returns the requests that must be sent again, because an exposure of theirs could not be counted yet.
/// One that is refused for good is passed over.
async fn expose_pending(
    engine: &Engine,
    caller: &Caller,
    requests: &[RewardRequest],
) -> Vec<(usize, Error)> {
    let mut exposures = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        for id in &request.pending_exposures {
            exposures.push(async move {
                expose(engine, caller, id).await.err().map(|error| (index, error))
            });
        }
    }
    let failures = join_all(exposures).await.into_iter().flatten();
    failures.filter(|(_, error)| matches!(error, Error::Busy | Error::Unavailable(_))).collect()
}

async fn reward_once(
    engine: &Engine,
    caller: &Caller,
    requests: Vec<RewardRequest>,
) -> Vec<Result<Vec<ExperimentCredit>>> {
    // A reward by event must not pass over an experiment that another node has just created.
    let is_by_event = |request: &RewardRequest| request.target.is_by_event(&request.experiment_id);
    if engine.store.is_shared()
        && requests.iter().any(is_by_event)
        && let Err(error) = engine.sync().await
    {
        return requests.iter().map(|_| Err(error.clone())).collect();
    }
    let start = |request| {
        let reward = CheckedReward::new(engine, caller, request)?;
        Ok(engine.store.transact(Durability::Synced, move |transaction| reward.credit(transaction)))
    };
    let started: Vec<Result<_>> = requests.into_iter().map(start).collect();
    let mut results = Vec::with_capacity(started.len());
    for committed in started {
        let credited = match committed {
            Ok(committed) => committed.await,
            Err(refusal) => Err(refusal),
        };
        results.push(credited.and_then(|(credits, failure)| {
            for ExperimentCredit { state, credit } in &credits {
                let added = if credit.metric == MetricNo::GOAL {
                    credit.added
                } else {
                    Tally::of(0, credit.added.exposures)
                };
                if let Some(variant) = credit.variant.filter(|_| added != Tally::default()) {
                    state.local.note_served(variant, added);
                }
            }
            failure.map_or(Ok(credits), Err)
        }));
    }
    results
}

struct CheckedReward {
    target: ResolvedTarget,
    conversion: Conversion,
    skip_experiment_ids: Vec<String>,
    /// Whether no experiment at all names its event.
    is_unmatched: bool,
    /// What the caller is to be told once the event has been noted.
    refusal: Option<Error>,
    caller: Caller,
    now: Timestamp,
}

/// The credits to commit, and a failure to report all the same.
type Credited = (Vec<ExperimentCredit>, Option<Error>);

impl CheckedReward {
    fn new(engine: &Engine, caller: &Caller, request: RewardRequest) -> Result<Self> {
        let RewardRequest {
            target,
            experiment_id,
            event,
            value,
            reward_id,
            event_time,
            skip_experiment_ids,
            require_known_event,
            ..
        } = request;
        check_length("reward_id", &reward_id, limits::TEXT_BYTES)?;
        if let Some(value) = value {
            require(value >= 0.0 && value.is_finite(), "value", || {
                format!("must be a number that is not negative, not {value}")
            })?;
            require(!reward_id.is_empty(), "reward_id", || {
                "is required with a value: send the order's id, so that a retry counts once".into()
            })?;
        }
        for (is_set, field) in
            [(event_time.is_some(), "event_time"), (require_known_event, "require_known_event")]
        {
            if is_set && caller.is_browser() {
                return Err(Error::Denied(format!(
                    "the browser key may not set {field}; use the server key"
                )));
            }
        }
        let unit_id = target.unit_id();
        let target = ResolvedTarget::new(engine, caller, target, &experiment_id, &event)?;
        let (mut is_credited, mut refusal) = (false, None);
        if let Some(experiment) = target.state().map(|state| state.experiment()) {
            let (id, named) = (&experiment.id, experiment.credited_by(&event));
            let needs_value =
                named.contains(MetricNo::GOAL) && experiment.settings.goal.max_value.is_some();
            require(value.is_some() || !needs_value, "value", || {
                format!("is required, since the goal of experiment \"{id}\" is value")
            })?;
            is_credited = !named.is_empty();
            if require_known_event && !is_credited {
                refusal = unmatched::require_known(
                    &event,
                    experiment.events(),
                    &format!("experiment \"{id}\""),
                )
                .err();
            }
        } else if require_known_event {
            refusal = unmatched::require_known(
                &event,
                engine.catalog().events().reached_by(caller),
                "any experiment",
            )
            .err();
        }
        Ok(Self {
            target,
            is_unmatched: !is_credited && !engine.catalog().events().is_named(&event),
            refusal,
            conversion: Conversion {
                value,
                order: OrderId::of(&reward_id),
                time: event_time,
                labels: EventLabels { unit_id, event, reward_id, refund_id: String::new() },
            },
            skip_experiment_ids,
            caller: caller.clone(),
            now: engine.now(),
        })
    }

    fn credit(&self, transaction: &mut Transaction<'_>) -> Result<Credited> {
        let Self { target, conversion, now, .. } = self;
        let (state, credits) = match target {
            ResolvedTarget::Decision(state, decision) => {
                let experiment = state.experiment();
                (
                    state,
                    attribution::credit_decision(
                        transaction,
                        state.context(&experiment, *now),
                        conversion,
                        decision.clone(),
                    )?,
                )
            }
            ResolvedTarget::Unit(state, unit) => {
                let experiment = state.experiment();
                let assignments = attribution::assignments_in(transaction, &experiment, *unit)?;
                (
                    state,
                    attribution::credit_assignments(
                        transaction,
                        state.context(&experiment, *now),
                        conversion,
                        &assignments,
                    )?,
                )
            }
            ResolvedTarget::Event(catalog, unit) => {
                return self.credit_by_event(transaction, catalog, *unit);
            }
        };
        if self.is_unmatched {
            unmatched::note(transaction, state.uid, &conversion.labels.event, *now)?;
        }
        Ok((ExperimentCredit::each(state, credits).collect(), self.refusal.clone()))
    }

    fn credit_by_event(
        &self,
        transaction: &mut Transaction<'_>,
        catalog: &Arc<Catalog>,
        unit: attribution::UnitHash,
    ) -> Result<Credited> {
        let Enrolments { found, skipped } =
            Enrolments::of(transaction, catalog, &self.caller, unit)?;
        let (mut credits, event) = (Vec::new(), &self.conversion.labels.event);
        for (state, assignments) in &found {
            let experiment = state.experiment();
            if self.is_unmatched && !experiment.has_finished(self.now) {
                unmatched::note(transaction, state.uid, event, self.now)?;
            } else if experiment.events().any(|own| own == event)
                && !self.skip_experiment_ids.iter().any(|id| id == experiment.id.as_str())
            {
                let context = state.context(&experiment, self.now);
                let own = attribution::credit_assignments(
                    transaction,
                    context,
                    &self.conversion,
                    assignments,
                )?;
                credits.extend(ExperimentCredit::each(state, own));
            }
        }
        credits.sort_by_cached_key(|credit| {
            let (experiment, variant, _) = credit.ids();
            (experiment, variant)
        });
        Ok((credits, skipped.or_else(|| self.refusal.clone())))
    }
}
