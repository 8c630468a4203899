//! Whether a visitor is enrolled in an experiment, and whether they are held out of it.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::{Assignment, AssignmentContext, AttributionStore, Experiments, Impression, UnitHash};
use crate::base::Result;
use crate::experiment::{Candidates, Experiment, Group, Reason};

/// The default is one without a unit id, who is placed at random.
#[derive(Default)]
pub struct Visitor {
    pub(super) unit: Option<UnitHash>,
    /// Whether another experiment of the layer has them. If two do, as after a link, the lower uid keeps them.
    pub(super) is_taken: bool,
    /// What an experiment with the same holdout has made of them.
    was_held_out: Option<bool>,
    /// The impression by which they count among the others of this experiment's holdout.
    /// It lasts as long as an assignment would.
    pub(super) among_others: Option<Impression>,
}

impl Visitor {
    /// A hash places a unit, but linking changes its hash and slices can move. So what it has been
    /// assigned elsewhere comes first. `own` is its assignment in this experiment.
    pub(super) fn of(
        store: &mut impl AttributionStore,
        AssignmentContext { experiment, now, .. }: AssignmentContext<'_>,
        unit: UnitHash,
        own: Option<&Assignment>,
        experiments: Experiments<'_>,
    ) -> Result<Self> {
        let mut visitor = Self { unit: Some(unit), ..Self::default() };
        if let Some(Assignment { impression, .. }) =
            own.filter(|_| experiment.settings.holdout.is_some())
        {
            let ttl = experiment.settings.effective_ttl();
            let found = store.state(experiment.uid, impression)?.for_holdout(impression);
            visitor.among_others =
                found.filter(|found| ttl.is_none_or(|ttl| now < found.issued() + ttl));
        }
        let layer = experiment.settings.layer.as_ref().filter(|_| !experiment.has_finished(now));
        let holdout = experiment
            .settings
            .holdout
            .as_ref()
            .filter(|holdout| own.is_none() && holdout.name.is_some());
        if layer.is_none() && holdout.is_none() {
            return Ok(visitor);
        }

        for (_, assignment) in
            store.assignments(unit)?.iter().filter(|found| found.1.experiment != experiment.uid)
        {
            let Some(other) = experiments(assignment.experiment) else { continue };
            let shares_layer =
                layer.zip(other.settings.layer.as_ref()).is_some_and(|(a, b)| a.name == b.name);
            visitor.is_taken |= shares_layer
                && !other.has_finished(now)
                && own.is_none_or(|own| assignment.experiment < own.experiment);
            let group = assignment.impression.group;
            if holdout.is_some()
                && holdout == other.settings.holdout.as_ref()
                && (group != Group::NoHoldout
                    || store.state(other.uid, &assignment.impression)?.among_others.is_some())
            {
                visitor.was_held_out = visitor.was_held_out.max(Some(group == Group::HeldOut));
            }
        }
        Ok(visitor)
    }

    /// Their group if they are enrolled, and what they are shown, and why, if they are not drawn for.
    pub(super) fn place(
        &self,
        experiment: &Experiment,
        candidates: &Candidates<'_>,
        rng: &mut SmallRng,
    ) -> (Option<Group>, (usize, Reason)) {
        let group = self.group(experiment, rng);
        let undrawn = match group {
            Group::HeldOut => (candidates.fallback(), Reason::Holdout),
            _ => candidates.undrawn(experiment, Reason::NotEnrolled),
        };
        (self.is_enrolled(experiment, rng).then_some(group), undrawn)
    }

    /// Raising the `traffic_share` only ever adds units.
    fn is_enrolled(&self, experiment: &Experiment, rng: &mut SmallRng) -> bool {
        let (share, layer) =
            (experiment.settings.traffic_share, experiment.settings.layer.as_ref());
        !self.is_taken
            && (share >= 1.0 || self.bucket(&[&experiment.uid.0.to_le_bytes()], rng) < share)
            && layer.is_none_or(|layer| {
                (layer.start..layer.end).contains(
                    &self.bucket(&[b"in the layer ", layer.name.as_str().as_bytes()], rng),
                )
            })
    }

    fn group(&self, experiment: &Experiment, rng: &mut SmallRng) -> Group {
        let holdout = experiment.settings.holdout.as_ref().filter(|_| self.among_others.is_none());
        let Some(holdout) = holdout else { return Group::NoHoldout };
        let own = experiment.uid.0.to_le_bytes();
        let name = holdout.name.as_ref().map_or(&own[..], |name| name.as_str().as_bytes());
        match self
            .was_held_out
            .unwrap_or_else(|| self.bucket(&[b"in the holdout ", name], rng) < holdout.share)
        {
            true => Group::HeldOut,
            false if experiment.winner().is_some() => Group::Shipped,
            false => Group::Enrolled,
        }
    }

    fn bucket(&self, purpose: &[&[u8]], rng: &mut SmallRng) -> f64 {
        self.unit.map_or_else(|| rng.random(), |unit| unit.bucket(purpose))
    }
}
