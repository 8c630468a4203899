//! Where bids go, and in what money.

/// These have no smaller unit that the platforms take.
const WHOLE_CURRENCIES: &[&str] =
    &["CLP", "COP", "HUF", "IDR", "ISK", "JPY", "KRW", "PYG", "TWD", "UGX", "VND", "XAF", "XOF"];

/// Whose import an upload is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Platform {
    /// Google Ads Editor
    #[default]
    Google,
    /// Microsoft Advertising's bulk file
    Microsoft,
}

/// An ISO 4217 code, or empty if it is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Currency(pub String);

impl Currency {
    /// The one that an amount's sign or code shows, where that matters for rounding.
    pub(super) fn shown_in(amount: &str) -> Option<&'static str> {
        let signs = [("¥", "JPY"), ("￥", "JPY"), ("₩", "KRW")];
        let by_sign = signs
            .into_iter()
            .find(|(sign, _)| amount.contains(sign) && !amount.contains("CN"))
            .map(|found| found.1);
        by_sign.or_else(|| WHOLE_CURRENCIES.iter().copied().find(|code| amount.contains(code)))
    }

    pub(super) fn decimals(&self) -> usize {
        if WHOLE_CURRENCIES.contains(&self.0.as_str()) { 0 } else { 2 }
    }

    /// How many of its smallest units make one.
    pub(super) fn units(&self) -> f64 {
        10f64.powi(self.decimals() as i32)
    }
}
