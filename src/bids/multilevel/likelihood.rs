//! Each group's likelihood as a function of its log-odds, tabulated for one spread of its items.

use std::collections::HashMap;

use indexmap::IndexSet;
use rayon::prelude::*;

use super::hierarchy::Normal;
use super::{Binomial, HERMITE_7};
use crate::stats::quadrature::logistic;

const KNOTS: usize = 56;
const STEP: f64 = 0.3;
/// The first knot, from the centre. Rare events reach further up than down.
const FIRST: f64 = -7.5;

type Curve = [f64; KNOTS];

/// The Beta around the log-odds `centre` whose own log-odds have about this `spread`, at any rate.
pub fn beta_around(centre: f64, spread: f64) -> (f64, f64) {
    let shape = spread.powi(-2);
    (shape / logistic(-centre), shape / logistic(centre))
}

/// The log of the beta-binomial likelihood, without its binomial coefficient.
pub fn beta_binomial((alpha, beta): (f64, f64), successes: f64, trials: f64) -> f64 {
    rise(alpha, successes) + rise(beta, trials - successes) - rise(alpha + beta, trials)
}

/// The log of a rising factorial.
fn rise(from: f64, by: f64) -> f64 {
    match by {
        0.0 => 0.0,
        // The difference of two huge log-gammas would lose its digits.
        _ if from > 1e7 => (from - 0.5) * (by / from).ln_1p() + by * ((from + by).ln() - 1.0),
        _ => libm::lgamma(from + by) - libm::lgamma(from),
    }
}

pub struct Likelihoods {
    centre: f64,
    /// The successes, the failures and the trials that occur. Most items share theirs with others.
    counts: [Vec<f64>; 3],
    /// Each kind of item, as places in those.
    distinct: Vec<[usize; 3]>,
    /// Each group that has any trials, and its items as places in `distinct`.
    pub groups: Vec<(usize, Vec<u32>)>,
    spread: f64,
    curves: Vec<Curve>,
}

impl Likelihoods {
    /// Log-odds are measured from `centre`.
    pub fn new(items: &[Binomial], nodes: usize, centre: f64) -> Self {
        let (mut places, mut distinct, mut members) =
            (HashMap::new(), Vec::new(), vec![Vec::new(); nodes]);
        for item in items.iter().filter(|item| item.trials > 0.0) {
            let place = places
                .entry((item.successes.to_bits(), item.trials.to_bits()))
                .or_insert_with(|| {
                    distinct.push((item.successes, item.trials));
                    distinct.len() as u32 - 1
                });
            members[item.group].push(*place);
        }
        let groups: Vec<_> =
            members.into_iter().enumerate().filter(|group| !group.1.is_empty()).collect();
        let mut seen: [IndexSet<u64>; 3] = Default::default();
        let places = |(successes, trials): (f64, f64)| {
            [(0, successes), (1, trials - successes), (2, trials)]
                .map(|(kind, count): (usize, f64)| seen[kind].insert_full(count.to_bits()).0)
        };
        let distinct = distinct.into_iter().map(places).collect();
        Self {
            centre,
            counts: seen.map(|bits| bits.into_iter().map(f64::from_bits).collect()),
            distinct,
            spread: 0.0,
            curves: vec![[0.0; KNOTS]; groups.len()],
            groups,
        }
    }

