//! How much order values vary, with caution about heavy tails.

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
    pub fn poisson_unit(self) -> f64 {
        self.mean * (1.0 + self.spread)
    }

    /// Value per exposure, as a share of `max_value`, varies less than a rate with the same mean
    /// does. This is how many binomial trials one of a variant's `exposures` is therefore worth.
    pub fn weight(self, own: Orders, exposures: f64, max_value: f64) -> f64 {
        // Any variant can get a huge order, so none is taken to vary less than they all do together.
        let spread = self.spread.max(own.spread());
        let order = ((own.sum + self.mean) / (own.count + 1.0) / max_value).min(1.0);
        let rate = (own.count / (exposures + 1.0)).min(1.0);
        ((1.0 - rate * order) / (order * (1.0 + spread - rate))).max(1.0)
    }
}
