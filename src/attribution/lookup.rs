//! What a visitor has been shown, and what they have done since.

use super::{Assignment, AttributionState, AttributionStore, Decision, UnitHash, assignments_of};
use crate::base::Result;

/// The visitor's choices, each with its state. After a current one come the earlier ones that still hold orders.
pub fn look_up(store: &mut impl AttributionStore, unit: UnitHash) -> Result<Vec<FoundChoice>> {
    let mut found = Vec::new();
    for assignment in assignments_of(store, unit)? {
        let state = store.state(assignment.experiment, &assignment.impression)?;
        let is_own = |decision: &&Decision| {
            // The impression by which an enrolled visitor also counts among a holdout's others is no choice.
            let counts = |decision: &Decision| {
                decision.impression.as_ref().is_some_and(|found| found.group.counts_for_variant())
            };
            counts(decision) || !counts(&assignment.decision())
        };
        let holders = state
            .holders
            .iter()
            .map(|holder| &holder.decision)
            .filter(|&decision| Some(decision) != state.previous.as_ref());
        let earlier: Vec<Decision> =
            state.previous.iter().chain(holders).filter(is_own).cloned().collect();
        found.push(FoundChoice { assignment, state, is_current: true });
        for Decision { experiment, variant, impression } in earlier {
            let Some(impression) = impression else { continue };
            let state = store.state(experiment, &impression)?;
            let assignment = Assignment { experiment, variant, impression, unit_id: String::new() };
            found.push(FoundChoice { assignment, state, is_current: false });
        }
    }
    Ok(found)
}

pub struct FoundChoice {
    pub assignment: Assignment,
    pub state: AttributionState,
    /// Otherwise another has taken its place.
    pub is_current: bool,
}
