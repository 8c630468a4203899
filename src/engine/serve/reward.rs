//! Finding the experiments that a reward is for, and crediting it there.

use std::sync::Arc;

use futures_util::future::join_all;

use super::access::require_access;
use super::catch_up::with_catching_up;
use super::expose;
use crate::attribution::{self, Conversion, Credit, Decision, OrderId, UnitHash};
use crate::base::{Caller, Error, Id, Result, Timestamp, check_length, limits, require};
use crate::engine::state::Catalog;
use crate::engine::{Engine, ExperimentState};
use crate::experiment::BrowserAccess;
use crate::store::{Durability, Transaction};

#[derive(Clone, Debug)]
pub enum RewardTarget {
    Decision(String),
    Unit(String),
}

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
}

impl RewardRequest {
    /// A plain conversion.
    pub fn to(target: RewardTarget) -> Self {
        let (experiment_id, event, value, reward_id, event_time) = Default::default();
        let (pending_exposures, skip_experiment_ids) = Default::default();
        Self {
            target,
            experiment_id,
            event,
            value,
            reward_id,
            event_time,
            pending_exposures,
            skip_experiment_ids,
        }
    }
}

#[derive(Debug)]
pub struct ExperimentCredit {
    state: Arc<ExperimentState>,
    pub credit: Credit,
}

impl ExperimentCredit {
    fn each(state: &Arc<ExperimentState>, credits: impl IntoIterator<Item = Credit>) -> Vec<Self> {
        credits.into_iter().map(|credit| Self { state: state.clone(), credit }).collect()
    }

    /// The ids of the experiment and of the variant.
    pub fn ids(&self) -> (Id, Option<Id>) {
        let experiment = self.state.experiment();
        let position =
            self.credit.variant.and_then(|variant| experiment.variants.position(variant));
        (experiment.id.clone(), position.map(|position| experiment.variants[position].id.clone()))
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
    let is_by_event = |request: &RewardRequest| {
        request.experiment_id.is_empty() && matches!(request.target, RewardTarget::Unit(_))
    };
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
        results.push(async { committed?.await }.await.and_then(|(credits, skipped)| {
            for ExperimentCredit { state, credit } in &credits {
                credit.variant.inspect(|&variant| state.local.note_served(variant, credit.added));
            }
            skipped.map_or(Ok(credits), Err)
        }));
    }
    results
}

enum ResolvedTarget {
    Decision(Arc<ExperimentState>, Decision),
    Unit(Arc<ExperimentState>, UnitHash),
    /// Every experiment of the unit whose goal names the event.
    Event(Arc<Catalog>, UnitHash),
}

struct CheckedReward {
    target: ResolvedTarget,
    conversion: Conversion,
    skip_experiment_ids: Vec<String>,
    caller: Caller,
    now: Timestamp,
}

