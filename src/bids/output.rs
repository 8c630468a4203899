//! A fit as JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rayon::prelude::*;
use serde::Serialize;

use super::view::AccountView;
use super::{Estimate, Status};

const ROWS_AT_ONCE: usize = 8_192;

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
    let add_row = |mut text: Vec<u8>, i: usize| {
        let (keyword, estimate) = (&account.keywords[i], &estimates[i]);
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
        text.extend(if i == 0 { "\n" } else { ",\n" }.bytes());
        serde_json::to_writer(&mut text, &row).map(|()| text)
    };
    for start in (0..estimates.len()).step_by(ROWS_AT_ONCE) {
        let rows = (start..estimates.len().min(start + ROWS_AT_ONCE)).into_par_iter();
        rows.try_fold(Vec::new, add_row)
            .collect::<Result<Vec<_>, _>>()?
            .iter()
            .try_for_each(|text| to.write_all(text))?;
    }
    writeln!(to, "\n]}}")
}
