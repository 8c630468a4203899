//! Crediting a conversion to an exposure.

use super::expose::count_exposure;
use super::record::Cause;
use super::refund::apply_early_refunds;
use super::{
    Assignment, AssignmentContext, AttributionState, AttributionStore, Conversion, Credit,
    Decision, EventKind, Impression, OrderHolder, OrderId, Outcome, Shown,
};
use crate::base::{MetricNo, MetricSet, Result, VariantNo};

/// Credits a reward that came with a decision id. That proves that the variant was shown, so a
/// deferred exposure is counted too.
pub fn credit_decision(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    conversion: &Conversion,
    decision: Decision,
) -> Result<Vec<Credit>> {
    let reward = Reward::new(context, conversion)?;
    let (variant, credits) = (decision.variant, reward.credit(store, decision, true)?.credits);
    Ok(reward.with_others(credits, Some(variant)))
}

/// Credits each of a unit's assignments in one experiment. With `sticky_per_segment` it has several.
pub fn credit_assignments(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    conversion: &Conversion,
    assignments: &[Assignment],
) -> Result<Vec<Credit>> {
    let reward = Reward::new(context, conversion)?;
    if assignments.is_empty() {
        let named = if reward.named.is_empty() { MetricSet::GOAL } else { reward.named };
        return Ok(named
            .iter()
            .map(|metric| Credit::nothing(None, metric, Outcome::NotExposed))
            .collect());
    }
    // If some assignments have this order, the reward is a retry. Segments that the unit first
    // visited after all of those had no part in the order, and must not get it now.
    let mut last_with_order = None;
    if conversion.order != OrderId::NONE && assignments.len() > 1 {
        for Assignment { experiment, impression, .. } in assignments {
            let orders = store.state(*experiment, impression)?.orders;
            let has_it = reward.order_ids(reward.metrics).any(|order| orders.contains(&order));
            last_with_order = last_with_order.max(has_it.then(|| impression.issued()));
        }
    }
    let mut credits = Vec::new();
    for assignment in assignments {
        let own = match last_with_order {
            Some(time) if time < assignment.impression.issued() => {
                reward.nothing(assignment.variant, Outcome::Duplicate)
            }
            _ => reward.credit(store, assignment.decision(), false)?,
        };
        credits.extend(reward.with_others(own.credits, Some(assignment.variant)));
    }
    Ok(credits)
}

/// A conversion in one experiment.
struct Reward<'a> {
    context: AssignmentContext<'a>,
    conversion: &'a Conversion,
    /// The goal and the metrics that name its event, and those of them that it can count for.
    named: MetricSet,
    metrics: MetricSet,
}

struct Credited {
    credits: Vec<Credit>,
    /// The impression through which a refund reaches the order, if it can be refunded.
    holder: Option<OrderHolder>,
}

impl<'a> Reward<'a> {
    fn new(context: AssignmentContext<'a>, conversion: &'a Conversion) -> Result<Self> {
        let experiment = context.experiment;
        experiment.require_supported()?;
        let named = experiment.credited_by(&conversion.labels.event);
        let has_value = |&metric: &MetricNo| {
            conversion.value.is_some() || experiment.max_value(metric).is_none()
        };
        Ok(Self { context, conversion, named, metrics: named.iter().filter(has_value).collect() })
    }

    fn order_ids(&self, metrics: MetricSet) -> impl Iterator<Item = OrderId> {
        metrics.iter().map(|metric| self.conversion.order.in_metric(metric))
    }

    fn nothing(&self, variant: VariantNo, outcome: Outcome) -> Credited {
        let credits =
            self.metrics.iter().map(|metric| Credit::nothing(Some(variant), metric, outcome));
        Credited { credits: credits.collect(), holder: None }
    }

    /// Adds an answer for each metric that needs a value that it lacks, or one if nothing names it.
    fn with_others(&self, mut credits: Vec<Credit>, variant: Option<VariantNo>) -> Vec<Credit> {
        let named = if self.named.is_empty() { MetricSet::GOAL } else { self.named };
        let others = named.iter().filter(|&metric| !self.metrics.contains(metric));
        credits.extend(others.map(|metric| Credit::nothing(variant, metric, Outcome::OtherEvent)));
        credits.sort_by_key(|credit| credit.metric);
        credits
    }

