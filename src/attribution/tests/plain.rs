//! The rules of counting once, as plainly as they can be put: one list in memory, with no store,
//! no ids and no concurrency. Times are in seconds.

use std::collections::{BTreeMap, BTreeSet};

use crate::attribution::Outcome;
use crate::counts::Tally;

pub const HOUR: i64 = 3_600;
pub const WINDOW: i64 = 2 * HOUR;
pub const TTL: i64 = 6 * HOUR;
pub const MAX_VALUE: f64 = 100.0;
pub const UNITS: usize = 4;
const GRACE: i64 = 72 * HOUR;
const REFUNDABLE: i64 = 90 * 24 * HOUR;
const LINKS_LAST: i64 = 90 * 24 * HOUR;

/// There is one experiment of each kind. All but `Clicks` have a value goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Clicks,
    PerPage,
    Revenue,
    AbTest,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub kind: Kind,
    pub unit: Option<usize>,
    pub page: usize,
    pub defer: bool,
    /// The only candidate.
    pub only: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub id: Option<u8>,
    pub value: Option<f64>,
    /// How long ago it took place, if the caller says.
    pub age: Option<i64>,
}

/// What a request is to be answered with. Numbers are indexes of choices.
#[derive(Debug)]
pub enum Expected {
    Same(usize),
    New,
    NotEnrolled,
}

#[derive(Clone)]
pub struct Choice {
    request: Request,
    pub variant: usize,
    made: i64,
    exposed: Option<i64>,
    /// How long it waits for a deferred exposure.
    patience: Option<i64>,
    orders: BTreeSet<Option<u8>>,
    value: Option<f64>,
    replaced_by: Option<usize>,
    follows: Option<usize>,
    /// Until then a refund may come by it, so it is not forgotten.
    refundable: Option<i64>,
    /// The orders that it has counted itself.
    own_orders: BTreeSet<u8>,
}

/// A person, an experiment, and a page if that matters.
type Seat = (usize, Kind, usize);

pub struct Plain {
    pub now: i64,
    pub choices: Vec<Choice>,
    /// By experiment, page and variant.
    pub counts: BTreeMap<(Kind, usize, usize), Tally>,
    /// The person behind each unit, known by the least of their units.
    people: [usize; UNITS],
    last_linked: BTreeMap<usize, i64>,
    seats: BTreeMap<Seat, usize>,
}

impl Plain {
    pub fn new() -> Self {
        let (now, choices, counts, last_linked, seats) = Default::default();
        Self { now, choices, counts, people: std::array::from_fn(|unit| unit), last_linked, seats }
    }

    fn seat(&self, request: Request) -> Option<Seat> {
        let page = if request.kind == Kind::PerPage { request.page } else { 0 };
        Some((self.people[request.unit?], request.kind, page))
    }

    fn count(&mut self, index: usize, tally: Tally) {
        let Choice { request, variant, .. } = self.choices[index];
        *self.counts.entry((request.kind, request.page, variant)).or_default() += tally;
    }

    fn is_sticky(&self, choice: &Choice) -> bool {
        choice.request.kind == Kind::AbTest
            || choice.exposed.map_or(self.now <= choice.made + TTL, |time| self.now < time + TTL)
    }

    pub fn expect(&mut self, request: Request) -> Expected {
        let Some(&index) = self.seat(request).and_then(|seat| self.seats.get(&seat)) else {
            return Expected::New;
        };
        let choice = &self.choices[index];
        if self.is_sticky(choice) && request.only.is_none_or(|only| only == choice.variant) {
            if !request.defer {
                self.expose(index);
            }
            Expected::Same(index)
        } else if request.kind == Kind::AbTest && choice.exposed.is_some() {
            Expected::NotEnrolled
        } else {
            Expected::New
        }
    }

