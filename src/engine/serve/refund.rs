//! Refunding an order.

use super::catch_up::with_catching_up;
use super::target::{Enrolments, ExperimentCredit, ResolvedTarget, RewardTarget};
use crate::attribution::{self, Assignment, Decision, EventLabels, OrderId, Refund};
use crate::base::{Caller, MetricSet, Result, check_length, limits, require};
use crate::engine::Engine;
use crate::store::Durability::Synced;
use crate::store::Transaction;

/// Text that is empty was not given.
#[derive(Clone, Debug)]
pub struct RefundRequest {
    pub target: RewardTarget,
    pub experiment_id: String,
    pub event: String,
    pub reward_id: String,
    pub refund_id: String,
    pub value: Option<f64>,
}

pub async fn refund(
    engine: &Engine,
    caller: &Caller,
    request: RefundRequest,
) -> Result<Vec<ExperimentCredit>> {
    let RefundRequest { reward_id, refund_id, value, .. } = &request;
    require(!reward_id.is_empty(), "reward_id", || "is required: it names the order".into())?;
    check_length("reward_id", reward_id, limits::TEXT_BYTES)?;
    check_length("refund_id", refund_id, limits::TEXT_BYTES)?;
    if let Some(value) = *value {
        require(value > 0.0 && value.is_finite(), "value", || {
            format!(
                "must be a positive number, not {value}; leave it out to refund the whole order"
            )
        })?;
        require(!refund_id.is_empty(), "refund_id", || {
            "is required with a value, so that a retry counts once".into()
        })?;
    }
    let attempt = async |_| vec![refund_once(engine, caller, request.clone()).await];
    with_catching_up(engine, vec![()], attempt).await.swap_remove(0)
}

async fn refund_once(
    engine: &Engine,
    caller: &Caller,
    request: RefundRequest,
) -> Result<Vec<ExperimentCredit>> {
    let RefundRequest { target, experiment_id, event, reward_id, refund_id, value } = request;
    if engine.store.is_shared() && target.is_by_event(&experiment_id) {
        engine.sync().await?;
    }
    let labels = EventLabels {
        unit_id: target.unit_id(),
        event: event.clone(),
        reward_id: reward_id.clone(),
        refund_id: refund_id.clone(),
    };
    let target = ResolvedTarget::new(engine, caller, target, &experiment_id, &event)?;
    let (order, id, caller, now) =
        (OrderId::of(&reward_id), OrderId::of(&refund_id), caller.clone(), engine.now());
    let work = move |transaction: &mut Transaction<'_>| {
        let decisions = |assignments: Vec<Assignment>| -> Vec<Decision> {
            assignments.iter().map(Assignment::decision).collect()
        };
        let (found, skipped) = match &target {
            ResolvedTarget::Decision(state, decision) => {
                (vec![(state.clone(), vec![decision.clone()])], None)
            }
            ResolvedTarget::Unit(state, unit) => {
                let assignments =
                    attribution::assignments_in(transaction, &state.experiment(), *unit)?;
                (vec![(state.clone(), decisions(assignments))], None)
            }
            ResolvedTarget::Event(catalog, unit) => {
                let Enrolments { found, skipped } =
                    Enrolments::of(transaction, catalog, &caller, *unit)?;
                let named = found
                    .into_iter()
                    .filter(|(state, _)| state.experiment().events().any(|own| own == event));
                (
                    named.map(|(state, assignments)| (state, decisions(assignments))).collect(),
                    skipped,
                )
            }
        };
        let mut credits = Vec::new();
        for (state, decisions) in &found {
            let experiment = state.experiment();
            let metrics =
                if event.is_empty() { MetricSet::ALL } else { experiment.credited_by(&event) };
            if metrics.is_empty() {
                super::unmatched::require_known(
                    &event,
                    experiment.events(),
                    &format!("experiment \"{}\"", experiment.id),
                )?;
            }
            let labels =
                experiment.settings.event_retention.map(|_| labels.clone()).unwrap_or_default();
            let own = attribution::refund(
                transaction,
                &experiment,
                &Refund { order, id, value, metrics, labels },
                decisions,
                now,
            )?;
            credits.extend(ExperimentCredit::each(state, own));
        }
        Ok((credits, skipped))
    };
    let (credits, skipped) = engine.store.transact(Synced, work).await?;
    skipped.map_or(Ok(credits), Err)
}
