//! The textbook single level: rate ~ Beta(a + 1, b + 1), with exponential priors on a and b.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::likelihood::beta_binomial;
use super::{Binomial, Mixture, normalised};
use crate::stats::quadrature::logistic;

const SIDE: usize = 48;

/// Integrates over ln(a / b) and ln(a + b), on a grid that closes in on the posterior's mass.
pub fn exponential(items: &[Binomial], rate: f64) -> Mixture {
    let mut distinct: BTreeMap<(u64, u64), f64> = BTreeMap::new();
    for item in items {
        *distinct.entry((item.successes.to_bits(), item.trials.to_bits())).or_default() += 1.0;
    }
    let parameters =
        |[odds, size]: [f64; 2]| (size.exp() * logistic(odds), size.exp() * logistic(-odds));
    let log_density = |&place: &[f64; 2]| {
        let (a, b) = parameters(place);
        let term = |(&(successes, trials), count): (&(u64, u64), &f64)| {
            count
                * beta_binomial(
                    (a + 1.0, b + 1.0),
                    f64::from_bits(successes),
                    f64::from_bits(trials),
                )
        };
        (a * b).ln() - rate * (a + b) + distinct.iter().map(term).sum::<f64>()
    };
    let mut bounds = [(-25.0, 25.0), (-12.0, 16.0 - rate.ln())];
    let mut mixture = Mixture::default();
    for _ in 0..5 {
        let steps = bounds.map(|(low, high)| (high - low) / (SIDE - 1) as f64);
        let place = |cell: usize| {
            [
                bounds[0].0 + steps[0] * (cell / SIDE) as f64,
                bounds[1].0 + steps[1] * (cell % SIDE) as f64,
            ]
        };
        let places: Vec<[f64; 2]> = (0..SIDE * SIDE).map(place).collect();
        let weights = normalised(&places.par_iter().map(log_density).collect::<Vec<_>>());
        let held: Vec<_> = weights.into_iter().zip(places).filter(|held| held.0 > 1e-7).collect();
        bounds = [0, 1].map(|axis| {
            let along = held.iter().map(|held| held.1[axis]);
            (
                along.clone().fold(f64::MAX, f64::min) - steps[axis],
                along.fold(f64::MIN, f64::max) + steps[axis],
            )
        });
        let total: f64 = held.iter().map(|held| held.0).sum();
        let component = |(weight, (a, b)): (f64, (f64, f64))| (weight / total, (a + 1.0, b + 1.0));
        mixture.0 = held
            .into_iter()
            .map(|(weight, place)| component((weight, parameters(place))))
            .collect();
    }
    mixture
}
