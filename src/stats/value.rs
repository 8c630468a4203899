//! Beliefs about the mean value of an order, cautious about heavy tails.

use super::Beta;

/// The values that one variant's converting visitors brought.
#[derive(Clone, Copy, Debug, Default)]
pub struct Orders {
    pub count: f64,
    pub sum: f64,
    pub square_sum: f64,
}

impl Orders {
    /// The variance of one order over the squared mean.
    fn spread(self) -> f64 {
        let spread = self.square_sum * self.count / self.sum.powi(2) - 1.0;
        if spread.is_finite() { spread.max(0.0) } else { 0.0 }
    }
}

/// The prior for one variant's order values, estimated from the orders of all variants.
#[derive(Clone, Copy, Debug)]
pub struct OrderValuePrior {
    pub mean: f64,
    /// The variance of one order over its variant's squared mean.
    pub spread: f64,
}

impl OrderValuePrior {
    /// The spread starts from this many pseudo-orders whose standard deviation equals their mean.
    const PSEUDO_ORDERS: f64 = 4.0;

    pub fn of(variants: &[Orders], max_value: f64) -> Self {
        let count: f64 = variants.iter().map(|orders| orders.count).sum();
        let sum: f64 = variants.iter().map(|orders| orders.sum).sum();
        let spread: f64 = variants.iter().map(|orders| orders.count * orders.spread()).sum();
        Self {
            mean: if sum > 0.0 { sum / count } else { max_value / 2.0 / (count + 1.0) },
            spread: (spread + Self::PSEUDO_ORDERS) / (count + Self::PSEUDO_ORDERS),
        }
    }

    /// The value that carries as much information as one Poisson event.
    pub fn poisson_scale(self) -> f64 {
        self.mean * self.spread
    }

    /// The belief in one variant's mean order, starting from one pseudo-order at the overall mean.
    /// `effective_count` is the number of `orders`, each weighted by its period's prices.
    pub fn mean_order(self, orders: Orders, effective_count: f64, weight: f64) -> MeanOrder {
        // Any variant can get a huge order, so none is taken to vary less than they all do together.
        let spread = self.spread.max(orders.spread());
        let count = weight * orders.count;
        MeanOrder {
            mean: (weight * orders.sum + self.mean) / (weight * effective_count + 1.0),
            relative_variance: (spread * count + spread.max(1.0)) / (count + 1.0).powi(2),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MeanOrder {
    pub mean: f64,
    pub relative_variance: f64,
}

impl MeanOrder {
    /// Value per exposure as a share of `max_value`: the Beta with the moments of the product.
    pub fn per_exposure(self, rate: Beta, max_value: f64) -> Beta {
        let (a, b) = (rate.relative_variance(), self.relative_variance);
        Beta::with_moments(rate.mean() * self.mean / max_value, a + b + a * b)
    }
}
