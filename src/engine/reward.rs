//! Crediting conversions to exposures, once each.

use std::sync::Arc;

use super::catalog::Catalog;
use super::signer::order_digest;
use super::units::root_of;
use super::{Caller, Engine, Live};
use crate::experiment::{
    Assignment, BrowserAccess, CLOCK_SKEW, Conversion, Decision, Error, Experiment, Id, Outcome,
    Result, Tally, Timestamp, VariantNo, check_length, limits, require,
};
use crate::store::{Durability, Event, Key, Shard, Transaction, Unit};

#[derive(Clone, Debug)]
pub enum Addressee {
    Decision(String),
    Unit(String),
}

/// Text that is empty was not given.
#[derive(Clone, Debug)]
pub struct RewardRequest {
    pub addressee: Addressee,
    pub experiment_id: String,
    pub event: String,
    pub value: Option<f64>,
    pub reward_id: String,
    pub event_time: Option<Timestamp>,
}

impl RewardRequest {
    /// A plain conversion.
    pub fn to(addressee: Addressee) -> Self {
        let (experiment_id, event, value, reward_id, event_time) = Default::default();
        Self { addressee, experiment_id, event, value, reward_id, event_time }
    }
}

#[derive(Debug)]
pub struct Credit {
    live: Arc<Live>,
    variant: Option<VariantNo>,
    pub outcome: Outcome,
    added: Tally,
}

impl Credit {
    fn nothing(live: &Arc<Live>, variant: Option<VariantNo>, outcome: Outcome) -> Self {
        Self { live: live.clone(), variant, outcome, added: Tally::default() }
    }

    /// The ids of the experiment and of the variant.
    pub fn ids(&self) -> (Id, Option<Id>) {
        let experiment = self.live.experiment();
        let position = self.variant.and_then(|variant| experiment.variants.position(variant));
        (experiment.id.clone(), position.map(|position| experiment.variants[position].id.clone()))
    }
}

enum Target {
    Decision(Arc<Live>, Decision),
    Unit(Arc<Live>, Unit),
    /// Every experiment of the unit whose goal names the event.
    Everywhere(Arc<Catalog>, Unit),
}

/// A reward that has passed its checks.
struct Reward {
    target: Target,
    conversion: Conversion,
    caller: Caller,
    now: Timestamp,
}

impl Engine {
    /// Answers each request by itself, in order.
    pub async fn reward(
        &self,
        caller: Caller,
        requests: Vec<RewardRequest>,
    ) -> Vec<Result<Vec<Credit>>> {
        self.with_catching_up(requests, |requests| self.reward_once(caller, requests)).await
    }

    async fn reward_once(
        &self,
        caller: Caller,
        requests: Vec<RewardRequest>,
    ) -> Vec<Result<Vec<Credit>>> {
        // An experiment that another node has just created must not be passed over.
        let is_unaddressed = |request: &RewardRequest| {
            request.experiment_id.is_empty() && matches!(request.addressee, Addressee::Unit(_))
        };
        if self.store.is_shared()
            && requests.iter().any(is_unaddressed)
            && let Err(error) = self.sync().await
        {
            return requests.iter().map(|_| Err(error.clone())).collect();
        }
        let start = |request| {
            let reward = self.check(caller, request)?;
            Ok(self.transact(Durability::Synced, move |transaction| reward.credit(transaction)))
        };
        let started: Vec<Result<_>> = requests.into_iter().map(start).collect();
        let mut results = Vec::with_capacity(started.len());
        for credits in started {
            let credits: Result<Vec<Credit>> = async { credits?.await }.await;
            for Credit { live, variant, added, .. } in credits.iter().flatten() {
                variant.inspect(|&variant| live.note_served(variant, *added));
            }
            results.push(credits);
        }
        results
    }

