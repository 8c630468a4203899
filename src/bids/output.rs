//! A fit as JSON, as CSV, and as the cells of a table for people.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::view::AccountView;
use super::{Estimate, Keyword};
use crate::figures::{amount, between, percent};
use crate::table::guard;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonRow<'a> {
    path: &'a [String],
    keyword: &'a str,
    match_type: &'a str,
    #[serde(flatten)]
    ids: BTreeMap<&'a str, &'a String>,
    clicks: serde_json::Value,
    conversions: serde_json::Value,
    #[serde(flatten)]
    estimate: &'a Estimate,
}

/// Without the error that adding fractions leaves in the last digits.
fn tidy(count: f64) -> f64 {
    (count * 1e6).round() / 1e6
}

fn json_count(count: f64) -> serde_json::Value {
    if tidy(count).fract() == 0.0 { (tidy(count) as u64).into() } else { tidy(count).into() }
}

/// Platforms take whole cents, and no bid of nothing.
fn money(bid: f64) -> String {
    format!("{:.2}", bid.max(0.01))
}

pub fn write_json(
    account: AccountView<'_>,
    estimates: &[Estimate],
    mut to: impl Write,
) -> io::Result<()> {
    let (clicks, conversions) = account.totals();
    let (clicks, conversions) = (json_count(clicks), json_count(conversions));
    write!(to, r#"{{"totals":{{"clicks":{clicks},"conversions":{conversions}}},"keywords":["#)?;
    for (i, (keyword, estimate)) in account.keywords.iter().zip(estimates).enumerate() {
        let row = JsonRow {
            path: &account.groups[keyword.group],
            keyword: &keyword.text,
            match_type: &keyword.match_type,
            ids: account.id_names.iter().map(|name| name.0).zip(&keyword.ids).collect(),
            clicks: json_count(keyword.clicks),
            conversions: json_count(keyword.conversions),
            estimate,
        };
        to.write_all(if i == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut to, &row)?;
    }
    writeln!(to, "\n]}}")
}

pub fn write_csv(
    account: AccountView<'_>,
    estimates: &[Estimate],
    mut to: impl Write,
) -> io::Result<()> {
    // Without this mark Excel reads the file in the system's old code page.
    to.write_all("\u{FEFF}".as_bytes())?;
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(to);
    let has_match_type = account.keywords.iter().any(|keyword| !keyword.match_type.is_empty());
    let has_bids = estimates.iter().any(|estimate| estimate.bid.is_some());
    let names = (account.levels.iter().chain([account.kind]).map(String::as_str))
        .chain(has_match_type.then_some("Match type"))
        .chain(account.id_names.iter().map(|name| name.1))
        .chain(has_bids.then_some("Max CPC"))
        .chain([
            "Clicks",
            "Conversions",
            "Rate",
            "Rate low",
            "Rate high",
            "Rate at confidence",
            "Own data weight",
            "Note",
        ]);
    writer.write_record(names.map(|name| guard(name).into_owned()))?;
    for (keyword, estimate) in account.keywords.iter().zip(estimates) {
        let match_type = keyword.match_type.trim_end_matches(" match");
        let texts =
            (account.groups[keyword.group].iter().chain([&keyword.text]).map(String::as_str))
                .chain(has_match_type.then_some(match_type))
                .chain(keyword.ids.iter().map(String::as_str));
        let Estimate { rate, rate_low, rate_high, rate_at_confidence, own_data_weight, .. } =
            *estimate;
        let rates = [rate, rate_low, rate_high, rate_at_confidence, own_data_weight];
        let cells = (texts.map(|text| guard(text).into_owned()))
            .chain(estimate.bid.map(money))
            .chain([keyword.clicks, keyword.conversions].map(|count| tidy(count).to_string()))
            .chain(rates.map(|rate| format!("{rate:.7}")))
            .chain([estimate.note.clone()]);
        writer.write_record(cells)?;
    }
    writer.flush()
}

/// A header and the rows of the `most` keywords with the most clicks. Text columns come first;
/// their number is returned too.
pub fn table(
    account: AccountView<'_>,
    estimates: &[Estimate],
    most: usize,
) -> (Vec<Vec<String>>, usize) {
    let mut order: Vec<usize> = (0..estimates.len()).collect();
    order.sort_by(|&a, &b| account.keywords[b].clicks.total_cmp(&account.keywords[a].clicks));
    let header = [
        "Group",
        account.kind,
        "Match",
        "Clicks",
        "Conv.",
        "Rate",
        "95% interval",
        "At confidence",
        "Own data",
        "Bid",
        "Note",
    ];
    let row = |&i: &usize| {
        let (Keyword { group, text, match_type, clicks, conversions, .. }, estimate) =
            (&account.keywords[i], &estimates[i]);
        let count = |count: f64| {
            if count.fract() == 0.0 { crate::figures::count(count as u64) } else { amount(count) }
        };
        vec![
            account.groups[*group].join(" / "),
            text.clone(),
            match_type.trim_end_matches(" match").into(),
            count(*clicks),
            count(*conversions),
            percent(estimate.rate),
            between(percent, estimate.rate_low, estimate.rate_high),
            percent(estimate.rate_at_confidence),
            format!("{:.0}%", estimate.own_data_weight * 100.0),
            estimate.bid.map(money).unwrap_or_default(),
            estimate.note.clone(),
        ]
    };
    let rows: Vec<Vec<String>> = order.iter().take(most).map(row).collect();
    let used: Vec<usize> =
        (0..header.len()).filter(|&i| rows.iter().any(|row| !row[i].is_empty())).collect();
    let rows = [header.map(String::from).to_vec()].into_iter().chain(rows);
    (
        rows.map(|row| used.iter().map(|&i| row[i].clone()).collect()).collect(),
        used.partition_point(|&i| i < 3),
    )
}
