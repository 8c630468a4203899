//! Visitors with several ids, and visitors who ask to be forgotten.

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::experiment::{Assignment, Claim, Error, Result, Timestamp, limits};
use crate::store::{Durability, Key, Transaction, Unit};

/// Of ids that are linked, the least is the root and holds the assignments. Links only lead to a
/// lesser id, so no race between nodes can make a loop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Link {
    To(Unit),
    Root { aliases: Vec<Unit>, since: Timestamp },
}

/// The root of `unit`, and its aliases.
pub fn root_of(transaction: &mut Transaction<'_>, mut unit: Unit) -> Result<(Unit, Vec<Unit>)> {
    loop {
        match transaction.get(&Key::link(unit))? {
            Some(Link::To(lesser)) => unit = lesser,
            Some(Link::Root { aliases, .. }) => return Ok((unit, aliases)),
            None => return Ok((unit, Vec::new())),
        }
    }
}

impl Engine {
    pub async fn link(&self, unit_id: &str, alias_id: &str) -> Result<()> {
        let (catalog, now) = (self.catalog.load_full(), self.now());
        let units =
            [catalog.signer.unit("unit_id", unit_id)?, catalog.signer.unit("alias_id", alias_id)?];
        self.transact(Durability::Synced, move |transaction| link(transaction, units, now)).await
    }

    /// Returns how many assignments it erased.
    pub async fn forget(&self, unit_id: &str) -> Result<usize> {
        let unit = self.catalog.load().signer.unit("unit_id", unit_id)?;
        self.transact(Durability::Synced, move |transaction| forget(transaction, unit)).await
    }
}

fn link(transaction: &mut Transaction<'_>, units: [Unit; 2], now: Timestamp) -> Result<()> {
    let mut roots = [root_of(transaction, units[0])?, root_of(transaction, units[1])?];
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
    let moving = transaction.assignments(other)?;
    let mut kept = Vec::new();
    for (key, assignment) in &moving {
        let key = key.for_unit(root);
        let assignment = match transaction.get(&key)? {
            Some(rival) if rival != *assignment => {
                earlier(transaction, [rival, assignment.clone()])?
            }
            _ => assignment.clone(),
        };
        kept.push((key, assignment));
    }
    // The root gets everything before the other lets go of anything, so a retry finishes the job.
    kept.into_iter().try_for_each(|(key, assignment)| transaction.put(key, &assignment))?;
    transaction.put(Key::link(root), &Link::Root { aliases, since: now })?;
    transaction.put(Key::link(other), &Link::To(root))?;
    moving.into_iter().for_each(|(key, _)| transaction.delete(key));
    Ok(())
}

/// The one of two assignments that was exposed first, or if neither was, the newer, which is the
/// likelier to be on a screen. The other's rewards go to it from now on.
fn earlier(transaction: &mut Transaction<'_>, assignments: [Assignment; 2]) -> Result<Assignment> {
    let mut with_claim = |assignment: Assignment| -> Result<(Assignment, Claim)> {
        let claim = transaction.get(&Key::claim(&assignment.ticket))?;
        let claim = claim.unwrap_or_else(|| Claim::new(assignment.experiment, &assignment.ticket));
        Ok((assignment, claim))
    };
    let [a, b] = assignments;
    let mut both = [with_claim(a)?, with_claim(b)?];
    both.sort_by_key(|(Assignment { ticket, .. }, claim)| {
        // A retry must not point the two at each other, whatever was exposed in between.
        let time = claim.exposure.map_or(Timestamp(i64::MAX), |exposure| exposure.time);
        (claim.moved_to.is_some(), time, std::cmp::Reverse(ticket.issued()), ticket.nonce)
    });
    let [(first, mut first_claim), (second, mut second_claim)] = both;
    first_claim.inherit(second_claim.orders());
    first_claim.former = first_claim.former.or(second_claim.former.take());
    second_claim.moved_to = Some(first.decision());
    transaction.put(Key::claim(&first.ticket), &first_claim)?;
    transaction.put(Key::claim(&second.ticket), &second_claim)?;
    Ok(first)
}

/// Claims stay. They say nothing of the unit, and keep its decision ids from counting twice.
pub fn forget(transaction: &mut Transaction<'_>, unit: Unit) -> Result<usize> {
    let (root, aliases) = root_of(transaction, unit)?;
    let assignments = transaction.assignments(root)?;
    let erased = assignments.len();
    assignments.into_iter().for_each(|(key, _)| transaction.delete(key));
    for id in aliases.into_iter().chain([root, unit]) {
        transaction.delete(Key::link(id));
    }
    Ok(erased)
}
