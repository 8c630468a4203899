//! A fit as JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::view::AccountView;
use super::{Estimate, Status};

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
    status: Status,
    current_bid: Option<f64>,
    #[serde(flatten)]
    estimate: &'a Estimate,
}

/// Without the error that adding fractions leaves in the last digits.
pub fn tidy(count: f64) -> f64 {
    (count * 1e6).round() / 1e6
}

fn json_count(count: f64) -> serde_json::Value {
    if tidy(count).fract() == 0.0 { (tidy(count) as u64).into() } else { tidy(count).into() }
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
            status: keyword.status,
            current_bid: keyword.current_bid,
            estimate,
        };
        to.write_all(if i == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut to, &row)?;
    }
    writeln!(to, "\n]}}")
}
