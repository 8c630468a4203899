//! The Gaussian algebra on one edge of the tree.

/// How far the segments at one depth stray from their parents, as variances of log rates.
#[derive(Clone, Copy, Debug)]
pub struct Scatter {
    pub base: f64,
    pub lift: f64,
}

/// What a node's own subtree says about one variant's log rate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub value: f64,
    pub precision: f64,
}

impl Reading {
    /// The Poisson likelihood, linearised at `mean`, around which the log rate has `variance`.
    /// Where trials can succeed only once (`binomial`), counts vary less than Poisson ones do.
    pub fn of(successes: f64, trials: f64, mean: f64, variance: f64, binomial: bool) -> Self {
        let rate = (mean + variance / 2.0).exp();
        let expected = trials * rate;
        if expected <= 0.0 {
            return Self { value: mean, precision: 0.0 };
        }
        let dispersion = if binomial { (1.0 - rate).max(0.1) } else { 1.0 };
        Self { value: mean + successes / expected - 1.0, precision: expected / dispersion }
    }

    /// The precision with which this reading speaks of the parent.
    pub fn reach(self, scatter: Scatter) -> f64 {
        self.precision / (1.0 + self.precision * scatter.lift)
    }
}

/// A node's readings set against its parent's means.
pub struct Edge {
    scatter: Scatter,
    /// The variance of all that the readings share: the node's base, and an error common to them.
    shared_variance: f64,
    reach: f64,
    /// The estimate of what they share.
    shared: f64,
}

/// One variant's posterior at a node, given its parent's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    pub mean: f64,
    /// The share of an error in the parent's mean that this one inherits.
    pub lean: f64,
}

impl Edge {
    pub fn new(
        readings: impl Iterator<Item = (Reading, f64)>,
        common_error: f64,
        scatter: Scatter,
    ) -> Self {
        let (mut reach, mut pull) = (0.0, 0.0);
        for (reading, parent) in readings {
            reach += reading.reach(scatter);
            pull += reading.reach(scatter) * (reading.value - parent);
        }
        let shared_variance = common_error + scatter.base;
        Self { scatter, shared_variance, reach, shared: pull / (reach + 1.0 / shared_variance) }
    }

    /// The slope of the log likelihood in the parent's mean for one variant.
    pub fn slope(&self, reading: Reading, parent: f64) -> f64 {
        reading.reach(self.scatter) * (reading.value - parent - self.shared)
    }

    /// The curvature that goes with [`Self::slope`].
    pub fn curvature(&self, reading: Reading) -> f64 {
        let reach = reading.reach(self.scatter);
        reach * (1.0 - reach / (self.reach + 1.0 / self.shared_variance))
    }

    /// The slope when all the parent's means move together.
    pub fn base_slope(&self) -> f64 {
        self.shared / self.shared_variance
    }

    /// The curvature that goes with [`Self::base_slope`].
    pub fn base_curvature(&self) -> f64 {
        self.reach / (1.0 + self.reach * self.shared_variance)
    }

    /// The node's base, relative to its parent's.
    pub fn base(&self) -> Effect {
        Effect {
            mean: self.scatter.base * self.base_slope(),
            lean: 1.0 - self.scatter.base * self.base_curvature(),
        }
    }

    pub fn effect(&self, reading: Reading, parent: f64) -> Effect {
        Effect {
            mean: parent + self.base().mean + self.scatter.lift * self.slope(reading, parent),
            lean: 1.0 / (1.0 + reading.precision * self.scatter.lift),
        }
    }
}

impl Scatter {
    /// The variance of a log rate at a node whose parent is known exactly.
    pub fn own_variance(self, lean: f64, base_lean: f64) -> f64 {
        self.lift * lean + lean * lean * self.base * base_lean
    }
}

/// The most that a log rate moves in one Newton step, which keeps the linearisation honest.
pub fn step_towards(from: f64, to: f64) -> f64 {
    from + (to - from).clamp(-1.0, 1.0)
}