    /// Notes the variant that was drawn for a request.
    pub fn drawn(&mut self, request: Request, variant: usize) {
        let patience = match (request.defer, request.unit, request.kind) {
            (false, ..) => Some(0),
            (true, None, _) => Some(WINDOW),
            (true, Some(_), Kind::AbTest) => None,
            (true, Some(_), _) => Some(TTL),
        };
        let (exposed, orders, value, replaced_by, follows, refundable, own_orders) =
            Default::default();
        let mut new = Choice {
            request,
            variant,
            made: self.now,
            exposed,
            patience,
            orders,
            value,
            replaced_by,
            follows,
            refundable,
            own_orders,
        };
        let index = self.choices.len();
        if let Some(old_index) = self.seat(request).and_then(|seat| self.seats.insert(seat, index))
        {
            let old = &mut self.choices[old_index];
            new.orders = old.orders.iter().copied().filter(Option::is_some).collect();
            new.follows = old.exposed.map(|_| old_index).or(old.follows).filter(|_| request.defer);
            new.refundable = old.refundable.filter(|&until| self.now <= until);
            old.replaced_by = (request.kind == Kind::AbTest).then_some(index);
        }
        self.choices.push(new);
        if !request.defer {
            self.expose(index);
        }
    }

    pub fn expose(&mut self, index: usize) -> Outcome {
        let choice = &mut self.choices[index];
        if choice.exposed.is_some() || choice.replaced_by.is_some() {
            return Outcome::Duplicate;
        } else if choice.patience.is_some_and(|patience| choice.made + patience < self.now) {
            return Outcome::Late;
        }
        choice.exposed = Some(self.now);
        self.count(index, Tally::EXPOSURE);
        Outcome::Recorded
    }

    /// `by_id` says that the caller has this very choice's decision id.
    pub fn reward(&mut self, index: usize, order: Order, by_id: bool) -> Outcome {
        self.credit(index, order, by_id).0
    }

    /// Also returns until when the choice that holds the order is kept, if one does.
    fn credit(&mut self, index: usize, order: Order, by_id: bool) -> (Outcome, Option<i64>) {
        let Choice { request, exposed, replaced_by, follows, .. } = self.choices[index];
        if request.kind != Kind::Clicks && order.value.is_none() {
            return (Outcome::OtherEvent, None);
        } else if let Some(other) = replaced_by.or(follows.filter(|_| exposed.is_none() && !by_id))
        {
            let (outcome, until) = self.credit(other, order, false);
            let choice = &mut self.choices[index];
            choice.refundable = choice.refundable.max(until);
            if until.is_some() && replaced_by.is_none() && outcome.has_order() {
                choice.orders.insert(order.id);
            }
            return (outcome, until);
        }
        let outcome = self.credit_own(index, order, by_id);
        let choice = &self.choices[index];
        (
            outcome,
            choice
                .refundable
                .filter(|_| order.id.is_some_and(|id| choice.own_orders.contains(&id))),
        )
    }

    fn credit_own(&mut self, index: usize, mut order: Order, by_id: bool) -> Outcome {
        let Choice { request, made, exposed, .. } = self.choices[index];
        let (now, has_values) = (self.now, request.kind != Kind::Clicks);
        let is_before = |order: Order, time: i64| order.age.is_some_and(|age| now - age + 5 < time);
        if exposed.is_none() {
            if !by_id || is_before(order, made) {
                return Outcome::NotExposed;
            } else if self.expose(index) == Outcome::Late {
                return Outcome::Late;
            }
            order.age = None;
        }

        let choice = &mut self.choices[index];
        let exposed = choice.exposed.unwrap();
        let is_repeat = !has_values && choice.value.is_some();
        let unless_repeat = |outcome| if is_repeat { Outcome::Duplicate } else { outcome };
        if choice.orders.contains(&order.id) {
            return Outcome::Duplicate;
        } else if now - order.age.unwrap_or(0) > exposed + WINDOW || now > exposed + WINDOW + GRACE
        {
            return unless_repeat(Outcome::Late);
        } else if is_before(order, exposed) {
            return unless_repeat(Outcome::NotExposed);
        }
        choice.own_orders.extend(order.id);
        choice.refundable =
            choice.refundable.max(order.id.map(|_| now - order.age.unwrap_or(0) + REFUNDABLE));
        let before = choice.value;
        let wanted = before.unwrap_or(0.0) + order.value.filter(|_| has_values).unwrap_or(0.0);
        let (old, new) = (before.unwrap_or(0.0), wanted.min(MAX_VALUE));
        choice.value = Some(new);
        choice.orders.insert(order.id);
        let conversions = before.is_none().into();
        self.count(
            index,
            Tally {
                exposures: 0,
                conversions,
                value: new - old,
                value_square: new * new - old * old,
            },
        );
        unless_repeat(if new < wanted { Outcome::Capped } else { Outcome::Recorded })
    }

