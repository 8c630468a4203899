//! Text in a cell, kept as text by a spreadsheet and by our own reader.

use std::borrow::Cow;

/// What spreadsheets and ad platforms call a total.
const TOTALS: &[&str] = &[
    "total",
    "totals",
    "grand total",
    "subtotal",
    "gesamt",
    "gesamtergebnis",
    "gesamtsumme",
    "zwischensumme",
    "total général",
    "sous-total",
    "total general",
    "total geral",
    "totale",
    "totale complessivo",
    "totaal",
    "eindtotaal",
    "totalt",
    "razem",
    "Итого",
    "合計",
    "总计",
    "총계",
];

/// "Total", "Total: Account", "Total - all", and the like.
pub fn is_total(cell: &str) -> bool {
    let cell = cell.trim();
    let first = cell.bytes().next().map(|byte| byte.to_ascii_lowercase());
    let rests = TOTALS.iter().filter(|word| word.bytes().next() == first).filter_map(|word| {
        cell.split_at_checked(word.len()).filter(|parts| parts.0.eq_ignore_ascii_case(word))
    });
    rests.map(|parts| parts.1).any(|rest| {
        let words = rest.trim_start();
        rest.is_empty()
            || words.starts_with([':', '：'])
            || (words.len() < rest.len() && words.starts_with(['-', '–', '—']))
    })
}

/// As [`guard`], for a file that another program reads: it leaves all else as it is.
pub fn guard_formula(text: &str) -> Cow<'_, str> {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { guard(text) } else { text.into() }
}

fn needs_guard(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['=', '+', '-', '@', '–', '—']) || text != text.trim() || is_total(text)
}

/// Puts an apostrophe before text that would be taken for a formula, or read back as something else.
pub fn guard(text: &str) -> Cow<'_, str> {
    if needs_guard(text) { format!("'{text}").into() } else { text.into() }
}

/// Yes or no, as programs and spreadsheets write them.
pub fn flag(cell: &str) -> Option<bool> {
    const WORDS: [[&str; 9]; 2] = [
        ["false", "no", "n", "f", "falsch", "faux", "falso", "onwaar", "nein"],
        ["true", "yes", "y", "t", "wahr", "vrai", "verdadero", "waar", "ja"],
    ];
    let words = WORDS.iter().take(if cell.starts_with(char::is_alphabetic) { 2 } else { 0 });
    words
        .zip([false, true])
        .find(|(words, _)| words.iter().any(|word| word.eq_ignore_ascii_case(cell)))
        .map(|found| found.1)
}

pub fn text(cell: &str) -> &str {
    if cell
        .bytes()
        .next()
        .zip(cell.bytes().next_back())
        .is_some_and(|ends| ends.0.is_ascii_alphanumeric() && ends.1.is_ascii_graphic())
    {
        return cell;
    }
    match cell.strip_prefix('\'') {
        Some(guarded) if needs_guard(guarded) => guarded,
        _ if cell.trim().chars().all(|c| "-–—".contains(c)) => "",
        _ => cell.trim(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn guarded_text_is_no_formula_and_reads_back(original in "([ '=+@\t—a-]|Total:?){0,4}") {
            let cell = guard(&original);
            prop_assert!(!cell.starts_with(['=', '+', '-', '@', '\t']) && !is_total(&cell));
            prop_assert_eq!(text(&cell), &original);
        }
    }
}
