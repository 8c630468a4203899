//! Choosing variants, and counting their exposures.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use rand::RngExt;
use rand::rngs::SmallRng;

use super::signer::{lot, segment_digest};
use super::units::root_of;
use super::{Caller, Engine, Live};
use crate::experiment::{
    Admission, Assignment, Beliefs, BrowserAccess, Claim, Decision, Error, Experiment, Exposure,
    Mode, Offer, Outcome, Reason, Result, Route, Tally, Ticket, Timestamp, Variant, VariantNo,
    Visit,
};
use crate::store::{Durability, Event, Key, Shard, Transaction, Unit};

#[derive(Clone, Debug, Default)]
pub struct ChoiceRequest {
    pub experiment_id: String,
    /// Empty if every call is to count.
    pub unit_id: String,
    pub visit: Visit,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub experiment: Arc<Experiment>,
    position: usize,
    pub decision_id: String,
    pub reason: Reason,
}

impl Choice {
    pub fn variant(&self) -> &Variant {
        &self.experiment.variants[self.position]
    }
}

/// A choice before it is signed.
struct Pick {
    position: usize,
    reason: Reason,
    ticket: Option<Ticket>,
    /// Whether making it counted an exposure.
    counted: bool,
}

impl Pick {
    fn uncounted(position: usize, reason: Reason) -> Self {
        Self { position, reason, ticket: None, counted: false }
    }
}

/// One visit to one experiment.
struct Occasion {
    live: Arc<Live>,
    beliefs: Arc<Beliefs>,
    now: Timestamp,
}

enum Plan<F> {
    Decided(Pick),
    /// The store decides.
    Sticky(F),
}

impl Engine {
    /// Answers each request by itself, in order.
    pub async fn choose(
        &self,
        caller: Caller,
        requests: Vec<ChoiceRequest>,
    ) -> Vec<Result<Choice>> {
        self.with_catching_up(requests, |requests| self.choose_once(caller, requests)).await
    }

    async fn choose_once(
        &self,
        caller: Caller,
        requests: Vec<ChoiceRequest>,
    ) -> Vec<Result<Choice>> {
        let (now, mut rng) = (self.now(), self.rng());
        // The choices without a unit need nothing stored but their counts, which go in one job.
        let (shard, mut counts) = (Shard::of_nonce(rng.random()), Vec::new());
        let plan = |ChoiceRequest { experiment_id, unit_id, visit }| {
            let occasion = Occasion::of(self.find(&experiment_id)?, now);
            let experiment = occasion.experiment();
            caller.admit(experiment, BrowserAccess::Choose)?;
            let unit =
                (!unit_id.is_empty()).then(|| self.catalog.load().signer.unit("unit_id", &unit_id));
            let (fallback, plan) = match (experiment.route(&visit, now)?, unit.transpose()?) {
                (Route::Fixed(position, reason), _) => {
                    (position, Plan::Decided(Pick::uncounted(position, reason)))
                }
                (Route::Open(offer), None) => {
                    let pick = occasion.draw(&offer, &visit, None, shard, &mut rng);
                    counts.extend(occasion.count(&pick));
                    (offer.fallback(), Plan::Decided(pick))
                }
                (Route::Open(offer), Some(unit)) => {
                    let (live, mut rng) = (occasion.live.clone(), self.rng());
                    let assign = move |transaction: &mut Transaction<'_>| {
                        // By now the unit may have got a variant that was added a moment ago.
                        let occasion = Occasion::of(live.clone(), now);
                        let pick = occasion.assign(transaction, unit, &visit, &mut rng)?;
                        Ok((occasion, pick))
                    };
                    (offer.fallback(), Plan::Sticky(self.transact(Durability::Written, assign)))
                }
            };
            Ok((occasion, fallback, plan))
        };
        let plans: Vec<Result<_>> = requests.into_iter().map(plan).collect();
        let logged = (!counts.is_empty()).then(|| {
            self.transact(Durability::Written, move |transaction| {
                counts.iter().for_each(|count| transaction.log(shard, count.clone()));
                Ok(())
            })
        });
        let logged = OptionFuture::from(logged).await.unwrap_or(Ok(()));

