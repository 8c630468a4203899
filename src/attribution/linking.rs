//! Visitors with several ids, and visitors who ask to be forgotten.

use std::cmp::Reverse;

use super::refund::apply_early_refunds;
use super::roots::root_of;
use super::{Assignment, AssignmentKey, AttributionStore, Experiments, Link, UnitHash};
use crate::base::{Error, Result, Timestamp, limits};

/// Makes two units one visitor.
pub fn link(
    store: &mut impl AttributionStore,
    units: [UnitHash; 2],
    experiments: Experiments<'_>,
    now: Timestamp,
) -> Result<()> {
    let mut roots = [root_of(store, units[0])?, root_of(store, units[1])?];
    roots.sort();
    let [(root, mut aliases), (other, others_aliases)] = roots;
    if root == other {
        return Ok(());
    }
    aliases.extend(others_aliases.iter().chain([&other]));
    aliases.sort_unstable();
    aliases.dedup();
    if aliases.len() >= limits::LINKED_UNITS {
        let limit = limits::LINKED_UNITS;
        return Err(Error::Exhausted(format!(
            "this visitor has reached the limit of {limit} linked ids"
        )));
    }
    // The root gets everything before the other unit loses anything, so a retry finishes the job.
    let moving = store.assignments(other)?;
    for (from, assignment) in &moving {
        let to = AssignmentKey { unit: root, ..*from };
        let is_kept = match store.assignment(to)? {
            Some(rival) if rival != *assignment => {
                let kept = merge(store, [&rival, assignment], now)?;
                if let Some(experiment) = experiments(kept.experiment) {
                    apply_early_refunds(store, &experiment, &kept.decision(), now)?;
                }
                kept == assignment
            }
            _ => true,
        };
        if is_kept {
            store.copy_assignment(*from, to)?;
        }
    }
    store.put_link(root, &Link::Root { aliases, since: now })?;
    store.put_link(other, &Link::To(root))?;
    moving.into_iter().for_each(|(key, _)| store.delete_assignment(key));
    Ok(())
}

/// Returns the one of two assignments that the visitor keeps, and sends the other's rewards to it.
///
/// That is the one that was exposed first. If neither was, it is the newer, which is more likely
/// to be on a screen.
fn merge<'a>(
    store: &mut impl AttributionStore,
    [a, b]: [&'a Assignment; 2],
    now: Timestamp,
) -> Result<&'a Assignment> {
    let mut both = [
        (a, store.state(a.experiment, &a.impression)?),
        (b, store.state(b.experiment, &b.impression)?),
    ];
    both.sort_by_key(|(Assignment { impression, .. }, state)| {
        let time = state.exposure.map_or(Timestamp(i64::MAX), |exposure| exposure.time);
        // One that lost in an interrupted attempt loses again, or the two would point at each other.
        (state.superseded_by.is_some(), time, Reverse(impression.issued()), impression.nonce)
    });
    let [(kept, mut kept_state), (dropped, mut dropped_state)] = both;
    kept_state.note_orders(dropped_state.orders.iter().copied());
    kept_state.inherit_refunds(&dropped_state, dropped.decision(), now);
    dropped_state.early_refunds.clear();
    kept_state.previous = kept_state.previous.or(dropped_state.previous.take());
    dropped_state.superseded_by = Some(kept.decision());
    store.put_state(&kept.impression, &kept_state)?;
    store.put_state(&dropped.impression, &dropped_state)?;
    Ok(kept)
}

/// Erases a visitor's events, assignments and links, and returns how many assignments there were.
///
/// Attribution states stay. They say nothing about the unit, and they keep its decision ids from
/// counting twice.
pub fn forget(store: &mut impl AttributionStore, unit: UnitHash, now: Timestamp) -> Result<usize> {
    let (root, aliases) = root_of(store, unit)?;
    aliases.into_iter().chain([root]).try_for_each(|id| {
        store.note_forgotten(id, now).and_then(|()| store.delete_rankings(id))
    })?;
    erase(store, unit)
}

pub(super) fn erase(store: &mut impl AttributionStore, unit: UnitHash) -> Result<usize> {
    let (root, aliases) = root_of(store, unit)?;
    let assignments = store.assignments(root)?;
    assignments.iter().for_each(|(key, _)| store.delete_assignment(*key));
    aliases.into_iter().chain([root, unit]).for_each(|id| store.delete_link(id));
    Ok(assignments.len())
}
