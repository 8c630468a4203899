//! One visitor's way through an experiment: a decision, its exposure, and the rewards credited to it.

use serde::{Deserialize, Serialize};

use super::{
    Count, Error, Experiment, Mode, Result, Segment, Settings, Span, Tally, Timestamp, Uid,
    VariantNo, limits,
};

/// How long after its window has closed a reward with an `event_time` inside it still counts.
const GRACE: Span = Span::hours(72);

/// How far a caller's clock may be behind ours before its event seems to precede the exposure.
pub const CLOCK_SKEW: Span = Span::seconds(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Sampled,
    Sticky,
    Forced,
    NotEnrolled,
    Bot,
    NotRunning,
    Concluded,
    Degraded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Recorded,
    Capped,
    Duplicate,
    Late,
    NotExposed,
    OtherEvent,
}

/// A choice that was made. A decision id is this, signed; an assignment is this, stored for a unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub experiment: Uid,
    pub variant: VariantNo,
    /// `None` if the choice is never counted.
    pub ticket: Option<Ticket>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// Names the [`Claim`] that rewards are credited to.
    pub nonce: u64,
    pub segment: Segment,
    pub admission: Admission,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Admission {
    Exposed(Exposure),
    /// Its exposure, if one comes in time, is kept in the claim.
    Deferred {
        issued: Timestamp,
        expires: Option<Timestamp>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exposure {
    pub time: Timestamp,
    /// The start of the period that it, and its conversion, are counted in.
    pub period: Timestamp,
    /// The end of the conversion window as it was set at the time.
    pub closes: Timestamp,
}

impl Exposure {
    /// A window can be shortened for visitors who are in it, but not lengthened: the record that
    /// stops their rewards from counting twice is kept only until it closes.
    fn closes_under(self, settings: &Settings) -> Timestamp {
        self.closes.min(self.time + settings.conversion_window)
    }

    /// When no reward can be credited any more.
    pub fn settled(self) -> Timestamp {
        self.closes + GRACE
    }
}

impl Ticket {
    pub fn issued(&self) -> Timestamp {
        match self.admission {
            Admission::Exposed(exposure) => exposure.time,
            Admission::Deferred { issued, .. } => issued,
        }
    }

    pub fn exposure(&self, claim: Option<&Claim>) -> Option<Exposure> {
        match self.admission {
            Admission::Exposed(exposure) => Some(exposure),
            Admission::Deferred { .. } => claim.and_then(|claim| claim.exposure),
        }
    }

    /// Until when the ticket can be used to expose; `None` is for ever.
    pub fn expires(&self) -> Option<Timestamp> {
        match self.admission {
            Admission::Exposed(exposure) => Some(exposure.time),
            Admission::Deferred { expires, .. } => expires,
        }
    }

    pub fn count(&self, variant: VariantNo, exposure: Exposure, tally: Tally) -> Count {
        let segment = self.segment.clone();
        Count { period: exposure.period, time: exposure.time, variant, segment, tally }
    }
}

/// A reward, whoever it is for.
#[derive(Clone, Debug, Default)]
pub struct Conversion {
    /// Empty if it has no name.
    pub event: String,
    pub value: Option<f64>,
    /// A digest of the `reward_id`, or 0 if it has none.
    pub order: u64,
    pub time: Option<Timestamp>,
}

/// What has happened to one ticket since it was issued.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub experiment: Uid,
    /// Until when it is needed for more than its rewards; `None` is for ever.
    expires: Option<Timestamp>,
    pub exposure: Option<Exposure>,
    /// The value counted so far; `None` before the first conversion.
    value: Option<f64>,
    orders: Vec<u64>,
    /// Where rewards go instead, since this visitor turned out to have been exposed earlier.
    pub moved_to: Option<Decision>,
    /// What the unit was shown before this ticket replaced it, which gets its rewards until this is exposed.
    pub former: Option<Decision>,
}

impl Claim {
    pub fn new(experiment: Uid, ticket: &Ticket) -> Self {
        let (expires, exposure) = (ticket.expires(), ticket.exposure(None));
        let (value, orders, moved_to, former) = Default::default();
        Self { experiment, expires, exposure, value, orders, moved_to, former }
    }

    /// Records a deferred ticket's exposure. An assignment lasts from then on, and so does the claim.
    pub fn expose(&mut self, ticket: &Ticket, exposure: Exposure) {
        self.expires = ticket.expires().map(|expires| exposure.time + (expires - ticket.issued()));
        self.exposure = Some(exposure);
    }

    /// Whether forgetting this claim can no longer let anything count twice.
    pub fn is_spent(&self, experiment: &Experiment, now: Timestamp) -> bool {
        (experiment.state(now).is_finished() || self.expires.is_some_and(|expires| expires < now))
            && self.exposure.is_none_or(|exposure| exposure.settled() < now)
    }

    /// The digests of the rewards that it has counted.
    pub fn orders(&self) -> &[u64] {
        &self.orders
    }

    /// Takes over orders that were counted elsewhere, so that a retry of one is still a duplicate.
    pub fn inherit<'a>(&mut self, orders: impl IntoIterator<Item = &'a u64>) {
        for order in orders {
            if !self.orders.contains(order) {
                self.orders.push(*order);
            }
        }
    }

    /// Credits `conversion` to `exposure`, and returns what to add to the counts, if anything.
    pub fn credit(
        &mut self,
        exposure: Exposure,
        conversion: &Conversion,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<(Outcome, Option<Tally>)> {
        let max_value = settings.goal.max_value;
        let order = conversion.order;
        let time = conversion.time.map_or(now, |time| time.min(now));
        let closes = exposure.closes_under(settings);
        // Without values, a visitor converts once whatever the order.
        if self.orders.contains(&order) || (max_value.is_none() && self.value.is_some()) {
            return Ok((Outcome::Duplicate, None));
        } else if time > closes || now > closes + GRACE {
            return Ok((Outcome::Late, None));
        } else if conversion.time.is_some_and(|time| time + CLOCK_SKEW < exposure.time) {
            return Ok((Outcome::NotExposed, None));
        } else if self.orders.len() >= limits::ORDERS_PER_EXPOSURE {
            let limit = limits::ORDERS_PER_EXPOSURE;
            return Err(Error::Exhausted(format!(
                "this visitor has reached the limit of {limit} orders"
            )));
        }
        self.orders.push(order);
        let before = self.value.unwrap_or(0.0);
        let wanted = before + max_value.and(conversion.value).unwrap_or(0.0);
        let after = wanted.min(max_value.unwrap_or(0.0));
        let tally = Tally {
            exposures: 0,
            conversions: u64::from(self.value.replace(after).is_none()),
            value: after - before,
            value_square: after * after - before * before,
        };
        Ok((if after < wanted { Outcome::Capped } else { Outcome::Recorded }, Some(tally)))
    }
}

/// The decision that a unit keeps getting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub experiment: Uid,
    pub variant: VariantNo,
    pub ticket: Ticket,
}

impl Assignment {
    pub fn decision(&self) -> Decision {
        let ticket = Some(self.ticket.clone());
        Decision { experiment: self.experiment, variant: self.variant, ticket }
    }

    /// Whether the unit is still to get this variant. `exposure` is the ticket's, if it has one.
    pub fn holds(&self, exposure: Option<Exposure>, settings: &Settings, now: Timestamp) -> bool {
        match exposure {
            Some(exposure) => settings.effective_ttl().is_none_or(|ttl| now < exposure.time + ttl),
            None => self.ticket.expires().is_none_or(|expires| now <= expires),
        }
    }

    /// Whether nothing depends on it any more. An A/B test never counts a unit a second time.
    pub fn is_spent(
        &self,
        exposure: Option<Exposure>,
        experiment: &Experiment,
        now: Timestamp,
    ) -> bool {
        let settings = &experiment.settings;
        let binds = self.holds(exposure, settings, now)
            || (settings.mode == Mode::AbTest && exposure.is_some());
        (experiment.state(now).is_finished() || !binds)
            && exposure.is_none_or(|exposure| exposure.settled() < now)
    }
}
