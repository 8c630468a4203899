//! One row of a keyword report.

use super::headings::{BROAD, EXACT, NEGATIVE, PAUSED, PHRASE, REMOVED};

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
    /// What the clicks cost together, or 0 if that is not known.
    pub cost: f64,
    /// Its bid in the report.
    pub current_bid: Option<f64>,
    /// Whether it runs.
    pub status: Status,
}

/// Whether a keyword runs. Each is further from that than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    /// It does, or the report does not say.
    #[default]
    Enabled,
    /// Its campaign or its ad group is paused.
    GroupPaused,
    /// It is paused itself.
    Paused,
    /// It is a negative keyword, or it, its campaign or its ad group is gone. It informs the model, and gets no bid.
    Removed,
}

fn has_any(cell: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| {
        cell.as_bytes().windows(part.len()).any(|window| {
            window[0] | 0x20 == part.as_bytes()[0] | 0x20
                && window.eq_ignore_ascii_case(part.as_bytes())
        })
    })
}

impl Status {
    pub(super) fn of(cell: &str) -> Self {
        match cell {
            _ if has_any(cell, REMOVED) => Self::Removed,
            _ if has_any(cell, PAUSED) => Self::Paused,
            _ => Self::Enabled,
        }
    }
}

/// A keyword without the brackets or quotes that show its match type, and that type if they do.
pub(super) fn unmarked(text: &str) -> (&str, Option<&'static str>) {
    let inside =
        |open, close| text.strip_prefix(open).and_then(|rest: &str| rest.strip_suffix(close));
    let marked = inside('[', ']')
        .map(|bare| (bare, Some("Exact")))
        .or_else(|| Some((inside('"', '"')?, Some("Phrase"))));
    marked.unwrap_or((text, None))
}

/// Such a keyword keeps ads from showing, and takes no bid.
pub(super) fn is_negative(match_type: &str) -> bool {
    has_any(match_type, NEGATIVE)
}

/// As the platforms' imports spell it, or else as it is.
pub(super) fn in_english(match_type: &str) -> &str {
    let known = [(EXACT, "Exact"), (PHRASE, "Phrase"), (BROAD, "Broad")];
    known
        .into_iter()
        .find(|(parts, _)| has_any(match_type, parts))
        .filter(|_| !is_negative(match_type))
        .map_or(match_type, |found| found.1)
}

impl Keyword {
    /// Its text and its match type, as an upload has them.
    pub(super) fn criterion(&self) -> (&str, &str) {
        let (text, marked) = unmarked(&self.text);
        (
            text,
            if self.match_type.is_empty() {
                marked.unwrap_or_default()
            } else {
                in_english(&self.match_type)
            },
        )
    }
}