    pub fn tabulate(&mut self, spread: f64) {
        if std::mem::replace(&mut self.spread, spread) == spread {
            return;
        }
        let priors: [_; KNOTS] =
            std::array::from_fn(|i| beta_around(self.centre + FIRST + STEP * i as f64, spread));
        let rises = |kind: usize| -> Vec<Curve> {
            self.counts[kind]
                .par_iter()
                .map(|&count| {
                    priors.map(|(alpha, beta)| rise([alpha, beta, alpha + beta][kind], count))
                })
                .collect()
        };
        let [successes, failures, trials] = [0, 1, 2].map(rises);
        let curve = |&[s, f, t]: &[usize; 3]| {
            let logs: Curve =
                std::array::from_fn(|i| successes[s][i] + failures[f][i] - trials[t][i]);
            // The coefficients of a cubic B-spline that follows them to fourth order.
            std::array::from_fn(|i| match i {
                _ if i == 0 || i == KNOTS - 1 => logs[i],
                _ => (8.0 * logs[i] - logs[i - 1] - logs[i + 1]) / 6.0,
            })
        };
        let singles: Vec<Curve> = self.distinct.par_iter().map(curve).collect();
        self.curves.par_iter_mut().zip(&self.groups).for_each(|(sum, (_, members))| {
            sum.fill(0.0);
            for single in members.iter().map(|&place| &singles[place as usize]) {
                sum.iter_mut().zip(single).for_each(|(sum, term)| *sum += term);
            }
        });
    }

    /// The log likelihood of the `group`th group at `x`, its slope and its second derivative.
    /// Beyond the table it curves down, more sharply if it was still rising at the edge.
    #[inline(always)]
    fn at(&self, group: usize, x: f64) -> (f64, f64, f64) {
        // This is most of a fit, and multiplying is faster than dividing.
        const SIXTH: f64 = 1.0 / 6.0;
        const DENSITY: f64 = 1.0 / STEP;
        let place = (x - FIRST) * DENSITY;
        let inside = place.clamp(1.0, KNOTS as f64 - 2.001);
        let (knot, u) = (inside as u8 as usize, inside - f64::from(inside as u8));
        let [a, b, c, d] = std::array::from_fn(|i| self.curves[group][knot + i - 1]);
        let (linear, square, cube) =
            ((c - a) / 2.0, (a + c) / 2.0 - b, (d - a) * SIXTH + (b - c) / 2.0);
        let value = (a + 4.0 * b + c) * SIXTH + u * (linear + u * (square + u * cube));
        let slope = linear + u * (2.0 * square + 3.0 * u * cube);
        let beyond = place - inside;
        let bend = if beyond == 0.0 { 2.0 * square + 6.0 * u * cube } else { -slope.abs() };
        let value = value + beyond * (slope + bend * beyond / 2.0);
        (value, (slope + bend * beyond) * DENSITY, bend * (DENSITY * DENSITY))
    }

    /// The moments of `prior` times the likelihood, and the log of its integral. Its mode is near `start`.
    pub fn tilt(&self, group: usize, prior: Normal, start: f64) -> (Normal, f64) {
        let (mut mode, mut precision, mut reach) = (start, 0.0, 1.0);
        let prior_precision = prior.variance.recip();
        for _ in 0..60 {
            let (_, slope, bend) = self.at(group, mode);
            precision = (-bend).max(0.0) + prior_precision;
            let step = (slope - (mode - prior.mean) * prior_precision) / precision;
            mode += step.clamp(-reach, reach);
            reach *= 0.9;
            if step * step * precision < 1e-6 {
                break;
            }
        }
        let height =
            |x: f64| self.at(group, x).0 - (x - prior.mean).powi(2) * prior_precision / 2.0;
        let width = precision.sqrt().recip();
        let heights = HERMITE_7.map(|(z, _)| height(mode + width * z));
        let (top, mut sums) = (heights[heights.len() / 2], [0.0; 3]);
        for ((z, weight), height) in HERMITE_7.into_iter().zip(heights) {
            let mass = weight * (height - top + z * z / 2.0).min(20.0).exp();
            sums = [sums[0] + mass, sums[1] + mass * z, sums[2] + mass * z * z];
        }
        let mean = sums[1] / sums[0];
        let variance = (sums[2] / sums[0] - mean * mean).max(0.01) / precision;
        let log_integral = top + (sums[0] * width / prior.variance.sqrt()).ln();
        (Normal { mean: mode + width * mean, variance }, log_integral)
    }
}
