//! A fit as a table for people, in the terminal or in a page.

use serde::Serialize;

use super::view::AccountView;
use super::{Estimate, Keyword, Status};
use crate::figures::{amount, count, lift, percent};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Text,
    Money,
    Count,
    Rate,
    Change,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Value {
    Text(String),
    Number(f64),
    Nothing,
}

#[derive(Serialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
}

#[derive(Serialize)]
pub struct Listing {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Value>>,
    decimals: usize,
}

impl Listing {
    /// The `most` rows whose bids change most, and then those with the most clicks. Empty columns are left out.
    pub fn of(account: AccountView<'_>, estimates: &[Estimate], most: usize) -> Self {
        let change = |i: usize| {
            estimates[i]
                .bid
                .zip(account.keywords[i].current_bid)
                .map_or(-1.0, |(new, old)| (new - old).abs())
        };
        let mut order: Vec<(f64, f64, usize)> =
            (0..estimates.len()).map(|i| (change(i), account.keywords[i].clicks, i)).collect();
        order.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
        let cells = |keyword: &Keyword, estimate: &Estimate| {
            let text = |text: &str| {
                (
                    Kind::Text,
                    if text.is_empty() { Value::Nothing } else { Value::Text(text.into()) },
                )
            };
            let number = |kind, number: Option<f64>| {
                (
                    kind,
                    number.map_or(Value::Nothing, |number| {
                        Value::Number(if kind == Kind::Rate {
                            (number * 1e7).round() / 1e7
                        } else {
                            (number * 1e4).round() / 1e4
                        })
                    }),
                )
            };
            let status = match keyword.status {
                Status::Enabled => "",
                Status::GroupPaused => "group paused",
                Status::Paused => "paused",
                Status::Removed => "removed",
            };
            [
                (account.kind.as_str(), text(&keyword.text)),
                ("Bid", number(Kind::Money, estimate.bid)),
                ("Current", number(Kind::Money, keyword.current_bid)),
                (
                    "Change",
                    number(
                        Kind::Change,
                        estimate.bid.zip(keyword.current_bid).map(|(new, old)| new / old - 1.0),
                    ),
                ),
                ("Estimate", number(Kind::Money, estimate.estimated_bid)),
                ("Bound by", text(&estimate.rule)),
                ("Group", text(&account.groups[keyword.group].join(" / "))),
                ("Match", text(super::keyword::in_english(&keyword.match_type))),
                ("Clicks", number(Kind::Count, Some(keyword.clicks))),
                ("Conv.", number(Kind::Count, Some(keyword.conversions))),
                ("Rate", number(Kind::Rate, Some(estimate.rate))),
                ("95% from", number(Kind::Rate, Some(estimate.rate_low))),
                ("95% to", number(Kind::Rate, Some(estimate.rate_high))),
                ("At confidence", number(Kind::Rate, Some(estimate.rate_at_confidence))),
                (
                    "Own data",
                    number(Kind::Rate, Some((estimate.own_data_weight * 100.0).round() / 100.0)),
                ),
                ("Status", text(status)),
                ("Note", text(&estimate.note)),
            ]
        };
        let all: Vec<_> = order
            .iter()
            .take(most)
            .map(|&(.., i)| cells(&account.keywords[i], &estimates[i]))
            .collect();
        let is_used: Vec<bool> = (0..all[0].len())
            .map(|column| all.iter().any(|row| !matches!(row[column].1.1, Value::Nothing)))
            .collect();
        let columns = all[0]
            .iter()
            .zip(&is_used)
            .filter(|pair| *pair.1)
            .map(|((name, (kind, _)), _)| Column { name: (*name).into(), kind: *kind })
            .collect();
        let values = |row: [(&str, (Kind, Value)); 17]| {
            row.into_iter()
                .zip(&is_used)
                .filter(|pair| *pair.1)
                .map(|((_, (_, value)), _)| value)
                .collect()
        };
        Self {
            columns,
            rows: all.into_iter().map(values).collect(),
            decimals: account.currency.decimals(),
        }
    }

    /// The rows, as text.
    pub fn texts(&self) -> impl Iterator<Item = Vec<String>> {
        let text = |(value, column): (&Value, &Column)| match (value, column.kind) {
            (Value::Nothing, _) => String::new(),
            (Value::Text(text), _) => text.clone(),
            (&Value::Number(number), Kind::Money) => format!("{number:.*}", self.decimals),
            (&Value::Number(number), Kind::Rate) => percent(number),
            (&Value::Number(number), Kind::Change) => lift(number),
            (&Value::Number(number), _) if number.fract() == 0.0 => count(number as u64),
            (&Value::Number(number), _) => amount(number),
        };
        self.rows.iter().map(move |row| row.iter().zip(&self.columns).map(text).collect())
    }
}
