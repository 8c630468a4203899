//! Tables as people save them: in any common encoding and with any common separator, below titles
//! and above totals.

mod cell;
mod dates;
mod file;
pub mod names;
mod numbers;
mod stream;
mod totals;
mod workbook;

use std::io::Read;

use csv::StringRecord;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};

pub use cell::{guard, guard_formula};
pub use dates::Dates;
pub use file::{read_table, read_text};
pub use numbers::{Decimal, Numbers};
pub use stream::read_log;
pub use totals::survey;

use crate::base::{Error, Result};
use crate::figures::counted;

const TOTALS_NAMED: u64 = 5;
const SEPARATORS: [u8; 4] = *b",\t;|";
/// The header is among this many rows at the top.
const TOP_ROWS: usize = 50;

/// Names differ in case, accents, spacing and punctuation from one export to the next.
fn plain(name: &str) -> String {
    name.nfkd().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The same for two spellings of a name that differ only in case, spacing or Unicode form.
pub fn folded(name: &str) -> String {
    let mut folded = String::with_capacity(name.len());
    fold_into(&mut folded, name);
    folded
}

/// Appends that to `text`.
pub fn fold_into(text: &mut String, name: &str) {
    let start = text.len();
    // Most names are ASCII words with single spaces.
    let is_plain = |bytes: &[u8]| {
        bytes.iter().all(|byte| (b' '..=b'~').contains(byte))
            && bytes.windows(2).all(|pair| pair != b"  ")
    };
    if is_plain(name.as_bytes()) {
        text.push_str(name.trim_ascii());
        return text[start..].make_ascii_lowercase();
    }
    for word in name.split_whitespace() {
        text.extend((text.len() > start).then_some(' '));
        if word.is_ascii() {
            text.push_str(word)
        } else if is_nfkc_quick(word.chars()) == IsNormalized::Yes {
            text.push_str(&word.to_lowercase())
        } else {
            text.push_str(&word.nfkc().collect::<String>().to_lowercase())
        }
    }
    text[start..].make_ascii_lowercase();
}

/// "Cost" of "Cost (USD)".
fn without_unit(name: &str) -> &str {
    let is_unit = |unit: &str| {
        (unit.len() == 3 && unit.bytes().all(|byte| byte.is_ascii_uppercase()))
            || unit == "Informational only"
    };
    name.trim()
        .strip_suffix(')')
        .and_then(|name| name.rsplit_once('('))
        .filter(|parts| is_unit(parts.1))
        .map_or(name, |parts| parts.0)
}

/// The column with the first of `names` that the header has.
fn find(header: &StringRecord, names: &[&str]) -> Option<usize> {
    let exact = |name: &str| header.iter().position(|cell| cell.trim() == name);
    let cells: Vec<String> = header.iter().map(|cell| plain(without_unit(cell))).collect();
    let loose = |name: String| cells.iter().position(|cell| !name.is_empty() && *cell == name);
    names.iter().find_map(|name| exact(name).or_else(|| loose(plain(without_unit(name)))))
}

fn csv_reader<R: Read>(source: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16)
        .from_reader(source)
}

pub struct Table<'a> {
    text: &'a str,
    separator: u8,
    header: StringRecord,
    /// The columns that say what a row is about, widest first, and those that hold its counts.
    labels: Vec<usize>,
    counts: Vec<usize>,
    outline: Outline,
    /// Only the rows with these folded values are read.
    filters: Vec<(usize, String)>,
}

/// What only the whole of a table shows.
#[derive(Default)]
struct Outline {
    /// The numbers of the records that add up others, in order.
    totals: Vec<u64>,
    /// The labels that a pivot table writes only in the first row of each group.
    carried: Vec<usize>,
}

/// What was read of a table, and what was not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// The rows of data.
    pub rows: u64,
    /// The rows of totals, and the lines of the first few.
    pub totals: (u64, Vec<usize>),
    /// Titles, footers and the like.
    pub notes: u64,
    /// The rows of data that were not asked for.
    pub unwanted: u64,
}

