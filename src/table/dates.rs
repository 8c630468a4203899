//! Dates and times, whose order of day and month is learned from the file. Without a zone they are UTC.

use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use super::{Row, Table};
use crate::base::{Result, Timestamp};

const PLAIN: &[&str] = &[
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d.%m.%y",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%a, %b %d, %Y",
    "%A, %B %d, %Y",
];
const DAY_FIRST: &[&str] = &["%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y"];
const MONTH_FIRST: &[&str] = &["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y"];
const TIMES: &[&str] =
    &["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p", "T%H:%M", "T%H:%M:%S%.f"];

fn parse(dates: &[&str], cell: &str) -> Option<Timestamp> {
    let cell = cell.trim_end_matches(" UTC");
    let mut formats =
        dates.iter().flat_map(|date| TIMES.iter().map(move |time| format!("{date}{time}")));
    formats.find_map(|format| {
        let time = strtime::parse(format, cell)
            .ok()?
            .to_datetime()
            .ok()
            .filter(|time| time.year() >= 1970)?;
        Some(Timestamp(TimeZone::UTC.to_timestamp(time).ok()?.as_millisecond()))
    })
}

fn parse_plain(cell: &str) -> Option<Timestamp> {
    let month = || (cell.len() == "2027-03".len()).then(|| parse(PLAIN, &format!("{cell}-01")))?;
    cell.parse().ok().or_else(|| parse(PLAIN, cell)).or_else(month)
}

/// Whether it starts with two short numbers, of which either could be the month.
fn has_open_order(cell: &str) -> bool {
    let is_short = |part: &&str| {
        (1..=2).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
    };
    cell.split(['/', '-']).take(2).filter(is_short).count() == 2
}

/// Reads one column of times.
pub struct Dates {
    column: usize,
    /// The orders of day and month that every cell allows.
    orders: Vec<&'static [&'static str]>,
}

impl Dates {
    pub fn learn(table: &Table<'_>, column: usize) -> Result<Self> {
        let mut orders = vec![DAY_FIRST, MONTH_FIRST];
        let mut last = String::new();
        table.each(|row| {
            let cell = row.text(column);
            if orders.len() > 1 && has_open_order(cell) && cell != last {
                cell.clone_into(&mut last);
                let fitting: Vec<_> =
                    orders.iter().copied().filter(|order| parse(order, cell).is_some()).collect();
                if !fitting.is_empty() {
                    orders = fitting;
                }
            }
            Ok(())
        })?;
        Ok(Self { column, orders })
    }

    pub fn read(&self, row: &Row<'_>) -> Result<Option<Timestamp>> {
        self.read_as_of(row, row.text(self.column))
    }

    /// Reads a `cell` of the column. An error names `row`.
    pub fn read_as_of(&self, row: &Row<'_>, cell: &str) -> Result<Option<Timestamp>> {
        if cell.is_empty() {
            return Ok(None);
        } else if !has_open_order(cell)
            && let Some(time) = parse_plain(cell)
        {
            return Ok(Some(time));
        }
        let mut readings: Vec<Timestamp> =
            self.orders.iter().filter_map(|order| parse(order, cell)).collect();
        readings.dedup();
        let fault = match readings[..] {
            [time] => return Ok(Some(time)),
            [] => "is not a date",
            _ => "may have the day or the month first",
        };
        Err(row.refuse(
            self.column,
            format!("{cell:.60?} {fault}; write it as 2027-03-01 or 2027-03-01T09:00:00Z"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cells: &[&str]) -> Result<Vec<String>> {
        let text = format!("day;n\n{};1\n", cells.join(";1\n"));
        let table = Table::find(&text, &[&["day"]])?.with_columns(vec![], vec![1]);
        let dates = Dates::learn(&table, 0)?;
        let mut times = Vec::new();
        table.each(|row| dates.read(row).map(|time| times.push(time.unwrap().to_string())))?;
        Ok(times)
    }

    #[test]
    fn a_date_is_the_same_however_it_is_spelt() {
        for cell in [
            "2026-03-14",
            "14.03.2026",
            "3/14/2026",
            "14/3/26",
            "14 Mar 2026",
            "March 14, 2026",
            "14-Mar-26",
            "20260314",
            "2026-03-14T01:00:00+01:00",
            "3/14/2026 12:00 AM",
        ] {
            assert_eq!(read(&[cell]).unwrap(), ["2026-03-14T00:00:00Z"], "{cell}");
        }
    }

    #[test]
    fn day_and_month_are_told_apart_by_the_column_or_not_at_all() {
        assert_eq!(read(&["1/2/2026", "13/2/2026"]).unwrap()[0], "2026-02-01T00:00:00Z");
        let error = read(&["1/1/2026", "1/2/2026"]).unwrap_err().to_string();
        assert!(error.contains("line 3") && error.contains("day or the month"), "{error}");
    }
}
