//! Taking back an order, or a part of it.

use super::record::Cause;
use super::{
    AttributionState, AttributionStore, Credit, Decision, EventKind, EventLabels, Impression,
    Outcome, Refund, Shown,
};
use crate::base::{Error, MetricNo, Result, Timestamp, VariantNo};
use crate::experiment::Experiment;

type Reached = (VariantNo, Impression, AttributionState);

/// Lowers the order wherever the visitor of `decisions` has had it counted. If it has not come yet,
/// the refund waits for it.
pub fn refund(
    store: &mut impl AttributionStore,
    experiment: &Experiment,
    refund: &Refund,
    decisions: &[Decision],
    now: Timestamp,
) -> Result<Vec<Credit>> {
    experiment.require_supported()?;
    let reached = reach(store, decisions)?;
    let credits = lower(store, experiment, refund, reached, now)?;
    if !credits.is_empty() {
        return Ok(credits);
    } else if decisions.is_empty() {
        return Ok(vec![Credit::nothing(None, MetricNo::GOAL, Outcome::NotExposed)]);
    }
    decisions.iter().map(|decision| keep(store, refund, decision.clone(), now)).collect()
}

/// Applies the refunds that have waited in the state of `decision`, if their orders have come.
/// One that exceeds its order is dropped, as it would have been refused had it come later.
pub(super) fn apply_early_refunds(
    store: &mut impl AttributionStore,
    experiment: &Experiment,
    decision: &Decision,
    now: Timestamp,
) -> Result<()> {
    let Some(impression) = &decision.impression else { return Ok(()) };
    let mut waiting = Vec::new();
    for refund in store.state(experiment.uid, impression)?.early_refunds {
        let reached = reach(store, std::slice::from_ref(decision))?;
        match lower(store, experiment, &refund, reached, now) {
            Ok(credits) if credits.is_empty() => waiting.push(refund),
            Ok(_) | Err(Error::Invalid { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    let mut state = store.state(experiment.uid, impression)?;
    if state.early_refunds != waiting {
        state.early_refunds = waiting;
        store.put_state(impression, &state)?;
    }
    Ok(())
}

/// Every impression that may have counted an order of this visitor.
fn reach(store: &mut impl AttributionStore, decisions: &[Decision]) -> Result<Vec<Reached>> {
    let (mut reached, mut next) = (Vec::<Reached>::new(), decisions.to_vec());
    let mut seen = rustc_hash::FxHashSet::default();
    while let Some(Decision { experiment, variant, impression }) = next.pop() {
        let Some(impression) =
            impression.filter(|found| seen.insert((found.issued(), found.nonce)))
        else {
            continue;
        };
        let state = store.state(experiment, &impression)?;
        next.extend(state.holders.iter().map(|holder| holder.decision.clone()));
        next.extend(state.superseded_by.iter().chain(&state.previous).cloned());
        reached.push((variant, impression.converting(), state));
    }
    Ok(reached)
}

/// Returns no credit if none of `reached` has the order.
fn lower(
    store: &mut impl AttributionStore,
    experiment: &Experiment,
    refund: &Refund,
    mut reached: Vec<Reached>,
    now: Timestamp,
) -> Result<Vec<Credit>> {
    // All are worked out before any is stored, since one may refuse.
    let effects = reached.iter_mut().map(|(.., state)| state.refund(refund, experiment, now));
    let effects = effects.collect::<Result<Vec<_>>>()?;
    let counts_for_variant = reached
        .iter()
        .zip(&effects)
        .any(|(found, effects)| found.1.group.counts_for_variant() && !effects.is_empty());
    let (cause, mut credits) = (
        Cause { kind: EventKind::Refund, time: now, labels: &refund.labels, value: refund.value },
        Vec::new(),
    );
    for (&(variant, ref impression, ref state), effects) in reached.iter().zip(effects) {
        // An order that also counted among a holdout's others is told of once.
        let is_told = impression.group.counts_for_variant() == counts_for_variant;
        let own = Shown { experiment, variant, impression }.record(
            store,
            state,
            &effects,
            is_told.then_some(cause),
        )?;
        credits.extend(own.into_iter().filter(|_| is_told));
    }
    Ok(credits)
}

/// Keeps the refund where its order would arrive.
fn keep(
    store: &mut impl AttributionStore,
    refund: &Refund,
    Decision { experiment, variant, impression }: Decision,
    now: Timestamp,
) -> Result<Credit> {
    let nothing = |outcome| Ok(Credit::nothing(Some(variant), MetricNo::GOAL, outcome));
    let Some(impression) = impression else { return nothing(Outcome::NotExposed) };
    let mut state = store.state(experiment, &impression)?;
    if let Some(successor) = state.superseded_by.take() {
        return keep(store, refund, successor, now);
    }
    // The unit's id is found again when the refund applies, unless it has been forgotten by then.
    let labels = EventLabels { unit_id: String::new(), ..refund.labels.clone() };
    let outcome = state.keep(&Refund { labels, ..refund.clone() }, now)?;
    if outcome == Outcome::AwaitingOrder {
        store.put_state(&impression, &state)?;
    }
    nothing(outcome)
}