    /// One outcome for each choice that the unit holds in the experiment.
    pub fn reward_unit(&mut self, unit: usize, kind: Kind, order: Order) -> Vec<Outcome> {
        let seats =
            self.seats.range((self.people[unit], kind, 0)..(self.people[unit], kind, usize::MAX));
        let held: Vec<usize> = seats.map(|(_, &index)| index).collect();
        let choices = held.iter().map(|&index| &self.choices[index]);
        // A retry is not for the pages that were first seen after the order.
        let with_order =
            choices.filter(|choice| order.id.is_some() && choice.orders.contains(&order.id));
        let ordered_by = with_order.map(|choice| choice.made).max().unwrap_or(i64::MAX);
        let reward = |index: usize| match self.choices[index].made > ordered_by {
            true => Outcome::Duplicate,
            false => self.reward(index, order, false),
        };
        held.into_iter().map(reward).collect()
    }

    pub fn link(&mut self, units: [usize; 2]) {
        let [a, b] = units.map(|unit| self.people[unit]);
        let (person, other) = (a.min(b), a.max(b));
        if person == other {
            return;
        }
        self.people = self.people.map(|own| if own == other { person } else { own });
        self.last_linked.remove(&other);
        self.last_linked.insert(person, self.now);
        for ((_, kind, page), moving) in
            self.seats.extract_if(.., |seat, _| seat.0 == other).collect::<Vec<_>>()
        {
            let Some(rival) = self.seats.insert((person, kind, page), moving) else { continue };
            // The first to be exposed wins, or else the newest.
            let mut both = [rival, moving];
            both.sort_by_key(|&index| {
                (self.choices[index].exposed.unwrap_or(i64::MAX), -self.choices[index].made)
            });
            let [winner, loser] = self.choices.get_disjoint_mut(both).unwrap();
            winner.orders.extend(&loser.orders);
            winner.refundable =
                winner.refundable.max(loser.refundable.filter(|&until| self.now <= until));
            winner.follows = winner.follows.or(loser.follows.take());
            loser.replaced_by = Some(both[0]);
            self.seats.insert((person, kind, page), both[0]);
        }
    }

    /// Returns how many choices the person held.
    pub fn forget(&mut self, unit: usize) -> usize {
        let person = self.people[unit];
        self.people =
            std::array::from_fn(
                |unit| if self.people[unit] == person { unit } else { self.people[unit] },
            );
        self.last_linked.remove(&person);
        self.seats.extract_if(.., |seat, _| seat.0 == person).count()
    }

    /// Forgets what can no longer count.
    pub fn expire(&mut self) {
        let now = self.now;
        let is_settled = |choice: &Choice| {
            choice.exposed.is_none_or(|time| time + WINDOW + GRACE < now)
                && choice.refundable.is_none_or(|until| until < now)
        };
        let is_over = |&index: &usize| {
            !self.is_sticky(&self.choices[index]) && is_settled(&self.choices[index])
        };
        self.seats = self.seats.clone().into_iter().filter(|(_, index)| !is_over(index)).collect();
        for choice in &mut self.choices {
            let since = choice.exposed.unwrap_or(choice.made);
            if is_settled(choice) && choice.patience.is_some_and(|patience| since + patience < now)
            {
                choice.exposed = choice.exposed.filter(|_| !choice.request.defer);
                (choice.orders, choice.value, choice.replaced_by, choice.follows) =
                    Default::default();
                (choice.refundable, choice.own_orders) = Default::default();
            }
        }
        for (person, linked) in self.last_linked.clone() {
            if linked + LINKS_LAST < now && self.seats.keys().all(|seat| seat.0 != person) {
                self.forget(person);
            }
        }
    }
}