    fn check(&self, caller: Caller, request: RewardRequest) -> Result<Reward> {
        let RewardRequest { addressee, experiment_id, event, value, reward_id, event_time } =
            request;
        check_length("event", &event, limits::TEXT_BYTES)?;
        check_length("reward_id", &reward_id, limits::TEXT_BYTES)?;
        if let Some(value) = value {
            require(value >= 0.0 && value.is_finite(), "value", || {
                format!("must be a number that is not negative, not {value}")
            })?;
            require(!reward_id.is_empty(), "reward_id", || {
                "is required with a value: send the order's id, so that a retry counts once".into()
            })?;
        }
        if caller == Caller::Browser && event_time.is_some() {
            return Err(Error::Denied(
                "the browser key may not set event_time; use the server key".into(),
            ));
        }
        let catalog = self.catalog.load_full();
        let target = match addressee {
            Addressee::Decision(id) => {
                let decision = catalog.signer.verify(&id)?;
                let live = self.find_uid(decision.experiment)?;
                let id = &live.experiment().id;
                require(
                    experiment_id.is_empty() || experiment_id == id.as_str(),
                    "experiment_id",
                    || format!("the decision_id belongs to experiment \"{id}\""),
                )?;
                Target::Decision(live, decision)
            }
            Addressee::Unit(id) if experiment_id.is_empty() => {
                require(!event.is_empty(), "event", || {
                    "is required where neither decision_id nor experiment_id says what to credit"
                        .into()
                })?;
                let unit = catalog.signer.unit("unit_id", &id)?;
                Target::Everywhere(catalog, unit)
            }
            Addressee::Unit(id) => {
                Target::Unit(self.find(&experiment_id)?, catalog.signer.unit("unit_id", &id)?)
            }
        };
        let order = if reward_id.is_empty() { 0 } else { order_digest(&reward_id) };
        let conversion = Conversion { event, value, order, time: event_time };
        if let Target::Decision(live, _) | Target::Unit(live, _) = &target {
            let experiment = live.experiment();
            caller.admit(&experiment, BrowserAccess::ChooseAndReward)?;
            require(
                !conversion.is_for(&experiment) || conversion.suits(&experiment),
                "value",
                || {
                    format!(
                        "is required, since the goal of experiment \"{}\" is value",
                        experiment.id
                    )
                },
            )?;
        }
        Ok(Reward { target, conversion, caller, now: self.now() })
    }
}

impl Conversion {
    fn is_for(&self, experiment: &Experiment) -> bool {
        let goal = &experiment.settings.goal.event;
        goal.is_empty() || self.event.is_empty() || *goal == self.event
    }

    fn suits(&self, experiment: &Experiment) -> bool {
        self.value.is_some() || experiment.settings.goal.max_value.is_none()
    }
}

impl Reward {
    fn credit(&self, transaction: &mut Transaction<'_>) -> Result<Vec<Credit>> {
        match &self.target {
            Target::Decision(live, decision) => {
                Ok(vec![self.credit_decision(transaction, live, decision.clone(), true)?])
            }
            Target::Unit(live, unit) => {
                let (unit, _) = root_of(transaction, *unit)?;
                let assignments: Vec<Assignment> = if live.experiment().settings.sticky_per_segment
                {
                    let all = transaction.assignments(unit)?.into_iter().map(|found| found.1);
                    all.filter(|assignment| assignment.experiment == live.uid).collect()
                } else {
                    transaction.get(&Key::assignment(unit, live.uid, &[]))?.into_iter().collect()
                };
                if assignments.is_empty() {
                    return Ok(vec![Credit::nothing(live, None, Outcome::NotExposed)]);
                }
                self.credit_all(transaction, live, &assignments)
            }
            Target::Everywhere(catalog, unit) => {
                let (unit, _) = root_of(transaction, *unit)?;
                let assignments: Vec<Assignment> =
                    transaction.assignments(unit)?.into_iter().map(|found| found.1).collect();
                let mut credits = Vec::new();
                for assignments in assignments.chunk_by(|a, b| a.experiment == b.experiment) {
                    let Some(live) = catalog.by_uid(assignments[0].experiment) else { continue };
                    let experiment = live.experiment();
                    if experiment.settings.goal.event == self.conversion.event
                        && self.caller.admit(&experiment, BrowserAccess::ChooseAndReward).is_ok()
                    {
                        credits.extend(self.credit_all(transaction, &live, assignments)?);
                    }
                }
                credits.sort_by_cached_key(Credit::ids);
                Ok(credits)
            }
        }
    }

