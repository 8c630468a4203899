//! Storing what has happened to an impression, together with its counts and its events.

use super::credit::Effect;
use super::impression::Increment;
use super::roots::root_of;
use super::{
    AssignmentKey, AttributionState, AttributionStore, Credit, EventKind, EventLabels, Exposure,
    Impression, VisitorEvent,
};
use crate::base::{Result, Timestamp, VariantNo};
use crate::counts::Tally;
use crate::experiment::Experiment;

/// The call that something is counted for.
#[derive(Clone, Copy)]
pub(super) struct Cause<'a> {
    pub kind: EventKind,
    pub time: Timestamp,
    pub labels: &'a EventLabels,
    pub value: Option<f64>,
}

/// One variant's impression in an experiment.
#[derive(Clone, Copy)]
pub struct Shown<'a> {
    pub experiment: &'a Experiment,
    pub variant: VariantNo,
    pub impression: &'a Impression,
}

impl Shown<'_> {
    /// `unit_id` is empty if the caller has not given it.
    pub fn count_exposure(
        self,
        store: &mut impl AttributionStore,
        exposure: Exposure,
        unit_id: &str,
    ) -> Result<()> {
        let labels = self
            .experiment
            .settings
            .event_retention
            .map(|_| EventLabels { unit_id: unit_id.into(), ..EventLabels::default() });
        let cause = labels.as_ref().map(|labels| Cause {
            kind: EventKind::Exposure,
            time: exposure.time,
            labels,
            value: None,
        });
        self.count(store, exposure, Increment::exposure(), cause)
    }

    /// Stores `state` and counts the `effects` that led to it, if any has changed it. Without a `cause` no event is kept.
    pub(super) fn record(
        self,
        store: &mut impl AttributionStore,
        state: &AttributionState,
        effects: &[Effect],
        cause: Option<Cause<'_>>,
    ) -> Result<Vec<Credit>> {
        let mut increments = effects.iter().filter_map(|effect| effect.increment).peekable();
        if let (Some(exposure), Some(_)) = (state.exposure, increments.peek()) {
            store.put_state(self.impression, state)?;
            increments.try_for_each(|increment| self.count(store, exposure, increment, cause))?;
        }
        let credit = |&Effect { metric, outcome, increment }: &Effect| {
            let counted = increment.filter(|_| self.impression.group.counts_for_variant());
            Credit {
                variant: Some(self.variant),
                metric,
                outcome,
                added: counted.map_or(Tally::default(), |counted| counted.tally),
            }
        };
        Ok(effects.iter().map(credit).collect())
    }

    fn count(
        self,
        store: &mut impl AttributionStore,
        exposure: Exposure,
        increment: Increment,
        cause: Option<Cause<'_>>,
    ) -> Result<()> {
        let Self { experiment, variant, impression } = self;
        if !increment.is_nothing() {
            store.count(
                impression.shard(),
                experiment.uid,
                impression.count(variant, exposure, increment),
            );
        }
        let cause = cause.filter(|_| experiment.settings.event_retention.is_some());
        let Some((Cause { kind, time, labels, value }, position)) =
            cause.and_then(|cause| Some((cause, experiment.variants.position(variant)?)))
        else {
            return Ok(());
        };
        let mut labels = labels.clone();
        if labels.unit_id.is_empty() {
            labels.unit_id = self.unit_id(store)?;
        }
        let event = VisitorEvent {
            kind,
            time,
            labels,
            value,
            impression: impression.nonce,
            variant_id: experiment.variants[position].id.clone(),
            propensity: impression.propensity,
            segment: impression.segment.clone(),
            attributes: impression.attributes.clone(),
            slot: impression.slot,
            is_for_holdout: !impression.group.counts_for_variant(),
            metric_id: experiment.metrics.get(increment.metric).map(|metric| metric.id.clone()),
            conversions: increment.tally.conversions as i8 - increment.withdrawn as i8,
            counted_value: increment.tally.value,
        };
        store.keep_event(impression.shard(), experiment.uid, &event);
        Ok(())
    }

    /// A decision id holds only a hash of it, so it is gone once the unit has been forgotten.
    fn unit_id(self, store: &mut impl AttributionStore) -> Result<String> {
        let Some(unit) = self.impression.unit else { return Ok(String::new()) };
        if self.impression.slot > 0 {
            let key = AssignmentKey::of_ranking(unit, self.experiment, &self.impression.segment);
            return Ok(store.ranking(key)?.map(|ranking| ranking.unit_id).unwrap_or_default());
        }
        let key =
            AssignmentKey::new(root_of(store, unit)?.0, self.experiment, &self.impression.segment);
        Ok(store.assignment(key)?.map(|assignment| assignment.unit_id).unwrap_or_default())
    }
}
