//! What has happened to one impression since it was issued.

use smallvec::SmallVec;

use super::credit::Effect;
use super::impression::GRACE;
use super::purchase::REFUNDABLE;
use super::{
    Conversion, Decision, Exposure, ExposureState, Impression, OrderHolder, OrderId, Outcome,
    Purchase, Refund, Total,
};
use crate::base::{Error, MetricNo, MetricSet, Result, Timestamp, Uid, limits};
use crate::counts::DelayBucket;
use crate::experiment::{Experiment, Group};

/// It is first stored when something happens, so an impression that never converts has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AttributionState {
    pub experiment: Uid,
    /// It is kept at least until then, whatever its conversion window; `None` is for ever.
    pub expires: Option<Timestamp>,
    pub exposure: Option<Exposure>,
    /// One for the goal, and for each metric, that the visitor has converted in.
    pub totals: SmallVec<[Total; 1]>,
    /// The orders that it has counted, or that were counted for the same visitor elsewhere.
    pub orders: Vec<OrderId>,
    /// Those that it has counted itself, and that have an id.
    pub purchases: Vec<Purchase>,
    pub holders: Vec<OrderHolder>,
    /// Refunds that came before their orders.
    pub early_refunds: Vec<Refund>,
    /// The decision that has taken this one's place, and gets all its rewards from now on.
    pub superseded_by: Option<Decision>,
    /// What the unit was shown before. Until this impression is exposed, the unit's rewards go there.
    pub previous: Option<Decision>,
    /// Under a holdout, the decision by which the unit already counted among the others when this one was drawn.
    pub among_others: Option<Decision>,
}

type Effects = SmallVec<[Effect; 1]>;