        let mut choices = Vec::with_capacity(plans.len());
        for plan in plans {
            choices.push(match plan {
                Err(refusal) => Err(refusal),
                Ok((occasion, fallback, plan)) => {
                    let picked = match plan {
                        Plan::Decided(pick) if pick.counted => {
                            logged.clone().map(|()| (None, pick))
                        }
                        Plan::Decided(pick) => Ok((None, pick)),
                        Plan::Sticky(assigned) => {
                            assigned.await.map(|(later, pick)| (Some(later), pick))
                        }
                    };
                    match picked {
                        Ok((later, pick)) => self.sign(&later.unwrap_or(occasion), pick),
                        Err(Error::Unavailable(_)) => {
                            self.sign(&occasion, Pick::uncounted(fallback, Reason::Degraded))
                        }
                        Err(refusal) => Err(refusal),
                    }
                }
            });
        }
        choices
    }

    fn sign(&self, occasion: &Occasion, pick: Pick) -> Result<Choice> {
        let Pick { position, reason, ticket, counted } = pick;
        let experiment = occasion.beliefs.experiment.clone();
        let variant = experiment.variants[position].number;
        if counted {
            occasion.live.note_served(variant, Tally::EXPOSURE);
        }
        let decision = Decision { experiment: experiment.uid, variant, ticket };
        let decision_id = self.catalog.load().signer.sign(&decision)?;
        Ok(Choice { experiment, position, decision_id, reason })
    }

    /// Counts the exposure of a choice that was deferred.
    pub async fn expose(&self, caller: Caller, decision_id: &str) -> Result<Outcome> {
        let attempt = async |_| vec![self.expose_once(caller, decision_id).await];
        self.with_catching_up(vec![()], attempt).await.swap_remove(0)
    }

    async fn expose_once(&self, caller: Caller, decision_id: &str) -> Result<Outcome> {
        let Decision { experiment, variant, ticket } =
            self.catalog.load().signer.verify(decision_id)?;
        let (live, now) = (self.find_uid(experiment)?, self.now());
        caller.admit(&live.experiment(), BrowserAccess::Choose)?;
        let Some(ticket) = ticket else { return Ok(Outcome::NotExposed) };
        let exposed = live.clone();
        let expose = self.transact(Durability::Written, move |transaction| {
            let mut claim = exposed.claim(transaction, &ticket)?;
            if claim.exposure.is_some() || claim.moved_to.is_some() {
                return Ok(Outcome::Duplicate);
            }
            let exposure =
                exposed.expose_deferred(transaction, variant, &ticket, &mut claim, now)?;
            Ok(if exposure.is_some() { Outcome::Recorded } else { Outcome::Late })
        });
        let outcome = expose.await?;
        if outcome == Outcome::Recorded {
            live.note_served(variant, Tally::EXPOSURE);
        }
        Ok(outcome)
    }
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
    fn of(live: Arc<Live>, now: Timestamp) -> Self {
        let beliefs = Arc::clone(&live.beliefs());
        Self { live, beliefs, now }
    }

    fn experiment(&self) -> &Experiment {
        &self.beliefs.experiment
    }

    /// Draws for a visitor who has no variant yet. The ticket's claim will live in `shard`.
    fn draw(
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
    fn count(&self, pick: &Pick) -> Option<Event> {
        let (ticket, variant) = (pick.ticket.as_ref()?, &self.experiment().variants[pick.position]);
        let count = ticket.count(variant.number, ticket.exposure(None)?, Tally::EXPOSURE);
        Some(Event::Counted(self.live.uid, count))
    }

    /// Finds a unit's variant, or draws one and stores it.
    fn assign(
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
        let pick = self.draw(&offer, visit, Some(unit), unit.shard(), rng);
        let Some(ticket) = pick.ticket.clone() else { return Ok(pick) };
        if let Some(former) = former {
            // An order that was credited to the former variant must not count again when it is retried.
            let (former, mut claim) = (
                self.live.claim(transaction, &former.ticket)?,
                Claim::new(experiment.uid, &ticket),
            );
            claim.inherit(former.orders().iter().filter(|&&order| order != 0));
            if !claim.orders().is_empty() {
                transaction.put(Key::claim(&ticket), &claim)?;
            }
        }
        let variant = experiment.variants[pick.position].number;
        transaction.put(key, &Assignment { experiment: experiment.uid, variant, ticket })?;
        self.count(&pick).into_iter().for_each(|count| transaction.log(unit.shard(), count));
        Ok(pick)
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
