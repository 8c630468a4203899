//! Counting an exposure that was deferred.

use super::{
    AssignmentContext, AttributionState, AttributionStore, Exposure, Impression, Outcome, Shown,
};
use crate::base::{Result, VariantNo};

/// Counts the impression's exposure, unless it has one or has been superseded.
pub fn expose(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    variant: VariantNo,
    impression: &Impression,
) -> Result<Outcome> {
    context.experiment.require_supported()?;
    let mut state = store.state(context.experiment.uid, impression)?;
    if state.exposure.is_some() || state.superseded_by.is_some() {
        return Ok(Outcome::Duplicate);
    }
    let exposure = count_exposure(store, context, variant, impression, &mut state, "")?;
    Ok(if exposure.is_some() { Outcome::Recorded } else { Outcome::Late })
}

/// Counts the exposure of an impression that has none. Returns `None` if it is too late for that.
pub(super) fn count_exposure(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    variant: VariantNo,
    impression: &Impression,
    state: &mut AttributionState,
    unit_id: &str,
) -> Result<Option<Exposure>> {
    let AssignmentContext { experiment, now, .. } = context;
    // A holdout goes on being measured after the conclusion.
    let is_over = experiment.has_finished(now)
        && (impression.group.counts_for_variant() || experiment.winner().is_none());
    if is_over || impression.expires().is_some_and(|end| end < now) {
        return Ok(None);
    }
    let exposure = context.new_exposure();
    state.expose(impression, exposure);
    store.put_state(impression, state)?;
    Shown { experiment, variant, impression }.count_exposure(store, exposure, unit_id)?;
    Ok(Some(exposure))
}
