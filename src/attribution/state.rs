//! What has happened to one impression since it was issued.

use super::impression::{GRACE, Increment};
use super::{Conversion, Decision, Exposure, ExposureState, Impression, OrderId, Outcome};
use crate::base::{Error, Result, Timestamp, Uid, limits};
use crate::counts::{DelayBucket, Excess, Tally};
use crate::experiment::{Group, Settings};

/// It is first stored when something happens, so an impression that never converts has none.
#[derive(Clone, Debug, PartialEq)]
pub struct AttributionState {
    pub experiment: Uid,
    /// It is kept at least until then, whatever its conversion window; `None` is for ever.
    pub expires: Option<Timestamp>,
    pub exposure: Option<Exposure>,
    /// The value counted so far; `None` before the first conversion.
    pub value: Option<f64>,
    /// The value that the cap has cut off so far.
    pub excess: f64,
    /// The orders that it has counted, or that were counted for the same visitor elsewhere.
    pub orders: Vec<OrderId>,
    /// The decision that has taken this one's place, and gets all its rewards from now on.
    pub superseded_by: Option<Decision>,
    /// What the unit was shown before. Until this impression is exposed, the unit's rewards go there.
    pub previous: Option<Decision>,
    /// Under a holdout, the decision by which the unit already counted among the others when this one was drawn.
    pub among_others: Option<Decision>,
}

impl AttributionState {
    pub fn new(experiment: Uid, impression: &Impression) -> Self {
        let (expires, exposure) = (impression.expires(), impression.immediate_exposure());
        let (value, excess, orders, superseded_by, previous, among_others) = Default::default();
        Self {
            experiment,
            expires,
            exposure,
            value,
            excess,
            orders,
            superseded_by,
            previous,
            among_others,
        }
    }

    /// The impression by which this one's visitor converts among the others that a holdout is compared
    /// with, if they count there. Like that of a visitor who is held out, it outlasts any change of variant.
    pub(super) fn for_holdout(&self, impression: &Impression) -> Option<Impression> {
        match impression.group {
            Group::Enrolled => self.exposure.map(|exposure| Impression {
                nonce: impression.shard().nonce(!impression.nonce),
                group: Group::Shipped,
                exposure_state: ExposureState::Exposed(exposure),
                ..impression.clone()
            }),
            Group::Shipped => self.exposure.map(|_| impression.clone()),
            Group::NoHoldout => self.among_others.as_ref()?.impression.clone(),
            Group::HeldOut => None,
        }
    }

    /// Records a deferred exposure. The assignment's lifetime starts again, and so does this record's.
    pub(super) fn expose(&mut self, impression: &Impression, exposure: Exposure) {
        let lifetime = impression.expires().map(|expires| expires - impression.issued());
        self.expires = lifetime.map(|lifetime| exposure.time + lifetime);
        self.exposure = Some(exposure);
    }

    /// Takes over orders that were counted elsewhere, so that a retry of one is still a duplicate.
    pub(super) fn inherit(&mut self, orders: impl IntoIterator<Item = OrderId>) {
        for order in orders {
            if !self.orders.contains(&order) {
                self.orders.push(order);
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
    ) -> Result<(Outcome, Option<Increment>)> {
        let max_value = settings.goal.max_value;
        let time = conversion.time.map_or(now, |time| time.min(now));
        // A change of settings can shorten a visitor's window, but not lengthen it: this record
        // is kept only for the window that applied at the exposure.
        let closes = exposure.closes.min(exposure.time + settings.conversion_window);
        // Without a value goal, a visitor converts once however many orders follow.
        let is_complete = max_value.is_none() && self.value.is_some();
        if is_complete || self.orders.contains(&conversion.order) {
            return Ok((Outcome::Duplicate, None));
        } else if time > closes || now > closes + GRACE {
            return Ok((Outcome::Late, None));
        } else if conversion.precedes(exposure.time) {
            return Ok((Outcome::NotExposed, None));
        } else if self.orders.len() >= limits::ORDERS_PER_EXPOSURE {
            let limit = limits::ORDERS_PER_EXPOSURE;
            return Err(Error::Exhausted(format!(
                "this visitor has reached the limit of {limit} orders"
            )));
        }
        self.orders.push(conversion.order);
        let before = self.value.unwrap_or(0.0);
        let wanted = before + max_value.and(conversion.value).unwrap_or(0.0);
        let after = wanted.min(max_value.unwrap_or(0.0));
        let tally = Tally {
            exposures: 0,
            conversions: u64::from(self.value.replace(after).is_none()),
            value: after - before,
            value_square: after * after - before * before,
        };
        let delay = (tally.conversions > 0)
            .then(|| DelayBucket::of(time - exposure.time, settings.conversion_window));
        let increment = Increment { tally, delay, excess: self.cut_off(wanted - after, after) };
        Ok((if after < wanted { Outcome::Capped } else { Outcome::Recorded }, Some(increment)))
    }

    /// Notes that `amount` more has passed the cap, up to which `counted` was counted.
    fn cut_off(&mut self, amount: f64, counted: f64) -> Excess {
        let before = self.excess;
        // The bound keeps sums of squares finite.
        self.excess = (before + amount).min(1e30);
        let value = self.excess - before;
        Excess {
            visitors: u64::from(before == 0.0 && value > 0.0),
            value,
            value_square: value * (2.0 * counted + before + self.excess),
        }
    }
}