    fn credit(
        &self,
        store: &mut impl AttributionStore,
        decision: Decision,
        was_shown: bool,
    ) -> Result<Credited> {
        let (AssignmentContext { experiment, now, .. }, variant) = (self.context, decision.variant);
        experiment.require_known(variant)?;
        let Some(impression) = decision.impression.as_ref().filter(|_| !self.metrics.is_empty())
        else {
            return Ok(self.nothing(variant, Outcome::NotExposed));
        };
        let state = store.state(experiment.uid, impression)?;
        let has_early_refunds = !state.early_refunds.is_empty();
        let previous = state.previous.as_ref().filter(|_| state.exposure.is_none() && !was_shown);
        let credited = match state.superseded_by.as_ref().or(previous).cloned() {
            Some(other) => self.pass_on(store, impression, state, other)?,
            None => self.credit_here(store, &decision, impression, state, was_shown)?,
        };
        if has_early_refunds && credited.holder.is_some() {
            apply_early_refunds(store, experiment, &decision, now)?;
        }
        Ok(credited)
    }

    /// Credits the decision that stands in for `impression`, whose `state` learns where the order went.
    fn pass_on(
        &self,
        store: &mut impl AttributionStore,
        impression: &Impression,
        state: AttributionState,
        other: Decision,
    ) -> Result<Credited> {
        let credited = self.credit(store, other, false)?;
        let mut changed = state.clone();
        if let Some(holder) = &credited.holder {
            changed.note_holder(holder.clone());
            if state.superseded_by.is_none() {
                let counted = credited.credits.iter().filter(|credit| credit.outcome.has_order());
                changed.note_orders(self.order_ids(counted.map(|credit| credit.metric).collect()));
            }
        }
        if changed != state {
            store.put_state(impression, &changed)?;
        }
        Ok(credited)
    }

    fn credit_here(
        &self,
        store: &mut impl AttributionStore,
        decision: &Decision,
        impression: &Impression,
        mut state: AttributionState,
        was_shown: bool,
    ) -> Result<Credited> {
        let (AssignmentContext { experiment, now, .. }, variant) = (self.context, decision.variant);
        let is_first_sight = state.exposure.is_none();
        if is_first_sight && (!was_shown || self.conversion.precedes(impression.issued())) {
            return Ok(self.nothing(variant, Outcome::NotExposed));
        } else if is_first_sight
            && count_exposure(
                store,
                self.context,
                variant,
                impression,
                &mut state,
                &self.conversion.labels.unit_id,
            )?
            .is_none()
        {
            return Ok(self.nothing(variant, Outcome::Late));
        }
        // An exposure that is dated now must not seem to come after the conversion.
        let undated = is_first_sight.then(|| Conversion { time: None, ..self.conversion.clone() });
        let conversion = undated.as_ref().unwrap_or(self.conversion);

        let counts_for_variant = impression.group.counts_for_variant();
        let metrics =
            self.metrics.iter().filter(|&metric| counts_for_variant || metric == MetricNo::GOAL);
        let effects = state.credit(conversion, metrics.collect(), experiment, now)?;
        let cause = Cause {
            kind: EventKind::Reward,
            time: conversion.time_by(now),
            labels: &conversion.labels,
            value: conversion.value,
        };
        let mut credits = Shown { experiment, variant, impression: &impression.converting() }
            .record(store, &state, &effects, Some(cause))?;
        credits.iter_mut().take(1).for_each(|credit| {
            credit.added.exposures = (is_first_sight && counts_for_variant).into()
        });

        // The exposure counted both for the variant and among a holdout's others, but they convert apart.
        let is_new = effects.first().is_some_and(|effect| {
            effect.metric == MetricNo::GOAL
                && (effect.increment.is_some() || effect.outcome != Outcome::Duplicate)
        });
        if let Some(other) = state.for_holdout(impression).filter(|_| counts_for_variant && is_new)
        {
            let mut others = store.state(experiment.uid, &other)?;
            let effects = others.credit(conversion, MetricSet::GOAL, experiment, now)?;
            Shown { experiment, variant, impression: &other }
                .record(store, &others, &effects, None)?;
            if let Some(until) = others.refundable_until() {
                state.note_holder(OrderHolder {
                    decision: Decision { impression: Some(other), ..decision.clone() },
                    until,
                });
                store.put_state(impression, &state)?;
            }
        }
        let until = state.refundable_until().filter(|_| state.has_purchase(conversion.order));
        Ok(Credited {
            credits,
            holder: until.map(|until| OrderHolder { decision: decision.clone(), until }),
        })
    }
}