impl AttributionState {
    pub fn new(experiment: Uid, impression: &Impression) -> Self {
        Self {
            experiment,
            expires: impression.expires(),
            exposure: impression.immediate_exposure(),
            ..Self::default()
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

    /// Notes orders that were counted elsewhere, so that a retry of one is still a duplicate.
    pub(super) fn note_orders(&mut self, orders: impl IntoIterator<Item = OrderId>) {
        for order in orders {
            if !self.orders.contains(&order) {
                self.orders.push(order);
            }
        }
    }

    pub(super) fn note_holder(&mut self, holder: OrderHolder) {
        match self.holders.iter_mut().find(|known| known.decision == holder.decision) {
            Some(known) => known.until = known.until.max(holder.until),
            None => self.holders.push(holder),
        }
    }

    /// Takes over what refunds need from the state of another `decision` of the same visitor.
    pub(super) fn inherit_refunds(&mut self, other: &Self, decision: Decision, now: Timestamp) {
        let own = other.purchases.iter().map(|purchase| purchase.time + REFUNDABLE).max();
        let holders =
            other.holders.iter().cloned().chain(own.map(|until| OrderHolder { decision, until }));
        holders.filter(|holder| now <= holder.until).for_each(|holder| self.note_holder(holder));
        for refund in &other.early_refunds {
            if !self.is_waiting(refund) && self.early_refunds.len() < limits::REFUNDS {
                self.early_refunds.push(refund.clone());
            }
        }
    }

    /// The last time at which a refund may need this record.
    pub(super) fn refundable_until(&self) -> Option<Timestamp> {
        let own = self.purchases.iter().map(|purchase| purchase.time + REFUNDABLE);
        own.chain(self.holders.iter().map(|holder| holder.until)).max()
    }

    pub(super) fn has_purchase(&self, order: OrderId) -> bool {
        self.purchases.iter().any(|purchase| purchase.order == order)
    }

    /// Credits `conversion` to each of `metrics`. There is no effect without an exposure.
    pub fn credit(
        &mut self,
        conversion: &Conversion,
        metrics: MetricSet,
        experiment: &Experiment,
        now: Timestamp,
    ) -> Result<Effects> {
        let Some(exposure) = self.exposure else { return Ok(Effects::new()) };
        let credit = |metric| self.credit_metric(exposure, conversion, metric, experiment, now);
        let effects = metrics.iter().map(credit).collect::<Result<Effects>>()?;
        let counted = effects.iter().filter(|effect| effect.increment.is_some());
        let metrics: MetricSet = counted.map(|effect| effect.metric).collect();
        if conversion.order != OrderId::NONE && !metrics.is_empty() {
            let (&Conversion { order, value, .. }, time) = (conversion, conversion.time_by(now));
            let (refunded_value, is_refunded, refunds) = Default::default();
            self.purchases.push(Purchase {
                order,
                time,
                metrics,
                value,
                refunded_value,
                is_refunded,
                refunds,
            });
        }
        Ok(effects)
    }

    fn credit_metric(
        &mut self,
        exposure: Exposure,
        conversion: &Conversion,
        metric: MetricNo,
        experiment: &Experiment,
        now: Timestamp,
    ) -> Result<Effect> {
        let (cap, window) = (experiment.max_value(metric), experiment.settings.conversion_window);
        let (order, time) = (conversion.order.in_metric(metric), conversion.time_by(now));
        let known = self.totals.iter().position(|total| total.metric == metric);
        // Without a value, a visitor converts once. Further orders are still noted, in case the first is refunded.
        let is_repeat = cap.is_none() && known.is_some();
        let nothing = |outcome| {
            Ok(Effect::nothing(metric, if is_repeat { Outcome::Duplicate } else { outcome }))
        };
        // A change of settings can shorten a visitor's window, but not lengthen it: this record
        // is kept only for the window that applied at the exposure.
        let closes = exposure.closes.min(exposure.time + window);
        let limit = limits::ORDERS_PER_EXPOSURE;
        if self.orders.contains(&order) {
            return nothing(Outcome::Duplicate);
        } else if time > closes || now > closes + GRACE {
            return nothing(Outcome::Late);
        } else if conversion.precedes(exposure.time) || !exposure.is_measured_in(metric) {
            return nothing(Outcome::NotExposed);
        } else if self
            .purchases
            .len()
            .max(self.orders.len() / (1 + experiment.metrics.known().len()))
            >= limit
        {
            let full = || {
                Error::Exhausted(format!("this visitor has reached the limit of {limit} orders"))
            };
            return if is_repeat { nothing(Outcome::Duplicate) } else { Err(full()) };
        }
        self.orders.push(order);
        let index = known.unwrap_or_else(|| {
            self.totals.push(Total { metric, time: Some(time), ..Total::default() });
            self.totals.len() - 1
        });
        let (total, value) = (&mut self.totals[index], cap.and(conversion.value).unwrap_or(0.0));
        let is_capped = total.value + value > cap.unwrap_or(0.0);
        total.is_final |= conversion.order == OrderId::NONE;
        let mut increment = total.set(total.value + total.excess + value, cap.unwrap_or(0.0));
        if known.is_none() {
            increment.tally.conversions = 1;
            increment.delay = Some(DelayBucket::of(time - exposure.time, window));
        }
        let outcome = match (is_repeat, is_capped) {
            (true, _) => Outcome::Duplicate,
            (_, true) => Outcome::Capped,
            _ => Outcome::Recorded,
        };
        Ok(Effect { metric, outcome, increment: Some(increment) })
    }

    /// Has no effect unless the order was counted here. Of two events with one `reward_id`, the goal's is meant.
    pub(super) fn refund(
        &mut self,
        refund: &Refund,
        experiment: &Experiment,
        now: Timestamp,
    ) -> Result<Effects> {
        let named = self.purchases.iter_mut().filter(|purchase| purchase.is_named_by(refund));
        let Some(purchase) = named.min_by_key(|purchase| purchase.metrics.iter().next()) else {
            return Ok(Effects::new());
        };
        let metrics = purchase.metrics;
        let nothing =
            |outcome| Ok(metrics.iter().map(|metric| Effect::nothing(metric, outcome)).collect());
        if purchase.has_had(refund) {
            return nothing(Outcome::Duplicate);
        } else if now > purchase.time + REFUNDABLE {
            return nothing(Outcome::Late);
        }
        let amount = purchase.lower(refund)?;
        metrics.iter().map(|metric| self.lower_total(metric, amount, experiment)).collect()
    }

    fn lower_total(
        &mut self,
        metric: MetricNo,
        amount: f64,
        experiment: &Experiment,
    ) -> Result<Effect> {
        experiment.require_known_metric(metric)?;
        let Some(index) = self.totals.iter().position(|total| total.metric == metric) else {
            return Ok(Effect::nothing(metric, Outcome::Duplicate));
        };
        let (total, cap) = (&mut self.totals[index], experiment.max_value(metric));
        let standing = || {
            self.purchases
                .iter()
                .filter(|purchase| purchase.metrics.contains(metric) && !purchase.is_refunded)
        };
        // A new sum leaves no trace of a huge order, as a difference would.
        let uncapped = match (cap, total.is_final) {
            (None, _) => 0.0,
            (_, true) => total.value + total.excess - amount,
            (_, false) => standing().fold(0.0, |sum, purchase| sum + purchase.value_left()),
        };
        let mut increment = total.set(uncapped, cap.unwrap_or(0.0));
        if !total.is_final && standing().next().is_none() {
            increment.withdrawn = 1;
            self.totals.remove(index);
        }
        Ok(Effect { metric, outcome: Outcome::Recorded, increment: Some(increment) })
    }

    fn is_waiting(&self, refund: &Refund) -> bool {
        self.early_refunds.iter().any(|early| (early.order, early.id) == (refund.order, refund.id))
    }

    /// Keeps a refund whose order has not been found, if that may still come.
    pub(super) fn keep(&mut self, refund: &Refund, now: Timestamp) -> Result<Outcome> {
        let is_over = self.exposure.is_some_and(|exposure| exposure.is_settled(now));
        if self.is_waiting(refund) {
            return Ok(Outcome::Duplicate);
        } else if is_over
            || refund
                .metrics
                .iter()
                .any(|metric| self.orders.contains(&refund.order.in_metric(metric)))
        {
            return Ok(Outcome::Late);
        } else if self.early_refunds.len() >= limits::REFUNDS {
            let limit = limits::REFUNDS;
            return Err(Error::Exhausted(format!(
                "this visitor has {limit} refunds that wait for their orders, which is the limit"
            )));
        }
        self.early_refunds.push(refund.clone());
        Ok(Outcome::AwaitingOrder)
    }
}
