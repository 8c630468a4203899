//! Finding a visitor's assignments under any of their ids.

use super::{Assignment, AssignmentKey, AttributionStore, Link, UnitHash};
use crate::base::{Result, Segment};
use crate::experiment::Experiment;

/// The root of `unit`, and the root's aliases.
pub(super) fn root_of(
    store: &mut impl AttributionStore,
    mut unit: UnitHash,
) -> Result<(UnitHash, Vec<UnitHash>)> {
    loop {
        match store.link(unit)? {
            Some(Link::To(lower)) => unit = lower,
            Some(Link::Root { aliases, .. }) => return Ok((unit, aliases)),
            None => return Ok((unit, Vec::new())),
        }
    }
}

/// The assignments of a visitor under any of their ids, ordered by experiment.
pub fn assignments_of(
    store: &mut impl AttributionStore,
    unit: UnitHash,
) -> Result<Vec<Assignment>> {
    let (root, _) = root_of(store, unit)?;
    Ok(store.assignments(root)?.into_iter().map(|(_, assignment)| assignment).collect())
}

/// Those in one experiment. With `sticky_per_segment` there can be several.
pub fn assignments_in(
    store: &mut impl AttributionStore,
    experiment: &Experiment,
    unit: UnitHash,
) -> Result<Vec<Assignment>> {
    if experiment.settings.sticky_per_segment {
        let all = assignments_of(store, unit)?.into_iter();
        return Ok(all.filter(|assignment| assignment.experiment == experiment.uid).collect());
    }
    let key = AssignmentKey::new(root_of(store, unit)?.0, experiment, &Segment::default());
    Ok(store.assignment(key)?.into_iter().collect())
}
