//! Crediting a conversion to an exposure.

use super::expose::count_exposure;
use super::linking::{assignments_of, root_of};
use super::{
    Assignment, AssignmentContext, AssignmentKey, AttributionState, AttributionStore, Conversion,
    Decision, Exposure, Impression, OrderId, Outcome, UnitHash,
};
use crate::base::{Result, Segment, VariantNo};
use crate::counts::Tally;
use crate::experiment::Group;

/// What a reward did in one experiment, or in one segment of it.
#[derive(Clone, Copy, Debug)]
pub struct Credit {
    /// `None` if the unit has no assignment.
    pub variant: Option<VariantNo>,
    pub outcome: Outcome,
    /// What it added to the variant's counts.
    pub added: Tally,
}

impl Credit {
    fn nothing(variant: Option<VariantNo>, outcome: Outcome) -> Self {
        Self { variant, outcome, added: Tally::default() }
    }
}

/// Credits a reward that came with a decision id. That proves that the variant was shown, so a
/// deferred exposure is counted too.
pub fn credit_decision(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    conversion: &Conversion,
    decision: Decision,
) -> Result<Credit> {
    credit(store, context, conversion, decision, true)
}

/// Credits a reward to whatever `unit` was shown in one experiment.
pub fn credit_unit(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    conversion: &Conversion,
    unit: UnitHash,
) -> Result<Vec<Credit>> {
    let experiment = context.experiment;
    experiment.require_supported()?;
    let assignments: Vec<Assignment> = if experiment.settings.sticky_per_segment {
        let all = assignments_of(store, unit)?.into_iter();
        all.filter(|assignment| assignment.experiment == experiment.uid).collect()
    } else {
        let key = AssignmentKey::new(root_of(store, unit)?.0, experiment, &Segment::default());
        store.assignment(key)?.into_iter().collect()
    };
    if assignments.is_empty() {
        return Ok(vec![Credit::nothing(None, Outcome::NotExposed)]);
    }
    credit_assignments(store, context, conversion, &assignments)
}

/// Credits each of a unit's assignments in one experiment. With `sticky_per_segment` it has several.
pub fn credit_assignments(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    conversion: &Conversion,
    assignments: &[Assignment],
) -> Result<Vec<Credit>> {
    // If some assignments have this order, the reward is a retry. Segments that the unit first
    // visited after all of those had no part in the order, and must not get it now.
    let mut last_with_order = None;
    if conversion.order != OrderId::NONE && assignments.len() > 1 {
        for Assignment { experiment, impression, .. } in assignments {
            let has_it = store.state(*experiment, impression)?.orders.contains(&conversion.order);
            last_with_order = last_with_order.max(has_it.then(|| impression.issued()));
        }
    }
    let credit_one = |assignment: &Assignment| match last_with_order {
        Some(time) if time < assignment.impression.issued() => {
            Ok(Credit::nothing(Some(assignment.variant), Outcome::Duplicate))
        }
        _ => credit(store, context, conversion, assignment.decision(), false),
    };
    assignments.iter().map(credit_one).collect()
}

fn credit(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    conversion: &Conversion,
    decision: Decision,
    was_shown: bool,
) -> Result<Credit> {
    let (experiment, Decision { variant, impression, .. }) = (context.experiment, decision);
    experiment.require_supported()?;
    experiment.require_known(variant)?;
    let nothing = |outcome| Ok(Credit::nothing(Some(variant), outcome));
    let settings = &experiment.settings;
    if !conversion.matches(&settings.goal) || conversion.lacks_value_for(&settings.goal) {
        return nothing(Outcome::OtherEvent);
    }
    let Some(impression) = impression else { return nothing(Outcome::NotExposed) };
    let mut state = store.state(experiment.uid, &impression)?;
    if let Some(successor) = state.superseded_by.take() {
        return credit(store, context, conversion, successor, false);
    } else if let (None, false, Some(previous)) =
        (state.exposure, was_shown, state.previous.clone())
    {
        let credit = credit(store, context, conversion, previous, false)?;
        if matches!(credit.outcome, Outcome::Recorded | Outcome::Capped) {
            state.inherit(Some(conversion.order).filter(|&order| order != OrderId::NONE));
            store.put_state(&impression, &state)?;
        }
        return Ok(credit);
    }
    let (mut added, mut conversion) = (Tally::default(), conversion.clone());
    let exposure = match state.exposure {
        Some(exposure) => exposure,
        None if !was_shown || conversion.precedes(impression.issued()) => {
            return nothing(Outcome::NotExposed);
        }
        None => match count_exposure(store, context, variant, &impression, &mut state)? {
            Some(exposure) => {
                // The exposure is dated now, and the conversion must not seem to precede it.
                (added, conversion.time) = (Tally::EXPOSURE, None);
                exposure
            }
            None => return nothing(Outcome::Late),
        },
    };
    // The exposure counted both for the variant and among a holdout's others, but they convert apart.
    let (for_holdout, counts_for_variant) =
        (state.for_holdout(&impression), impression.group.counts_for_variant());
    let own = Impression {
        group: if counts_for_variant { Group::NoHoldout } else { impression.group },
        ..impression
    };
    let (outcome, tally) =
        count_conversion(store, context, &conversion, variant, &own, state, exposure)?;
    if let Some(other) = for_holdout.filter(|_| counts_for_variant && outcome != Outcome::Duplicate)
    {
        let state = store.state(experiment.uid, &other)?;
        if let Some(exposure) = state.exposure {
            count_conversion(store, context, &conversion, variant, &other, state, exposure)?;
        }
    }
    added += tally;
    Ok(Credit {
        variant: Some(variant),
        outcome,
        added: if counts_for_variant { added } else { Tally::default() },
    })
}

/// Returns what it added to the counts.
fn count_conversion(
    store: &mut impl AttributionStore,
    AssignmentContext { experiment, now, .. }: AssignmentContext<'_>,
    conversion: &Conversion,
    variant: VariantNo,
    impression: &Impression,
    mut state: AttributionState,
    exposure: Exposure,
) -> Result<(Outcome, Tally)> {
    let (outcome, increment) = state.credit(exposure, conversion, &experiment.settings, now)?;
    let Some(increment) = increment else { return Ok((outcome, Tally::default())) };
    store.put_state(impression, &state)?;
    store.count(impression.shard(), experiment.uid, impression.count(variant, exposure, increment));
    Ok((outcome, increment.tally))
}
