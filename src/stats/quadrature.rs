//! Integration over Beta densities, in panels that follow the densities' own mass.
//!
//! Everything happens on the log-odds scale. There a Beta density is smooth, bounded and
//! log-concave for all parameters, so one Gauss-Legendre rule serves Beta(0.01, 0.01) and
//! Beta(1e8, 1e9) alike, and no incomplete beta function is needed.

use std::f64::consts::{PI, TAU};
use std::sync::LazyLock;

use super::Beta;

pub(super) const NODES: usize = 16;

/// A density is treated as zero once its logarithm is this far below its peak.
const NEGLIGIBLE: f64 = 23.0;

pub(crate) fn logistic(t: f64) -> f64 {
    1.0 / (1.0 + (-t).exp())
}

pub(crate) fn logit(x: f64) -> f64 {
    x.ln() - (-x).ln_1p()
}

/// The Gauss-Legendre rule on [-1, 1], nodes descending.
struct GaussRule {
    nodes: [f64; NODES],
    weights: [f64; NODES],
    /// `partial[j][i]` is the weight of node `j` in the integral from node `i` up to 1.
    partial: [[f64; NODES]; NODES],
}

static RULE: LazyLock<GaussRule> = LazyLock::new(|| {
    let n = NODES as f64;
    let slope = |x: f64, p: [f64; NODES + 1]| n * (x * p[NODES] - p[NODES - 1]) / (x * x - 1.0);
    let nodes: [f64; NODES] = std::array::from_fn(|i| {
        let guess = (PI * (i as f64 + 0.75) / (n + 0.5)).cos();
        (0..8).fold(guess, |x, _| x - legendre(x)[NODES] / slope(x, legendre(x)))
    });
    let weights = nodes.map(|x| 2.0 / ((1.0 - x * x) * slope(x, legendre(x)).powi(2)));
    // Expand the interpolant in Legendre polynomials, whose integrals are known.
    let partial = std::array::from_fn(|j| {
        nodes.map(|x| {
            let (at, from) = (legendre(nodes[j]), legendre(x));
            let rest: f64 = (1..NODES).map(|m| at[m] * (from[m - 1] - from[m + 1])).sum();
            weights[j] * (1.0 - x + rest) / 2.0
        })
    });
    GaussRule { nodes, weights, partial }
});

fn legendre(x: f64) -> [f64; NODES + 1] {
    let mut p = [1.0; NODES + 1];
    p[1] = x;
    for m in 1..NODES {
        let k = m as f64;
        p[m + 1] = ((2.0 * k + 1.0) * x * p[m] - k * p[m - 1]) / (k + 1.0);
    }
    p
}

/// One interval of log-odds with its nodes, descending, and their weights.
pub(super) struct Panel {
    pub nodes: [f64; NODES],
    pub weights: [f64; NODES],
    half_width: f64,
}

impl Panel {
    pub fn new(top: f64, bottom: f64) -> Self {
        let (middle, half_width) = ((top + bottom) / 2.0, (top - bottom) / 2.0);
        Self {
            nodes: RULE.nodes.map(|x| middle + half_width * x),
            weights: RULE.weights.map(|w| half_width * w),
            half_width,
        }
    }

    pub fn integral(&self, values: &[f64; NODES]) -> f64 {
        self.weights.iter().zip(values).map(|(w, v)| w * v).sum()
    }

    /// The integral from each node up to the top of the panel.
    pub fn integrals_above(&self, values: &[f64; NODES]) -> [f64; NODES] {
        let mut sums = [0.0; NODES];
        for (row, value) in RULE.partial.iter().zip(values) {
            for (sum, weight) in sums.iter_mut().zip(row) {
                *sum += weight * value;
            }
        }
        sums.map(|sum| sum * self.half_width)
    }
}

/// The density of the log-odds of a Beta variable.
pub(super) struct Density {
    /// The smaller parameter. Formulas are mirrored so that it comes first, which keeps them exact.
    small: f64,
    total: f64,
    mirror: f64,
    mode: f64,
    peak: f64,
    pub low: f64,
    pub high: f64,
}

impl Density {
    pub fn new(alpha: f64, beta: f64) -> Self {
        let total = alpha + beta;
        let curvature = alpha * (beta / total);
        let correction = stirling_error(total) - stirling_error(alpha) - stirling_error(beta);
        let mut density = Self {
            small: alpha.min(beta),
            total,
            mirror: if alpha <= beta { 1.0 } else { -1.0 },
            mode: (alpha / beta).ln(),
            peak: (curvature / TAU).sqrt() * correction.exp(),
            low: 0.0,
            high: 0.0,
        };
        let reach = (2.0 * NEGLIGIBLE / curvature).sqrt();
        let ends = [-reach, reach].map(|d| density.mode + density.mirror * density.edge(d));
        (density.low, density.high) = (ends[0].min(ends[1]), ends[0].max(ends[1]));
        density
    }

    pub fn of(beta: Beta) -> Self {
        Self::new(beta.alpha(), beta.beta())
    }

    pub fn at(&self, t: f64) -> f64 {
        self.peak * self.log_drop(self.mirror * (t - self.mode)).exp()
    }

    /// The log of the density, less that of the peak, at distance `d` from the mode.
    fn log_drop(&self, d: f64) -> f64 {
        let p = self.small / self.total;
        let growth = match d < 500.0 {
            // This is twice as fast, and loses digits that only a large total needs.
            true if self.total < 1e5 => (1.0 - p + p * d.exp()).ln(),
            true => (p * d.exp_m1()).ln_1p(),
            false => d + p.ln(),
        };
        self.small * d - self.total * growth
    }

    /// Where the density becomes negligible on the side of `d`. Concavity makes Newton's method safe.
    fn edge(&self, mut d: f64) -> f64 {
        for _ in 0..200 {
            let miss = self.log_drop(d) + NEGLIGIBLE;
            if miss.abs() < 1.0 {
                break;
            }
            d -= miss / (self.small - self.total * logistic(self.mirror * self.mode + d));
        }
        d
    }

    /// The widest panel below `top` on which the rule resolves this density to about 1e-9.
    pub fn step(&self, top: f64) -> f64 {
        let mut step = self.widest_at(top);
        while step > 1.1 * self.widest_at(top - step) {
            step *= 0.7;
        }
        step
    }

    fn widest_at(&self, t: f64) -> f64 {
        let tail = (-t.abs()).exp();
        let curvature = self.total * tail / (1.0 + tail).powi(2);
        // In turn: a few local standard deviations; the distance to where the curvature starts
        // to matter; the distance to the logistic function's poles.
        let bend = if curvature < 1.0 { 2.0 - curvature.ln() } else { 2.0 };
        (2.8 / curvature.sqrt()).min(bend).min(3.0 + t.abs() / 2.0)
    }
}

/// What Stirling's formula leaves out of ln Γ(x). Using it spares the normalising constant a
/// cancellation of three huge terms (Loader, "Fast and accurate computation of binomial
/// probabilities", 2000).
fn stirling_error(x: f64) -> f64 {
    if x < 20.0 {
        return libm::lgamma(x) - ((x - 0.5) * x.ln() - x + 0.5 * TAU.ln());
    }
    let square = x * x;
    (1.0 / 12.0 - (1.0 / 360.0 - 1.0 / (1260.0 * square)) / square) / x
}