impl std::fmt::Display for Reading {
    fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { rows, totals: (totals, lines), notes, unwanted } = self;
        let more = if *totals > lines.len() as u64 { ", ..." } else { "" };
        let lines = lines.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let skipped = [
            (*totals, format!("{} (line {lines}{more})", counted(*totals, "total"))),
            (*notes, format!("{} of titles or notes", counted(*notes, "line"))),
            (*unwanted, counted(*unwanted, "other row")),
        ];
        let skipped: Vec<String> =
            skipped.into_iter().filter(|kind| kind.0 > 0).map(|kind| kind.1).collect();
        let skipped = if skipped.is_empty() { "nothing".into() } else { skipped.join(" and ") };
        write!(to, "Read {}, and skipped {skipped}.", counted(*rows, "row"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RowKind {
    Blank,
    Note,
    Total,
    Data,
}

impl<'a> Table<'a> {
    /// Finds the header: the first row with one of the names from each list in `required`.
    pub fn find(text: &'a str, required: &[&[&str]]) -> Result<Self> {
        let table = Self::locate(text, required)?;
        required.iter().try_for_each(|names| table.require(names).map(drop))?;
        Ok(table)
    }

    /// Takes for the header the row that has names from the most of the lists in `wanted`.
    pub fn locate(text: &'a str, wanted: &[&[&str]]) -> Result<Self> {
        let top = |separator| {
            csv_reader(text.as_bytes(), separator)
                .into_records()
                .take(TOP_ROWS)
                .flatten()
                .map(move |row| (separator, row))
        };
        let best = SEPARATORS.into_iter().flat_map(top).min_by_key(|(_, row)| {
            let fit = wanted.iter().filter(|names| find(row, names).is_some()).count();
            let width = if fit < wanted.len() {
                row.iter().filter(|cell| !cell.is_empty()).count()
            } else {
                0
            };
            (std::cmp::Reverse((fit, width)), row.position().map(csv::Position::byte))
        });
        let (separator, header) = best.ok_or_else(|| Error::invalid("file", "is empty"))?;
        let (labels, counts, outline, filters) = Default::default();
        Ok(Self { text, separator, header, labels, counts, outline, filters })
    }

    pub fn column(&self, names: &[&str]) -> Option<usize> {
        find(&self.header, names)
    }

    pub fn require(&self, names: &[&str]) -> Result<usize> {
        self.require_or(names, "")
    }

    /// The error says that `flag` names another column.
    pub fn require_or(&self, names: &[&str], flag: &str) -> Result<usize> {
        self.column(names).ok_or_else(|| {
            if self.text.contains('\0') {
                return Error::invalid(
                    "file",
                    "is neither text nor a workbook; unpack it, or save it as CSV",
                );
            }
            let found: Vec<String> =
                self.header.iter().take(60).map(|name| format!("{:.40?}", name.trim())).collect();
            let hint = if flag.is_empty() {
                String::new()
            } else {
                format!("; say which to use with {flag}")
            };
            Error::invalid(
                "header",
                format!("has no column {:?}; its columns are {}{hint}", names[0], found.join(", ")),
            )
        })
    }

    pub fn name(&self, column: usize) -> &str {
        self.header[column].trim()
    }

    pub fn width(&self) -> usize {
        self.header.len()
    }

    /// Says which columns matter, so that rows of data can be told from totals and notes.
    pub fn with_columns(self, labels: Vec<usize>, counts: Vec<usize>) -> Self {
        Self { labels, counts, ..self }
    }

    /// From now on, reads only the rows that have `value` in `column`.
    pub fn keep_only(&mut self, column: usize, value: &str) {
        self.filters.push((column, folded(value)));
    }

    /// Hands `visit` the rows of data.
    pub fn each(&self, visit: impl FnMut(&Row<'_>) -> Result<()>) -> Result<Reading> {
        self.stream(self.text.as_bytes(), visit)
    }

    /// The same for a `source` whose top is this table's text.
    pub fn stream(
        &self,
        source: impl Read,
        mut visit: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<Reading> {
        let (mut reading, mut totals) = (Reading::default(), self.outline.totals.iter().peekable());
        self.scan(source, |row, kind| {
            match if totals.next_if_eq(&&row.number()).is_some() { RowKind::Total } else { kind } {
                RowKind::Blank => {}
                RowKind::Note => reading.notes += 1,
                RowKind::Total => {
                    reading.totals.0 += 1;
                    reading.totals.1.extend((reading.totals.0 <= TOTALS_NAMED).then(|| row.line()));
                }
                RowKind::Data
                    if self
                        .filters
                        .iter()
                        .any(|(column, value)| folded(row.text(*column)) != *value) =>
                {
                    reading.unwanted += 1
                }
                RowKind::Data => {
                    reading.rows += 1;
                    row.check().and_then(|()| visit(row))?;
                }
            }
            Ok(())
        })?;
        Ok(reading)
    }

    /// Hands `visit` every row but the header, with what it seems to be by itself.
    fn scan(
        &self,
        source: impl Read,
        mut visit: impl FnMut(&Row<'_>, RowKind) -> Result<()>,
    ) -> Result<()> {
        let mut reader = csv_reader(source, self.separator);
        let mut row = Row {
            table: self,
            cells: StringRecord::new(),
            above: vec![String::new(); self.outline.carried.len()],
            carried: 0,
        };
        let header = self.header.position().map_or(0, csv::Position::record);
        let unreadable = |error: csv::Error| match error.kind() {
            csv::ErrorKind::Utf8 { pos, .. } => Error::invalid(
                format!("line {}", pos.as_ref().map_or(0, csv::Position::line)),
                "is not UTF-8; save the file as that",
            ),
            _ => Error::invalid("file", error.to_string()),
        };
        while reader.read_record(&mut row.cells).map_err(unreadable)? {
            row.carried = 0;
            if row.number() > header {
                let kind = row.kind();
                row.carry_labels();
                visit(&row, kind)?;
            } else if row.number() < header && row.filled() > 0 {
                visit(&row, RowKind::Note)?;
            }
        }
        Ok(())
    }
}

pub struct Row<'a> {
    table: &'a Table<'a>,
    cells: StringRecord,
    /// The last label that each of the outline's carried columns had, and how many of them this row takes over.
    above: Vec<String>,
    carried: usize,
}

impl Row<'_> {
    fn raw(&self, column: usize) -> &str {
        match self.table.outline.carried[..self.carried].iter().position(|&own| own == column) {
            Some(index) => &self.above[index],
            None => self.cells.get(column).unwrap_or_default(),
        }
    }

    fn number(&self) -> u64 {
        self.cells.position().map_or(0, csv::Position::record)
    }

    fn carry_labels(&mut self) {
        for (index, &column) in self.table.outline.carried.iter().enumerate() {
            match self.cells.get(column).unwrap_or_default() {
                cell if index == self.carried && cell.trim().is_empty() => self.carried += 1,
                cell => cell.clone_into(&mut self.above[index]),
            }
        }
    }

    /// Empty where the cell is, or holds only dashes.
    pub fn text(&self, column: usize) -> &str {
        cell::text(self.raw(column))
    }

    pub fn line(&self) -> usize {
        // The reader puts a row's start before the empty lines above it.
        let start = self.cells.position().map_or(0, csv::Position::byte) as usize;
        let Some((above, rest)) = self.table.text.as_bytes().split_at_checked(start) else {
            return self.cells.position().map_or(0, csv::Position::line) as usize;
        };
        let gap = rest.iter().take_while(|byte| b"\r\n".contains(byte));
        let count = |end: u8| above.iter().chain(gap.clone()).filter(|&&byte| byte == end).count();
        1 + count(b'\n').max(count(b'\r'))
    }

    pub fn refuse(&self, column: usize, reason: impl Into<String>) -> Error {
        Error::invalid(
            format!("line {}, column {:?}", self.line(), self.table.name(column)),
            reason,
        )
    }

    fn kind(&self) -> RowKind {
        let Table { labels, counts, header, .. } = self.table;
        let blanks = labels.iter().filter(|&&column| self.text(column).is_empty()).count();
        if counts.iter().all(|&column| self.raw(column).trim().is_empty())
            && (blanks > 0 || self.filled() <= 1)
        {
            return if self.filled() == 0 { RowKind::Blank } else { RowKind::Note };
        }
        let is_label = |column: usize| cell::is_total(self.raw(column));
        // Where every label is filled in, "Total" is just a name, unless it is the only label.
        let is_total = match labels[..] {
            [_, _, ..] if blanks == labels.len() => true,
            _ if blanks > 0 => (0..self.cells.len()).any(is_label),
            [only] => is_label(only),
            _ => false,
        };
        let is_header = || counts.iter().all(|&column| self.raw(column) == &header[column]);
        if is_total {
            RowKind::Total
        } else if is_header() {
            RowKind::Note
        } else {
            RowKind::Data
        }
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    fn check(&self) -> Result<()> {
        let (width, needed) =
            (self.table.width(), self.table.counts.iter().max().map_or(0, |last| last + 1));
        let fault = if self.cells.len() < needed {
            "is it cut off?"
        } else if self.cells.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            "put a cell that holds the separator in quotes"
        } else {
            return Ok(());
        };
        let reason =
            format!("has {} cells where the header has {width}; {fault}", self.cells.len());
        Err(Error::invalid(format!("line {}", self.line()), reason))
    }
}
