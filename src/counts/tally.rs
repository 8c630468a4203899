//! Exposures, conversions and their value, added up.

use crate::base::{Result, limits, require};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub exposures: u64,
    pub conversions: u64,
    /// The sum of each converting visitor's value, and of its square.
    pub value: f64,
    pub value_square: f64,
}

/// Counts that are taken back: converters by a refund, and either kind by an import that replaces another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Withdrawn {
    pub conversions: u64,
    pub exposures: u64,
}

impl Tally {
    pub const EXPOSURE: Self = Self::of(0, 1);

    pub const fn of(conversions: u64, exposures: u64) -> Self {
        Self { exposures, conversions, value: 0.0, value_square: 0.0 }
    }

    /// Checks that some set of visitors could have given these counts.
    pub fn validate(self, max_value: Option<f64>) -> Result<()> {
        let Self { exposures, conversions, value, value_square } = self;
        require(exposures <= limits::IMPORTED_COUNT, "exposure_count", || {
            format!("{exposures} is above the limit of 1e12")
        })?;
        require(conversions <= exposures, "conversion_count", || {
            format!("{conversions} conversions are more than the {exposures} exposures")
        })?;
        let Some(max) = max_value else {
            return require(value == 0.0 && value_square == 0.0, "value_sum", || {
                "applies only to a value goal, or to a metric of that kind".into()
            });
        };
        // Sums that passed through a spreadsheet have lost their last digits.
        let (count, slack) = (conversions as f64, 1.0 + 1e-4);
        require(value >= 0.0 && value <= count * max * slack, "value_sum", || {
            format!("{value} cannot come from {conversions} conversions worth 0 to {max} each")
        })?;
        let possible =
            value * value <= value_square * count * slack && value_square <= value * max * slack;
        require(possible && value_square >= 0.0, "value_square_sum", || {
            format!(
                "{value_square} cannot be the sum of the squares of {conversions} values that add up to {value}"
            )
        })
    }

    /// With the last converters goes what rounding has left of their values.
    pub fn withdraw(&mut self, Withdrawn { conversions, exposures }: Withdrawn) {
        self.exposures = self.exposures.saturating_sub(exposures);
        self.conversions = self.conversions.saturating_sub(conversions);
        if self.conversions == 0 || self.value <= 0.0 {
            (self.value, self.value_square) = (0.0, 0.0);
        }
    }

    /// What a sample of 1 in `factor` stands for.
    pub fn scaled(self, factor: f64) -> Self {
        let [conversions, exposures] =
            [self.conversions, self.exposures].map(|count| (count as f64 * factor).round() as u64);
        Self {
            exposures,
            conversions,
            value: self.value * factor,
            value_square: self.value_square * factor,
        }
    }

    /// What is left of it without its `part`.
    pub fn without(mut self, part: Self) -> Self {
        self += Self { value: -part.value, value_square: -part.value_square, ..Self::default() };
        self.withdraw(Withdrawn { conversions: part.conversions, exposures: part.exposures });
        self
    }

    /// What to add and to withdraw to get from `old` to this.
    pub fn since(self, old: Self) -> (Self, Withdrawn) {
        let gained = Self::of(
            self.conversions.saturating_sub(old.conversions),
            self.exposures.saturating_sub(old.exposures),
        );
        (
            Self {
                value: self.value - old.value,
                value_square: self.value_square - old.value_square,
                ..gained
            },
            Withdrawn {
                conversions: old.conversions.saturating_sub(self.conversions),
                exposures: old.exposures.saturating_sub(self.exposures),
            },
        )
    }

    pub fn unconverted(self) -> u64 {
        self.exposures.saturating_sub(self.conversions)
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.exposures = self.exposures.saturating_add(other.exposures);
        self.conversions = self.conversions.saturating_add(other.conversions);
        self.value += other.value;
        self.value_square += other.value_square;
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut sum = Self::default();
        tallies.for_each(|tally| sum += tally);
        sum
    }
}
