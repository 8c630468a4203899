//! An account as the fit and the writers see it.

use super::{Currency, Keyword, Platform};

/// The fields of an [`Account`](super::Account), borrowed.
#[derive(Clone, Copy)]
pub struct AccountView<'a> {
    pub levels: &'a [String],
    pub kind: &'a String,
    pub groups: &'a [Vec<String>],
    pub id_names: &'a [(&'static str, &'static str)],
    pub keywords: &'a [Keyword],
    pub platform: Platform,
    pub currency: &'a Currency,
}

impl AccountView<'_> {
    /// The clicks and the conversions of all keywords.
    pub fn totals(self) -> (f64, f64) {
        let keywords = self.keywords.iter();
        keywords
            .fold((0.0, 0.0), |sum, keyword| (sum.0 + keyword.clicks, sum.1 + keyword.conversions))
    }
}
