//! Giving a visitor a variant: the one that they have, or a newly drawn one.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::expose::count_exposure;
use super::impression::Increment;
use super::roots::root_of;

use super::{
    Assignment, AssignmentContext, AssignmentKey, AttributionState, AttributionStore, Decision,
    Experiments, ExposureState, Impression, Shown, Unit, Visitor,
};
use crate::base::{Result, Shard, Span, limits};
use crate::counts::Count;
use crate::experiment::{CandidateSet, Candidates, Experiment, Group, Mode, Reason, Sample, Visit};

/// A choice before it is signed.
pub struct Draw {
    pub position: usize,
    pub reason: Reason,
    pub impression: Option<Impression>,
    /// Whether making this choice counted an exposure.
    pub counted: bool,
    /// Set if it was drawn just now.
    pub propensity: Option<f64>,
}

/// How a new impression is to count.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub group: Group,
    pub set: CandidateSet,
    pub slot: u8,
    pub shard: Shard,
    pub is_deferred: bool,
    /// How long a deferred exposure may take; `None` is for ever.
    pub lifetime: Option<Span>,
}

impl Draw {
    pub fn uncounted(position: usize, reason: Reason) -> Self {
        Self { position, reason, impression: None, counted: false, propensity: None }
    }

    /// Draws for a visitor who has no variant yet. `policy` picks among the candidates, and the
    /// impression will belong to `shard`.
    pub fn new(
        context: AssignmentContext<'_>,
        visit: &Visit,
        candidates: &Candidates<'_>,
        visitor: &Visitor,
        shard: Shard,
        rng: &mut SmallRng,
        policy: impl FnOnce(&Candidates<'_>, &mut SmallRng) -> Sample,
    ) -> Self {
        let (experiment, settings) = (context.experiment, &context.experiment.settings);
        let (group, (undrawn, reason)) = visitor.place(experiment, candidates, rng);
        let Some(group) = group else { return Self::uncounted(undrawn, reason) };
        let lifetime = match visitor.unit {
            Some(_) => settings.effective_ttl().filter(|_| settings.mode == Mode::Bandit),
            None => Some(settings.conversion_window),
        };
        let placement = Placement {
            group,
            set: candidates.set(experiment),
            slot: 0,
            shard,
            is_deferred: visit.defer_exposure,
            lifetime,
        };
        let sample = if group.counts_for_variant() {
            (policy(candidates, rng), Reason::Sampled)
        } else {
            (Sample::undrawn(undrawn), reason)
        };
        Self::placed(context, visit, visitor, placement, sample, rng)
    }

    pub(super) fn placed(
        context: AssignmentContext<'_>,
        visit: &Visit,
        visitor: &Visitor,
        Placement { group, set, slot, shard, is_deferred, lifetime }: Placement,
        (Sample { position, propensity, stratum }, reason): (Sample, Reason),
        rng: &mut SmallRng,
    ) -> Self {
        let (now, retention) = (context.now, context.experiment.settings.event_retention);
        let exposure_state = match is_deferred {
            true => {
                ExposureState::Deferred { issued: now, expires: lifetime.map(|span| now + span) }
            }
            false => ExposureState::Exposed(context.new_exposure()),
        };
        let impression = Impression {
            nonce: shard.nonce(rng.random()),
            segment: visit.segment.clone(),
            candidates: set,
            group,
            exposure_state,
            attributes: visit.attributes.clone(),
            slot,
            stratum,
            propensity: retention.and(propensity),
            unit: retention.and(visitor.unit),
        };
        Self { position, reason, impression: Some(impression), counted: !is_deferred, propensity }
    }

    pub fn decision(&self, experiment: &Experiment) -> Decision {
        Decision {
            experiment: experiment.uid,
            variant: experiment.variants[self.position].number,
            impression: self.impression.clone(),
        }
    }

    /// The exposure to count for a new draw, unless it is deferred or not counted at all.
    pub fn count(&self, experiment: &Experiment) -> Option<Count> {
        let (impression, variant) =
            (self.impression.as_ref()?, &experiment.variants[self.position]);
        Some(impression.count(
            variant.number,
            impression.immediate_exposure()?,
            Increment::exposure(),
        ))
    }
}

/// The variant that a unit keeps, if it does. That is the first half of [`assign`], and seldom writes.
pub fn kept(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    visit: &Visit,
    candidates: &Candidates<'_>,
    unit: Unit<'_>,
    experiments: Experiments<'_>,
) -> Result<Option<Draw>> {
    let (root, _) = root_of(store, unit.hash)?;
    let Some(old) =
        store.assignment(AssignmentKey::new(root, context.experiment, &visit.segment))?
    else {
        return Ok(None);
    };
    let visitor = Visitor::of(store, context, root, Some(&old), experiments)?;
    keep(store, context, visit, candidates, &old, &visitor, unit.id)
}

/// Finds a unit's variant, or has `policy` draw one and stores it.
pub fn assign(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    visit: &Visit,
    unit: Unit<'_>,
    experiments: Experiments<'_>,
    rng: &mut SmallRng,
    policy: impl FnOnce(&Candidates<'_>, &mut SmallRng) -> Sample,
) -> Result<Draw> {
    let experiment = context.experiment;
    experiment.require_supported()?;
    let (unit_id, (unit, _)) = (unit.id, root_of(store, unit.hash)?);
    let candidates = Candidates::of(experiment, &visit.candidates)?;
    let key = AssignmentKey::new(unit, experiment, &visit.segment);
    let old = store.assignment(key)?;
    let visitor = Visitor::of(store, context, unit, old.as_ref(), experiments)?;
    if let Some(old) = &old
        && let Some(draw) = keep(store, context, visit, &candidates, old, &visitor, unit_id)?
    {
        return Ok(draw);
    }
    if key.segment.is_some()
        && old.is_none()
        && store.assignments(unit)?.len() >= limits::SEGMENTS_PER_UNIT
    {
        let (position, reason) = candidates.undrawn(experiment, Reason::NotEnrolled);
        return Ok(Draw::uncounted(position, reason));
    }
    let draw = Draw::new(context, visit, &candidates, &visitor, unit.shard(), rng, policy);
    let Some(impression) = draw.impression.clone() else { return Ok(draw) };
    let variant = experiment.variants[draw.position].number;
    let new = Assignment {
        experiment: experiment.uid,
        variant,
        unit_id: impression.unit.map_or("", |_| unit_id).into(),
        impression,
    };
    if let Some(old) = old {
        hand_over(store, context, &old, &new, visitor.among_others)?;
    }
    store.put_assignment(key, &new);
    if let Some(exposure) = new.impression.immediate_exposure() {
        Shown { experiment, variant, impression: &new.impression }
            .count_exposure(store, exposure, unit_id)?;
    }
    Ok(draw)
}

/// What a unit with this `assignment` gets, or `None` if it needs a new draw.
fn keep(
    store: &mut impl AttributionStore,
    context: AssignmentContext<'_>,
    visit: &Visit,
    candidates: &Candidates<'_>,
    assignment: &Assignment,
    visitor: &Visitor,
    unit_id: &str,
) -> Result<Option<Draw>> {
    let (experiment, Assignment { variant, impression, .. }) = (context.experiment, assignment);
    if visitor.is_taken {
        return Ok(None);
    }
    experiment.require_known(*variant)?;
    let mut state = match impression.exposure_state {
        // Only the exposure matters here, and the impression holds it. That saves a read.
        ExposureState::Exposed(_) => AttributionState::new(experiment.uid, impression),
        ExposureState::Deferred { .. } => store.state(experiment.uid, impression)?,
    };
    let is_current = assignment.is_current(state.exposure, &experiment.settings, context.now);
    let (undrawn, has_winner) =
        (candidates.undrawn(experiment, Reason::NotEnrolled), experiment.winner().is_some());
    // One who no longer counts for a variant still converts among a holdout's others.
    let apart = || Draw {
        impression: visitor.among_others.clone(),
        ..Draw::uncounted(undrawn.0, undrawn.1)
    };
    let (position, reason) = match impression.group {
        Group::HeldOut if is_current && experiment.settings.holdout.is_some() => {
            (candidates.fallback(), Reason::Holdout)
        }
        Group::Shipped if is_current && has_winner => undrawn,
        Group::HeldOut | Group::Shipped => return Ok(None),
        _ if has_winner => {
            let is_counted =
                (is_current && state.exposure.is_some()) || visitor.among_others.is_some();
            return Ok(is_counted.then(apart));
        }
        _ => match experiment
            .variants
            .position(*variant)
            .filter(|&position| is_current && candidates.includes(position))
        {
            Some(position) => (position, Reason::Sticky),
            None => {
                // An A/B test never counts a unit for a second variant.
                let is_counted =
                    experiment.settings.mode == Mode::AbTest && state.exposure.is_some();
                return Ok(is_counted.then(apart));
            }
        },
    };
    let counted = state.exposure.is_none()
        && !visit.defer_exposure
        && count_exposure(store, context, *variant, impression, &mut state, unit_id)?.is_some();
    let impression = Some(impression.clone());
    Ok(Some(Draw { position, reason, impression, counted, propensity: None }))
}

/// Replaces a unit's assignment so that no reward of the old one is lost, or counted again.
fn hand_over(
    store: &mut impl AttributionStore,
    AssignmentContext { experiment, now, .. }: AssignmentContext<'_>,
    old: &Assignment,
    new: &Assignment,
    among_others: Option<Impression>,
) -> Result<()> {
    let mut old_state = store.state(experiment.uid, &old.impression)?;
    let mut state = AttributionState::new(experiment.uid, &new.impression);
    state.note_orders(old_state.orders.iter().copied().filter(|order| !order.is_anonymous()));
    state.inherit_refunds(&old_state, old.decision(), now);
    if state.exposure.is_none() {
        let shown = old_state.exposure.map(|_| old.decision());
        state.previous = shown.or_else(|| old_state.previous.clone());
    }
    if among_others.is_some() {
        state.among_others = Some(Decision { impression: among_others, ..old.decision() });
        state.expires = experiment.settings.effective_ttl().map(|ttl| now + ttl);
    }
    if state != AttributionState::new(experiment.uid, &new.impression) {
        store.put_state(&new.impression, &state)?;
    }
    // In an A/B test, exposing the old impression now would count the unit twice.
    if experiment.settings.mode == Mode::AbTest && old_state.exposure.is_none() {
        old_state.superseded_by = Some(new.decision());
        store.put_state(&old.impression, &old_state)?;
    }
    Ok(())
}
