//! Bids as a table for a platform's import, in CSV or in a workbook.

use std::io::{self, Write};

use rust_xlsxwriter::Workbook;

use super::view::AccountView;
use super::{Estimate, Keyword, Platform, Status};
use crate::table::guard_formula;

pub enum Cell<'a> {
    Text(&'a str),
    /// With its decimals.
    Number(Option<f64>, usize),
    Count(f64),
}

use Cell::{Count, Number, Text};

type Rows<'a> = Box<dyn Iterator<Item = Vec<Cell<'a>>> + 'a>;

/// The header, and the rows. With bids, a keyword that has none is left out.
pub fn rows<'a>(account: AccountView<'a>, estimates: &'a [Estimate]) -> Rows<'a> {
    let has_bids = estimates.iter().any(|estimate| estimate.estimated_bid.is_some());
    let wanted = move |(keyword, estimate): &(&Keyword, &Estimate)| {
        !has_bids || (estimate.bid.is_some() && !keyword.text.is_empty())
    };
    let keywords = account.keywords.iter().zip(estimates).filter(wanted);
    match account.platform {
        Platform::Microsoft if has_bids && account.kind == "Keyword" => {
            for_microsoft(account, keywords)
        }
        _ => for_google(account, keywords, has_bids),
    }
}

/// An empty status leaves the keyword as it is.
fn status(keyword: &Keyword) -> Cell<'_> {
    Text(if keyword.status == Status::Paused { "Paused" } else { "" })
}

/// Editor's columns come first. It passes over the others, which are for whoever checks the bids.
fn for_google<'a>(
    account: AccountView<'a>,
    keywords: impl Iterator<Item = (&'a Keyword, &'a Estimate)> + 'a,
    has_bids: bool,
) -> Rows<'a> {
    let criterion = move |keyword: &'a Keyword| {
        if account.kind == "Keyword" { keyword.criterion() } else { (&*keyword.text, "") }
    };
    let any = |is_so: &dyn Fn(&'a Keyword) -> bool| account.keywords.iter().any(is_so);
    let (has_match_type, has_status) = (
        any(&|keyword| !criterion(keyword).1.is_empty()),
        any(&|keyword| keyword.status == Status::Paused),
    );
    let header = (account.levels.iter().chain([account.kind]).map(String::as_str))
        .chain(has_match_type.then_some("Match type"))
        .chain(account.id_names.iter().map(|name| name.1))
        .chain(has_bids.then_some("Max CPC"))
        .chain(has_status.then_some("Status"))
        .chain([
            "Clicks",
            "Conversions",
            "Rate",
            "Rate low",
            "Rate high",
            "Rate at confidence",
            "Own data weight",
            "Note",
        ])
        .chain(["Previous bid", "Estimated bid", "Bound by"].into_iter().filter(|_| has_bids));
    let row = move |(keyword, estimate): (&'a Keyword, &'a Estimate)| {
        let ((text, match_type), money) =
            (criterion(keyword), |amount| Number(amount, account.currency.decimals()));
        let Estimate { rate, rate_low, rate_high, rate_at_confidence, own_data_weight, .. } =
            *estimate;
        (account.groups[keyword.group]
            .iter()
            .map(String::as_str)
            .chain([text])
            .chain(has_match_type.then_some(match_type)))
        .chain(keyword.ids.iter().map(String::as_str))
        .map(Text)
        .chain(has_bids.then(|| money(estimate.bid)))
        .chain(has_status.then(|| status(keyword)))
        .chain([keyword.clicks, keyword.conversions].map(Count))
        .chain(
            [rate, rate_low, rate_high, rate_at_confidence, own_data_weight]
                .map(|rate| Number(Some(rate), 7)),
        )
        .chain([Text(&estimate.note)])
        .chain(
            [money(keyword.current_bid), money(estimate.estimated_bid), Text(&estimate.rule)]
                .into_iter()
                .filter(|_| has_bids),
        )
        .collect()
    };
    Box::new([header.map(Text).collect()].into_iter().chain(keywords.map(row)))
}

fn for_microsoft<'a>(
    account: AccountView<'a>,
    keywords: impl Iterator<Item = (&'a Keyword, &'a Estimate)> + 'a,
) -> Rows<'a> {
    let header = [
        "Type",
        "Status",
        "Id",
        "Parent Id",
        "Campaign",
        "Ad Group",
        "Keyword",
        "Match Type",
        "Bid",
        "Name",
    ];
    let version = ["Format Version", "", "", "", "", "", "", "", "", "6.0"];
    let row = move |(keyword, estimate): (&'a Keyword, &'a Estimate)| {
        let id = |name: &str| {
            account
                .id_names
                .iter()
                .position(|own| own.0 == name)
                .map_or("", |index| keyword.ids[index].trim_matches(['[', ']']))
        };
        let level = |name: &str| {
            account
                .levels
                .iter()
                .position(|own| own.eq_ignore_ascii_case(name))
                .map_or("", |depth| &account.groups[keyword.group][depth])
        };
        let ((text, match_type), bid) =
            (keyword.criterion(), Number(estimate.bid, account.currency.decimals()));
        let names = [
            id("keywordId"),
            id("adGroupId"),
            level("Campaign"),
            level("Ad group"),
            text,
            match_type,
        ]
        .map(Text);
        [Text("Keyword"), status(keyword)].into_iter().chain(names).chain([bid, Text("")]).collect()
    };
    Box::new(
        [header, version].into_iter().map(|cells| cells.map(Text).into()).chain(keywords.map(row)),
    )
}

pub fn write_csv(rows: Rows<'_>, mut to: impl Write) -> io::Result<()> {
    // Without this mark Excel reads the file in the system's old code page.
    to.write_all("\u{FEFF}".as_bytes())?;
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(to);
    for row in rows {
        writer.write_record(row.into_iter().map(|cell| match cell {
            Text(text) => guard_formula(text).into_owned(),
            Number(number, decimals) => {
                number.map(|number| format!("{number:.decimals$}")).unwrap_or_default()
            }
            Count(count) => super::output::tidy(count).to_string(),
        }))?;
    }
    writer.flush()
}

pub fn write_xlsx(rows: Rows<'_>, mut to: impl Write) -> io::Result<()> {
    let write = || {
        let mut workbook = Workbook::new();
        let sheet = workbook
            .add_worksheet_with_constant_memory()?
            .set_name("Bids")?
            .set_freeze_panes(1, 0)?;
        for (cells, row) in rows.zip(0..) {
            for (cell, column) in cells.into_iter().zip(0..) {
                let rounded = |number: f64, decimals| {
                    (number * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
                };
                match cell {
                    Text("") | Number(None, _) => continue,
                    Text(text) => sheet.write_string(row, column, text)?,
                    Number(Some(number), decimals) => {
                        sheet.write_number(row, column, rounded(number, decimals as i32))?
                    }
                    Count(count) => sheet.write_number(row, column, rounded(count, 6))?,
                };
            }
        }
        workbook.save_to_buffer()
    };
    to.write_all(&write().map_err(io::Error::other)?)
}
