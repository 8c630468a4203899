//! The Gaussian algebra on one edge of the tree.

/// How far the segments at one depth stray from their parents, as variances of log rates.
#[derive(Clone, Copy, Debug)]
pub struct VarianceComponents {
    pub base: f64,
    pub lift: f64,
}

/// A Gaussian likelihood for one variant's log rate, from a node's subtree.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message {
    pub value: f64,
    pub precision: f64,
}

impl Message {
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

    /// Its precision as evidence about the parent, once the node's own lift is integrated out.
    pub fn marginal_precision(self, variances: VarianceComponents) -> f64 {
        self.precision / (1.0 + self.precision * variances.lift)
    }
}

/// A node's messages, compared with its parent's means.
pub struct Edge {
    variances: VarianceComponents,
    /// The variance of all that the messages share: the node's base, and an error common to them.
    shared_variance: f64,
    marginal_precision: f64,
    /// The estimate of what they share.
    shared: f64,
}

/// One variant's posterior at a node, given its parent's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    pub mean: f64,
    /// The weight of the parent's mean in this one, from 0 to 1.
    pub shrinkage: f64,
}

impl Edge {
    pub fn new(
        messages: impl Iterator<Item = (Message, f64)>,
        common_error: f64,
        variances: VarianceComponents,
    ) -> Self {
        let (mut marginal_precision, mut weighted_residual) = (0.0, 0.0);
        for (message, parent) in messages {
            marginal_precision += message.marginal_precision(variances);
            weighted_residual += message.marginal_precision(variances) * (message.value - parent);
        }
        let shared_variance = common_error + variances.base;
        Self {
            variances,
            shared_variance,
            marginal_precision,
            shared: weighted_residual / (marginal_precision + 1.0 / shared_variance),
        }
    }

    /// The slope of the log likelihood in the parent's mean for one variant.
    pub fn slope(&self, message: Message, parent: f64) -> f64 {
        message.marginal_precision(self.variances) * (message.value - parent - self.shared)
    }

    /// The curvature that goes with [`Self::slope`].
    pub fn curvature(&self, message: Message) -> f64 {
        let marginal_precision = message.marginal_precision(self.variances);
        marginal_precision
            * (1.0 - marginal_precision / (self.marginal_precision + 1.0 / self.shared_variance))
    }

    /// The slope when all the parent's means move together.
    pub fn base_slope(&self) -> f64 {
        self.shared / self.shared_variance
    }

    /// The curvature that goes with [`Self::base_slope`].
    pub fn base_curvature(&self) -> f64 {
        self.marginal_precision / (1.0 + self.marginal_precision * self.shared_variance)
    }

    /// The node's base, relative to its parent's.
    pub fn base(&self) -> Effect {
        Effect {
            mean: self.variances.base * self.base_slope(),
            shrinkage: 1.0 - self.variances.base * self.base_curvature(),
        }
    }

    pub fn effect(&self, message: Message, parent: f64) -> Effect {
        Effect {
            mean: parent + self.base().mean + self.variances.lift * self.slope(message, parent),
            shrinkage: 1.0 / (1.0 + message.precision * self.variances.lift),
        }
    }
}

impl VarianceComponents {
    /// The variance of a log rate at a node whose parent is known exactly.
    pub fn own_variance(self, shrinkage: f64, base_shrinkage: f64) -> f64 {
        self.lift * shrinkage + shrinkage * shrinkage * self.base * base_shrinkage
    }
}

/// Limits a Newton step to 1 on the log scale, since the linearisation holds only nearby.
pub fn step_towards(from: f64, to: f64) -> f64 {
    from + (to - from).clamp(-1.0, 1.0)
}
