//! The numbers of an experiment's metrics, and sets of them.

/// A metric's number within its experiment, never used twice. The default is the goal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MetricNo(pub u8);

impl MetricNo {
    pub const GOAL: Self = Self(0);
}

/// One bit for each number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MetricSet(pub u64);

impl MetricSet {
    pub const GOAL: Self = Self(1);
    pub const ALL: Self = Self(u64::MAX);

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, metric: MetricNo) -> bool {
        self.0 >> metric.0 & 1 == 1
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// In ascending order.
    pub fn iter(mut self) -> impl Iterator<Item = MetricNo> + Clone {
        std::iter::from_fn(move || {
            let lowest = (!self.is_empty()).then_some(MetricNo(self.0.trailing_zeros() as u8))?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }
}

impl FromIterator<MetricNo> for MetricSet {
    fn from_iter<I: IntoIterator<Item = MetricNo>>(metrics: I) -> Self {
        Self(metrics.into_iter().fold(0, |bits, metric| bits | 1 << metric.0))
    }
}
