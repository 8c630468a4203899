//! The orders that one impression has counted, and what they add up to.

use super::impression::Increment;
use super::{Decision, EventLabels, OrderId};
use crate::base::{Error, MetricNo, MetricSet, Result, Span, Timestamp, limits};
use crate::counts::{Excess, Tally};

/// How long after an order it can be refunded.
pub const REFUNDABLE: Span = Span::days(90);
/// Sums of prices are not exact in binary, so amounts this close count as equal.
const ROUNDING: f64 = 1e-9;

/// What a visitor who has converted counts for in the goal, or in one metric.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Total {
    pub metric: MetricNo,
    /// When they converted. It is unknown in the oldest records.
    pub time: Option<Timestamp>,
    pub value: f64,
    /// The value that the cap has cut off.
    pub excess: f64,
    /// Whether it holds a conversion that no refund can name, such as one without a `reward_id`.
    pub is_final: bool,
}

impl Total {
    /// Sets the value to as much of `uncapped` as `cap` allows, and returns what that changes in the counts.
    pub(super) fn set(&mut self, uncapped: f64, cap: f64) -> Increment {
        let before = *self;
        self.value = uncapped.clamp(0.0, cap);
        // The bound keeps sums of squares finite.
        self.excess = (uncapped - cap).clamp(0.0, 1e30);
        let square = |total: &Self| total.excess * (2.0 * total.value + total.excess);
        Increment {
            metric: self.metric,
            tally: Tally {
                value: self.value - before.value,
                value_square: self.value * self.value - before.value * before.value,
                ..Tally::default()
            },
            excess: Excess {
                visitors: i64::from(self.excess > 0.0) - i64::from(before.excess > 0.0),
                value: self.excess - before.excess,
                value_square: square(self) - square(&before),
            },
            ..Increment::default()
        }
    }
}

/// An order that has a `reward_id`, and so can be refunded.
#[derive(Clone, Debug, PartialEq)]
pub struct Purchase {
    pub order: OrderId,
    pub time: Timestamp,
    /// What it counted for.
    pub metrics: MetricSet,
    /// Before any cap or refund.
    pub value: Option<f64>,
    pub refunded_value: f64,
    pub is_refunded: bool,
    /// The ids of its refunds.
    pub refunds: Vec<OrderId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refund {
    pub order: OrderId,
    pub id: OrderId,
    /// `None` is all that is left of the order.
    pub value: Option<f64>,
    /// It names an order that counted for any of these.
    pub metrics: MetricSet,
    /// Empty unless events are kept.
    pub labels: EventLabels,
}

/// Another impression that has counted orders of the same visitor, where refunds must look too.
#[derive(Clone, Debug, PartialEq)]
pub struct OrderHolder {
    pub decision: Decision,
    /// When the last of those orders can no longer be refunded.
    pub until: Timestamp,
}

impl Purchase {
    pub fn value_left(&self) -> f64 {
        self.value.unwrap_or(0.0) - self.refunded_value
    }

    pub(super) fn is_named_by(&self, refund: &Refund) -> bool {
        self.order == refund.order && self.metrics.overlaps(refund.metrics)
    }

    pub(super) fn has_had(&self, refund: &Refund) -> bool {
        self.refunds.contains(&refund.id) || (self.is_refunded && refund.value.is_none())
    }

    /// Returns the value that it took off. If it fails, nothing has changed.
    pub(super) fn lower(&mut self, refund: &Refund) -> Result<f64> {
        let (left, slack) = (self.value_left(), ROUNDING * self.value.unwrap_or(0.0));
        let amount = refund.value.unwrap_or(left);
        if amount > left + slack {
            return Err(Error::invalid("value", match self.value {
                Some(_) => format!("{amount} is more than the {} that is left of this order", left as f32),
                None => "exceeds the order, which had no value; leave it out to refund the whole order".into(),
            }));
        } else if self.refunds.len() >= limits::REFUNDS {
            return Err(Error::Exhausted(format!(
                "this order has reached the limit of {} refunds",
                limits::REFUNDS
            )));
        }
        self.refunds.push(refund.id);
        self.is_refunded = amount >= left - slack;
        self.refunded_value =
            if self.is_refunded { self.value.unwrap_or(0.0) } else { self.refunded_value + amount };
        Ok(left - self.value_left())
    }
}
