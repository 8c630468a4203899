//! Rates that borrow from their groups, without MCMC.
//!
//! An item's rate is Beta around its group's mean, and each group's log-odds are normal around its
//! parent's. The rates integrate out as beta-binomials, the groups by expectation propagation (Minka,
//! 2001), and the spread of each level by quadrature around its mode (Rue, Martino and Chopin, 2009).

mod exponential;
mod hierarchy;
mod likelihood;
mod mixture;
mod orders;
mod rates;
mod spreads;

pub use exponential::exponential;
pub use hierarchy::Hierarchy;
pub use mixture::{Mixture, Shrunk};
pub use orders::{OrderValue, Sales, order_values};
pub use rates::{Start, rates};

#[derive(Clone, Copy, Debug)]
pub struct Binomial {
    /// Its node in the [`Hierarchy`].
    pub group: usize,
    pub trials: f64,
    /// At most `trials`. Neither need be whole.
    pub successes: f64,
}

/// The nodes and weights of Gauss-Hermite rules for a standard normal.
const HERMITE_3: [(f64, f64); 3] =
    [(-1.732_050_807_568_877, 1.0 / 6.0), (0.0, 2.0 / 3.0), (1.732_050_807_568_877, 1.0 / 6.0)];
const HERMITE_7: [(f64, f64); 7] = [
    (-3.750_439_717_725_742, 0.000_548_268_855_972_217),
    (-2.366_759_410_734_541, 0.030_757_123_967_586_5),
    (-1.154_405_394_739_968, 0.240_123_178_605_012_7),
    (0.0, 16.0 / 35.0),
    (1.154_405_394_739_968, 0.240_123_178_605_012_7),
    (2.366_759_410_734_541, 0.030_757_123_967_586_5),
    (3.750_439_717_725_742, 0.000_548_268_855_972_217),
];

/// Turns logs of weights into weights that sum to 1.
fn normalised(logs: &[f64]) -> Vec<f64> {
    let top = logs.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = logs.iter().map(|log| (log - top).exp()).sum();
    logs.iter().map(|log| (log - top).exp() / total).collect()
}
