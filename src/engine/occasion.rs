//! One visit to one experiment: the variant that it keeps or draws, and what is stored for it.

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::Live;
use super::signer::{lot, segment_digest};
use super::units::root_of;
use crate::experiment::{
    Admission, Assignment, Beliefs, Claim, Error, Experiment, Exposure, Mode, Offer, Reason,
    Result, Tally, Ticket, Timestamp, VariantNo, Visit, limits,
};
use crate::store::{Event, Key, Shard, Transaction, Unit};

/// A choice before it is signed.
pub struct Pick {
    pub position: usize,
    pub reason: Reason,
    pub ticket: Option<Ticket>,
    /// Whether making it counted an exposure.
    pub counted: bool,
}

impl Pick {
    pub fn uncounted(position: usize, reason: Reason) -> Self {
        Self { position, reason, ticket: None, counted: false }
    }
}

pub struct Occasion {
    pub live: Arc<Live>,
    pub beliefs: Arc<Beliefs>,
    pub now: Timestamp,
}

impl Live {
    pub(super) fn claim(
        &self,
        transaction: &mut Transaction<'_>,
        ticket: &Ticket,
    ) -> Result<Claim> {
        Ok(transaction.get(&Key::claim(ticket))?.unwrap_or_else(|| Claim::new(self.uid, ticket)))
    }

    /// Counts the exposure of a ticket that has none, unless it is too late for one.
    pub(super) fn expose_deferred(
        &self,
        transaction: &mut Transaction<'_>,
        variant: VariantNo,
        ticket: &Ticket,
        claim: &mut Claim,
        now: Timestamp,
    ) -> Result<Option<Exposure>> {
        let experiment = self.experiment();
        if experiment.state(now).is_finished() || ticket.expires().is_some_and(|end| end < now) {
            return Ok(None);
        }
        let exposure = self.expose(&experiment, now);
        claim.expose(ticket, exposure);
        transaction.put(Key::claim(ticket), claim)?;
        let count = ticket.count(variant, exposure, Tally::EXPOSURE);
        transaction.log(Shard::of_nonce(ticket.nonce), Event::Counted(self.uid, count));
        Ok(Some(exposure))
    }
}

impl Occasion {
    pub fn of(live: Arc<Live>, now: Timestamp) -> Self {
        let beliefs = Arc::clone(&live.beliefs());
        Self { live, beliefs, now }
    }

    pub fn experiment(&self) -> &Experiment {
        &self.beliefs.experiment
    }

    /// Draws for a visitor who has no variant yet. The ticket's claim will live in `shard`.
    pub fn draw(
        &self,
        offer: &Offer<'_>,
        visit: &Visit,
        unit: Option<Unit>,
        shard: Shard,
        rng: &mut SmallRng,
    ) -> Pick {
        let (experiment, now) = (self.experiment(), self.now);
        let settings = &experiment.settings;
        if settings.traffic_share < 1.0
            && unit.map_or_else(|| rng.random(), |unit| lot(unit, experiment.uid))
                >= settings.traffic_share
        {
            return Pick::uncounted(offer.fallback(), Reason::NotEnrolled);
        }
        let admission = if visit.defer_exposure {
            let lifetime = match unit {
                Some(_) => settings.effective_ttl().filter(|_| settings.mode == Mode::Bandit),
                None => Some(settings.conversion_window),
            };
            Admission::Deferred { issued: now, expires: lifetime.map(|lifetime| now + lifetime) }
        } else {
            Admission::Exposed(self.live.expose(experiment, now))
        };
        let (nonce, segment) = (shard.nonce(rng.random()), visit.segment.clone());
        Pick {
            position: self.beliefs.draw(offer, &segment, rng),
            reason: Reason::Sampled,
            ticket: Some(Ticket { nonce, segment, admission }),
            counted: !visit.defer_exposure,
        }
    }

    /// The exposure that a new pick counts, if any.
    pub fn count(&self, pick: &Pick) -> Option<Event> {
        let (ticket, variant) = (pick.ticket.as_ref()?, &self.experiment().variants[pick.position]);
        let count = ticket.count(variant.number, ticket.exposure(None)?, Tally::EXPOSURE);
        Some(Event::Counted(self.live.uid, count))
    }

