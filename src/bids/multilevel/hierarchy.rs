//! A tree of groups, each normal around its parent, and exact inference in it.

/// The root is node 0, and a parent comes before its children.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    parents: Vec<usize>,
    depths: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Normal {
    pub mean: f64,
    pub variance: f64,
}

/// The likelihood `exp(shift * x - precision * x^2 / 2)`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Site {
    pub precision: f64,
    pub shift: f64,
}

impl Site {
    /// The likelihood for the mean of a normal with this `variance`, once `x` is integrated out.
    fn blurred(self, variance: f64) -> Self {
        let share = 1.0 / (1.0 + variance * self.precision);
        Self { precision: share * self.precision, shift: share * self.shift }
    }
}

impl Normal {
    pub fn given(self, site: Site) -> Self {
        let variance = self.variance / (1.0 + self.variance * site.precision);
        Self { mean: variance * (self.mean / self.variance + site.shift), variance }
    }

    /// The log of the mean of `site` over this distribution.
    pub fn log_mean(self, site: Site) -> f64 {
        let after = self.given(site);
        let square = |normal: Self| normal.mean.powi(2) / normal.variance;
        ((after.variance / self.variance).ln() + square(after) - square(self)) / 2.0
    }
}

impl Default for Hierarchy {
    fn default() -> Self {
        Self { parents: vec![0], depths: vec![0] }
    }
}

impl Hierarchy {
    /// Adds a node below `parent`, and returns it.
    pub fn add(&mut self, parent: usize) -> usize {
        self.parents.push(parent);
        self.depths.push(self.depths[parent] + 1);
        self.parents.len() - 1
    }

    pub fn nodes(&self) -> usize {
        self.parents.len()
    }

    /// The number of levels below the root.
    pub(super) fn levels(&self) -> usize {
        self.depths.iter().copied().max().unwrap_or(0)
    }

    /// Each node's cavity distribution (its posterior without its own subtree), and the log marginal
    /// likelihood of `sites`. `spreads` has the standard deviation at each depth, the root's first.
    pub(super) fn infer(&self, spreads: &[f64], sites: &[Site]) -> (Vec<Normal>, f64) {
        let variance = |node: usize| spreads[self.depths[node]].powi(2);
        let (mut below, mut log_evidence) = (sites.to_vec(), 0.0);
        for node in (0..self.nodes()).rev() {
            log_evidence += Normal { mean: 0.0, variance: variance(node) }.log_mean(below[node]);
            if node > 0 {
                let (message, parent) = (below[node].blurred(variance(node)), self.parents[node]);
                below[parent].precision += message.precision;
                below[parent].shift += message.shift;
            }
        }
        let mut outside = vec![Normal { mean: 0.0, variance: variance(0) }; self.nodes()];
        for node in 1..self.nodes() {
            let (own, parent) = (below[node].blurred(variance(node)), self.parents[node]);
            let Site { precision, shift } = below[parent];
            let rest =
                Site { precision: (precision - own.precision).max(0.0), shift: shift - own.shift };
            outside[node] = outside[parent].given(rest);
            outside[node].variance += variance(node);
        }
        (outside, log_evidence)
    }
}
