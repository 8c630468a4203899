//! Storing what has happened to an impression, together with its counts.

use super::credit::Effect;
use super::{AttributionState, AttributionStore, Credit, Impression};
use crate::base::{Result, VariantNo};
use crate::counts::Tally;

/// Stores `state` and counts the `effects` that led to it, if any has changed it.
pub(super) fn record(
    store: &mut impl AttributionStore,
    variant: VariantNo,
    impression: &Impression,
    state: &AttributionState,
    effects: &[Effect],
) -> Result<Vec<Credit>> {
    let increments = || effects.iter().filter_map(|effect| effect.increment);
    if let (Some(exposure), Some(_)) = (state.exposure, increments().next()) {
        store.put_state(impression, state)?;
        for increment in increments().filter(|increment| !increment.is_nothing()) {
            let count = impression.count(variant, exposure, increment);
            store.count(impression.shard(), state.experiment, count);
        }
    }
    let credit = |&Effect { metric, outcome, increment }: &Effect| {
        let counted = increment.filter(|_| impression.group.counts_for_variant());
        Credit {
            variant: Some(variant),
            metric,
            outcome,
            added: counted.map_or(Tally::default(), |counted| counted.tally),
        }
    };
    Ok(effects.iter().map(credit).collect())
}
