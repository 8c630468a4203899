//! One row of a keyword report.

/// One keyword's totals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keyword {
    /// Its place in [`Account::groups`](super::Account::groups).
    pub group: usize,
    /// The keyword itself.
    pub text: String,
    /// Empty if the report has none.
    pub match_type: String,
    /// In the order of [`Account::id_names`](super::Account::id_names).
    pub ids: Vec<String>,
    /// Trials.
    pub clicks: f64,
    /// Successes, which may be fractions and may exceed the clicks.
    pub conversions: f64,
    /// What the conversions were worth together.
    pub value: f64,
}
