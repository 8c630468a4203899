//! When a record can be deleted without letting anything count twice.

use std::sync::Arc;

use super::linking::erase;
use super::{
    Assignment, AssignmentKey, AttributionState, AttributionStore, Exposure, Link, UnitHash,
};
use crate::base::{Result, Span, Timestamp, Uid};
use crate::experiment::{Experiment, Mode};

/// Ids stay linked while their visitor has an assignment, and for this long in any case.
const LINKS_LAST: Span = Span::days(90);
/// An experiment that is reopened within this time still knows its visitors.
const REOPENABLE: Span = Span::days(30);

/// The experiment that a record belongs to.
pub enum Owner {
    Known(Arc<Experiment>),
    Deleted,
    /// It may be one that this node cannot read.
    Unknown,
}

pub struct Expiry {
    pub owner: Box<dyn Fn(Uid) -> Owner + Send + Sync>,
    pub now: Timestamp,
}

impl Expiry {
    /// Applies `rule`, except that a deleted experiment's records have all expired, and those of
    /// an experiment that this node does not fully understand never do.
    fn by_rule(&self, experiment: Uid, rule: impl FnOnce(&Experiment) -> bool) -> bool {
        match (self.owner)(experiment) {
            Owner::Known(experiment) => !experiment.has_unknown_settings && rule(&experiment),
            Owner::Deleted => true,
            Owner::Unknown => false,
        }
    }

    /// Whether it has no more use for its visitors' records. A holdout goes on counting after the conclusion.
    fn is_over(&self, experiment: &Experiment) -> bool {
        let finished = experiment.lifecycle.finished_at(&experiment.settings, self.now);
        experiment.state(self.now).is_finished()
            && finished.is_none_or(|time| time + REOPENABLE < self.now)
            && (experiment.settings.holdout.is_none() || experiment.winner().is_none())
    }

    /// For records that last as long as their experiment.
    pub fn is_deleted(&self, experiment: Uid) -> bool {
        self.by_rule(experiment, |_| false)
    }

    pub fn has_state_expired(&self, state: &AttributionState) -> bool {
        self.by_rule(state.experiment, |experiment| {
            let is_past = state.expires.is_some_and(|expires| expires < self.now);
            (is_past || self.is_over(experiment))
                && state.exposure.is_none_or(|exposure| exposure.is_settled(self.now))
                && !self.is_refundable(state)
        })
    }

    fn is_refundable(&self, state: &AttributionState) -> bool {
        state.refundable_until().is_some_and(|until| self.now <= until)
    }

    fn has_assignment_expired(&self, assignment: &Assignment, exposure: Option<Exposure>) -> bool {
        self.by_rule(assignment.experiment, |experiment| {
            // An A/B test remembers an exposed unit to its end, so that it is never counted again.
            let is_needed = assignment.is_current(exposure, &experiment.settings, self.now)
                || (experiment.settings.mode == Mode::AbTest && exposure.is_some());
            (!is_needed || self.is_over(experiment))
                && exposure.is_none_or(|exposure| exposure.is_settled(self.now))
        })
    }

    /// A first test, which reads no other record. [`Self::expire_assignment`] has the last word.
    pub fn may_assignment_expire(&self, assignment: &Assignment) -> bool {
        self.has_assignment_expired(assignment, assignment.impression.immediate_exposure())
    }

    /// Deletes the assignment if it has expired, and returns whether it did.
    pub fn expire_assignment(
        &self,
        store: &mut impl AttributionStore,
        key: AssignmentKey,
    ) -> Result<bool> {
        let Some(assignment) = store.assignment(key)? else { return Ok(false) };
        let state = store.state(assignment.experiment, &assignment.impression)?;
        let has_expired = self.has_assignment_expired(&assignment, state.exposure)
            && (!self.is_refundable(&state) || self.is_deleted(assignment.experiment));
        if has_expired {
            store.delete_assignment(key);
        }
        Ok(has_expired)
    }

    /// A first test, which reads no other record. [`Self::expire_links`] has the last word.
    pub fn may_link_expire(&self, link: &Link) -> bool {
        matches!(link, Link::Root { since, .. } if *since + LINKS_LAST < self.now)
    }

    /// Unlinks all the ids under `root` if their links have expired, and returns whether it did.
    pub fn expire_links(&self, store: &mut impl AttributionStore, root: UnitHash) -> Result<bool> {
        let has_expired = store.link(root)?.is_some_and(|link| self.may_link_expire(&link))
            && store.assignments(root)?.is_empty();
        if has_expired {
            erase(store, root)?;
        }
        Ok(has_expired)
    }
}