    /// Credits each of a unit's assignments in one experiment; it has several if one for each segment.
    fn credit_all(
        &self,
        transaction: &mut Transaction<'_>,
        live: &Arc<Live>,
        assignments: &[Assignment],
    ) -> Result<Vec<Credit>> {
        let order = self.conversion.order;
        // A page that was first seen after those that have the order has no part in its retry.
        let mut first_try = None;
        for Assignment { ticket, .. } in
            assignments.iter().filter(|_| order != 0 && assignments.len() > 1)
        {
            let has_it = live.claim(transaction, ticket)?.orders().contains(&order);
            first_try = first_try.max(has_it.then(|| ticket.issued()));
        }
        let credit = |assignment: &Assignment| match first_try {
            Some(time) if time < assignment.ticket.issued() => {
                Ok(Credit::nothing(live, Some(assignment.variant), Outcome::Duplicate))
            }
            _ => self.credit_decision(transaction, live, assignment.decision(), false),
        };
        assignments.iter().map(credit).collect()
    }

    /// `was_shown` says that the caller has this very decision's id, and so has shown its variant.
    fn credit_decision(
        &self,
        transaction: &mut Transaction<'_>,
        live: &Arc<Live>,
        decision: Decision,
        was_shown: bool,
    ) -> Result<Credit> {
        let (experiment, Decision { variant, ticket, .. }) = (live.experiment(), decision);
        experiment.knows(variant)?;
        let nothing = |outcome| Ok(Credit::nothing(live, Some(variant), outcome));
        if !(self.conversion.is_for(&experiment) && self.conversion.suits(&experiment)) {
            return nothing(Outcome::OtherEvent);
        }
        let Some(ticket) = ticket else { return nothing(Outcome::NotExposed) };
        let mut claim = live.claim(transaction, &ticket)?;
        if let Some(earlier) = claim.moved_to.take() {
            return self.credit_decision(transaction, live, earlier, false);
        } else if let (None, false, Some(former)) =
            (claim.exposure, was_shown, claim.former.clone())
        {
            claim.inherit([self.conversion.order].iter().filter(|&&order| order != 0));
            let credit = self.credit_decision(transaction, live, former, false)?;
            if matches!(credit.outcome, Outcome::Recorded | Outcome::Capped) {
                transaction.put(Key::claim(&ticket), &claim)?;
            }
            return Ok(credit);
        }
        let (mut added, mut conversion) = (Tally::default(), self.conversion.clone());
        let exposure = match claim.exposure {
            Some(exposure) => exposure,
            None if !was_shown
                || conversion.time.is_some_and(|time| time + CLOCK_SKEW < ticket.issued()) =>
            {
                return nothing(Outcome::NotExposed);
            }
            None => {
                match live.expose_deferred(transaction, variant, &ticket, &mut claim, self.now)? {
                    Some(exposure) => {
                        (added, conversion.time) = (Tally::EXPOSURE, None);
                        exposure
                    }
                    None => return nothing(Outcome::Late),
                }
            }
        };
        let (outcome, tally) =
            claim.credit(exposure, &conversion, &experiment.settings, self.now)?;
        if let Some(tally) = tally {
            added += tally;
            transaction.put(Key::claim(&ticket), &claim)?;
            let count = ticket.count(variant, exposure, tally);
            transaction.log(Shard::of_nonce(ticket.nonce), Event::Counted(live.uid, count));
        }
        Ok(Credit { live: live.clone(), variant: Some(variant), outcome, added })
    }
}
