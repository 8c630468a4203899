//! The posterior of a model's few spreads, which is nearly normal in their logs.

use nalgebra::{DMatrix, DVector};

use super::HERMITE_3;

/// A spread whose log is known this well is taken to be known exactly.
const SETTLED: f64 = 0.04;

/// A log-normal prior on a spread.
#[derive(Clone, Copy, Debug)]
pub struct Prior {
    pub median: f64,
    pub log_sd: f64,
}

pub struct Spreads<'a> {
    priors: &'a [Prior],
    mode: DVector<f64>,
    covariance: DMatrix<f64>,
}

/// A point of a quadrature rule.
pub struct Point {
    pub spreads: Vec<f64>,
    /// Its log weight, to which the log of the evidence there is still to be added.
    pub log_weight: f64,
}

impl<'a> Spreads<'a> {
    pub fn new(priors: &'a [Prior]) -> Self {
        let size = priors.len();
        let mode = DVector::from_fn(size, |i, _| priors[i].median.ln());
        Self { priors, mode, covariance: DMatrix::identity(size, size) * 0.04 }
    }

    /// Climbs by Newton's method. Points that share their first spread are visited together.
    pub fn climb(self, mut log_evidence: impl FnMut(&[f64]) -> f64) -> Self {
        let (size, mut found) = (self.priors.len(), self);
        for _ in 0..30 {
            let step = found.covariance.diagonal().map(|variance| variance.sqrt().clamp(0.02, 0.4));
            // Central differences need each axis, and each pair of axes, in both directions.
            let mut heights = [-1.0, 0.0, 1.0].map(|_| DMatrix::zeros(size, size));
            let pairs = || (0..size).flat_map(|i| (i..size).map(move |j| (i, j)));
            let mut visits: Vec<_> =
                [0, 2].iter().flat_map(|&side| pairs().map(move |pair| (side, pair))).collect();
            visits.push((1, (0, 0)));
            visits.sort_by_key(|&(side, (i, _))| if i == 0 { side } else { 1 });
            for (side, (i, j)) in visits {
                let along =
                    |k: usize| if k == i || k == j { (side as f64 - 1.0) * step[k] } else { 0.0 };
                let logs = &found.mode + DVector::from_fn(size, |k, _| along(k));
                heights[side][(i, j)] =
                    found.log_prior(&logs) + log_evidence(logs.map(f64::exp).as_slice());
            }
            let [down, level, up] = heights;
            let bend = |i: usize, j: usize| {
                2.0 * level[(0, 0)] - up[(i.min(j), i.max(j))] - down[(i.min(j), i.max(j))]
            };
            let curvature = DMatrix::from_fn(size, size, |i, j| {
                let own =
                    if i == j { bend(i, i) } else { (bend(i, j) - bend(i, i) - bend(j, j)) / 2.0 };
                own / (step[i] * step[j])
            });
            let slope =
                DVector::from_fn(size, |i, _| (up[(i, i)] - down[(i, i)]) / (2.0 * step[i]));
            // Far from the mode the Hessian may not be negative definite.
            let mut eigen = curvature.symmetric_eigen();
            eigen.eigenvalues.apply(|value| *value = 1.0 / value.abs().max(1.0));
            found.covariance = eigen.recompose();
            let climb = &found.covariance * &slope;
            found.mode += &climb / (climb.amax() / 0.7).max(1.0);
            if climb.dot(&slope) < 0.05 || climb.amax() < 0.005 {
                break;
            }
        }
        found
    }

    fn log_prior(&self, logs: &DVector<f64>) -> f64 {
        let term = |(prior, log): (&Prior, &f64)| {
            -((log - prior.median.ln()) / prior.log_sd).powi(2) / 2.0
        };
        self.priors.iter().zip(logs).map(term).sum()
    }

    pub fn mode(&self) -> Vec<f64> {
        self.mode.iter().map(|log| log.exp()).collect()
    }

    /// Three points on each axis that is in any doubt, in one list for each value of the first spread.
    pub fn rule(&self) -> Vec<Vec<Point>> {
        let size = self.priors.len();
        let root = self
            .covariance
            .clone()
            .cholesky()
            .map_or_else(|| DMatrix::zeros(size, size), |c| c.l());
        let nodes = |axis: usize| {
            if root.column(axis).amax() < SETTLED { &[(0.0, 1.0)][..] } else { &HERMITE_3 }
        };
        let points_after =
            |axis: usize| (axis + 1..size).map(|later| nodes(later).len()).product::<usize>();
        let point = |number: usize| {
            let node = |axis: usize| nodes(axis)[number / points_after(axis) % nodes(axis).len()];
            let logs = &self.mode + &root * DVector::from_fn(size, |axis, _| node(axis).0);
            let rule: f64 = (0..size).map(node).map(|(z, weight)| weight.ln() + z * z / 2.0).sum();
            Point {
                spreads: logs.iter().map(|log| log.exp()).collect(),
                log_weight: rule + self.log_prior(&logs),
            }
        };
        let each = points_after(0);
        (0..nodes(0).len())
            .map(|first| (first * each..(first + 1) * each).map(point).collect())
            .collect()
    }
}
