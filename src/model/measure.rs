//! What a fit counts as a success.

use crate::counts::Tally;
use crate::stats::value::OrderValuePrior;

#[derive(Clone, Copy, Debug)]
pub enum Measure {
    Conversions,
    /// Value, in units that make its variance that of a Poisson count.
    Value {
        orders: OrderValuePrior,
        max: f64,
    },
}

impl Measure {
    pub fn successes(self, tally: Tally) -> f64 {
        match self {
            Self::Conversions => tally.conversions.min(tally.exposures) as f64,
            Self::Value { orders, .. } => tally.value / orders.poisson_unit(),
        }
    }

    /// What turns successes for each trial into a score from 0 to 1.
    pub fn scale(self) -> f64 {
        match self {
            Self::Conversions => 1.0,
            Self::Value { orders, max } => orders.poisson_unit() / max,
        }
    }

    pub fn order_prior(self) -> Option<OrderValuePrior> {
        match self {
            Self::Conversions => None,
            Self::Value { orders, .. } => Some(orders),
        }
    }
}