    /// Finds a unit's variant, or draws one and stores it.
    pub fn assign(
        &self,
        transaction: &mut Transaction<'_>,
        unit: Unit,
        visit: &Visit,
        rng: &mut SmallRng,
    ) -> Result<Pick> {
        let (experiment, (unit, _)) = (self.experiment(), root_of(transaction, unit)?);
        let offer = experiment.offer(&visit.candidates)?;
        let place = experiment.settings.sticky_per_segment.then(|| segment_digest(&visit.segment));
        let key = Key::assignment(unit, experiment.uid, place.as_ref().map_or(&[], |place| place));
        let former: Option<Assignment> = transaction.get(&key)?;
        if let Some(former) = &former
            && let Some(pick) = self.keep(transaction, former, &offer, visit)?
        {
            return Ok(pick);
        }
        if place.is_some()
            && former.is_none()
            && transaction.assignments(unit)?.len() >= limits::SEGMENTS_PER_UNIT
        {
            return Ok(Pick::uncounted(offer.fallback(), Reason::NotEnrolled));
        }
        let pick = self.draw(&offer, visit, Some(unit), unit.shard(), rng);
        let Some(ticket) = pick.ticket.clone() else { return Ok(pick) };
        let variant = experiment.variants[pick.position].number;
        let assignment = Assignment { experiment: experiment.uid, variant, ticket };
        if let Some(former) = former {
            self.succeed(transaction, &former, &assignment)?;
        }
        transaction.put(key, &assignment)?;
        self.count(&pick).into_iter().for_each(|count| transaction.log(unit.shard(), count));
        Ok(pick)
    }

    /// Sees to it that a unit's `new` assignment loses no reward of its `former` one, and counts none again.
    fn succeed(
        &self,
        transaction: &mut Transaction<'_>,
        former: &Assignment,
        new: &Assignment,
    ) -> Result<()> {
        let mut old = self.live.claim(transaction, &former.ticket)?;
        let mut claim = Claim::new(new.experiment, &new.ticket);
        claim.inherit(old.orders().iter().filter(|&&order| order != 0));
        if claim.exposure.is_none() {
            claim.former = old.exposure.map(|_| former.decision()).or_else(|| old.former.clone());
        }
        if !claim.orders().is_empty() || claim.former.is_some() {
            transaction.put(Key::claim(&new.ticket), &claim)?;
        }
        // An A/B test has replaced a ticket that was never exposed, and now must not be.
        if self.experiment().settings.mode == Mode::AbTest {
            old.moved_to = Some(new.decision());
            transaction.put(Key::claim(&former.ticket), &old)?;
        }
        Ok(())
    }

    /// What a unit with `assignment` gets, unless it is to be drawn afresh.
    fn keep(
        &self,
        transaction: &mut Transaction<'_>,
        assignment: &Assignment,
        offer: &Offer<'_>,
        visit: &Visit,
    ) -> Result<Option<Pick>> {
        let (experiment, Assignment { variant, ticket, .. }) = (self.experiment(), assignment);
        experiment.knows(*variant)?;
        let mut claim = match ticket.admission {
            Admission::Exposed(_) => Claim::new(experiment.uid, ticket),
            Admission::Deferred { .. } => self.live.claim(transaction, ticket)?,
        };
        let holds = assignment.holds(claim.exposure, &experiment.settings, self.now);
        let position = experiment.variants.position(*variant);
        let Some(position) = position.filter(|&position| holds && offer.includes(position)) else {
            let is_spent = experiment.settings.mode == Mode::AbTest && claim.exposure.is_some();
            return Ok(is_spent.then(|| Pick::uncounted(offer.fallback(), Reason::NotEnrolled)));
        };
        let counted = claim.exposure.is_none()
            && !visit.defer_exposure
            && self
                .live
                .expose_deferred(transaction, *variant, ticket, &mut claim, self.now)?
                .is_some();
        Ok(Some(Pick { position, reason: Reason::Sticky, ticket: Some(ticket.clone()), counted }))
    }
}

impl Experiment {
    /// Fails if `variant` was added after this copy of the definition was made.
    pub(super) fn knows(&self, variant: VariantNo) -> Result<()> {
        (variant.0 < self.variants_made).then_some(()).ok_or_else(|| {
            Error::Stale(format!("experiment \"{}\" has just changed; try again", self.id))
        })
    }
}