/// The credits to commit, and why an experiment had to be skipped, if one had. The caller is told
/// of that failure and retries, and another node can then credit that experiment.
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
            ..
        } = request;
        check_length("event", &event, limits::TEXT_BYTES)?;
        check_length("reward_id", &reward_id, limits::TEXT_BYTES)?;
        if let Some(value) = value {
            require(value >= 0.0 && value.is_finite(), "value", || {
                format!("must be a number that is not negative, not {value}")
            })?;
            require(!reward_id.is_empty(), "reward_id", || {
                "is required with a value: send the order's id, so that a retry counts once".into()
            })?;
        }
        if caller.is_browser() && event_time.is_some() {
            return Err(Error::Denied(
                "the browser key may not set event_time; use the server key".into(),
            ));
        }
        let target = resolve(engine.catalog(), target, &experiment_id, &event)?;
        let conversion =
            Conversion { event, value, order: OrderId::of(&reward_id), time: event_time };
        if let ResolvedTarget::Decision(state, _) | ResolvedTarget::Unit(state, _) = &target {
            let experiment = state.experiment();
            require_access(caller, &experiment, BrowserAccess::ChooseAndReward)?;
            let (id, goal) = (&experiment.id, &experiment.settings.goal);
            require(
                !(conversion.matches(goal) && conversion.lacks_value_for(goal)),
                "value",
                || format!("is required, since the goal of experiment \"{id}\" is value"),
            )?;
        }
        Ok(Self {
            target,
            conversion,
            skip_experiment_ids,
            caller: caller.clone(),
            now: engine.now(),
        })
    }

    fn credit(&self, transaction: &mut Transaction<'_>) -> Result<Credited> {
        let Self { target, conversion, now, .. } = self;
        match target {
            ResolvedTarget::Decision(state, decision) => {
                let experiment = state.experiment();
                let context = state.context(&experiment, *now);
                let credit = attribution::credit_decision(
                    transaction,
                    context,
                    conversion,
                    decision.clone(),
                )?;
                Ok((ExperimentCredit::each(state, [credit]), None))
            }
            ResolvedTarget::Unit(state, unit) => {
                let experiment = state.experiment();
                let context = state.context(&experiment, *now);
                let credits = attribution::credit_unit(transaction, context, conversion, *unit)?;
                Ok((ExperimentCredit::each(state, credits), None))
            }
            ResolvedTarget::Event(catalog, unit) => {
                self.credit_by_event(transaction, catalog, *unit)
            }
        }
    }

    fn credit_by_event(
        &self,
        transaction: &mut Transaction<'_>,
        catalog: &Catalog,
        unit: UnitHash,
    ) -> Result<Credited> {
        let (mut credits, mut skipped) = (Vec::new(), None);
        let assignments = attribution::assignments_of(transaction, unit)?;
        for assignments in assignments.chunk_by(|a, b| a.experiment == b.experiment) {
            let found = catalog.find_uid(assignments[0].experiment);
            let state = match found
                .and_then(|state| state.experiment().require_supported().map(|()| state))
            {
                Ok(state) => state,
                Err(Error::NotFound(_)) => continue,
                Err(error) => {
                    skipped = Some(error);
                    continue;
                }
            };
            let experiment = state.experiment();
            if experiment.settings.goal.event == self.conversion.event
                && !self.skip_experiment_ids.iter().any(|id| id == experiment.id.as_str())
                && require_access(&self.caller, &experiment, BrowserAccess::ChooseAndReward).is_ok()
            {
                let context = state.context(&experiment, self.now);
                let own = attribution::credit_assignments(
                    transaction,
                    context,
                    &self.conversion,
                    assignments,
                )?;
                credits.extend(ExperimentCredit::each(&state, own));
            }
        }
        credits.sort_by_cached_key(ExperimentCredit::ids);
        Ok((credits, skipped))
    }
}

fn resolve(
    catalog: Arc<Catalog>,
    target: RewardTarget,
    experiment_id: &str,
    event: &str,
) -> Result<ResolvedTarget> {
    Ok(match target {
        RewardTarget::Decision(id) => {
            let decision = catalog.signer.verify(&id)?;
            let state = catalog.find_uid(decision.experiment)?;
            let id = &state.experiment().id;
            require(
                experiment_id.is_empty() || experiment_id == id.as_str(),
                "experiment_id",
                || format!("the decision_id belongs to experiment \"{id}\""),
            )?;
            ResolvedTarget::Decision(state, decision)
        }
        RewardTarget::Unit(id) if experiment_id.is_empty() => {
            require(!event.is_empty(), "event", || {
                "is required where neither decision_id nor experiment_id says what to credit".into()
            })?;
            let unit = catalog.signer.unit("unit_id", &id)?;
            ResolvedTarget::Event(catalog, unit)
        }
        RewardTarget::Unit(id) => {
            ResolvedTarget::Unit(catalog.find(experiment_id)?, catalog.signer.unit("unit_id", &id)?)
        }
    })
}
