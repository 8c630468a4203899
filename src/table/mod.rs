//! Tables as people save them: in any common encoding and with any common separator, below titles
//! and above totals.

mod cell;
mod dates;
pub mod names;
mod numbers;
mod stream;

use std::io::Read;
use std::path::Path;

use csv::StringRecord;
use unicode_normalization::UnicodeNormalization;

pub use cell::guard;
pub use dates::Dates;
pub use numbers::{Decimal, Numbers};
pub use stream::read_log;

use crate::base::{Error, Result};

pub const FILE_BYTES: u64 = 256 << 20;
const SEPARATORS: [u8; 4] = *b",\t;|";
/// The header is among this many rows at the top.
const TOP_ROWS: usize = 50;

/// The text of a file, or of standard input for `-`.
pub fn read_text(path: &Path) -> Result<String> {
    let unreadable =
        |error: std::io::Error| Error::invalid("file", format!("cannot be read: {error}"));
    let too_large = || {
        Error::invalid(
            "file",
            "is larger than the limit of 256 MiB; split it, or leave out columns",
        )
    };
    let file = std::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path })
        .map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > FILE_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    if file.take(FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > FILE_BYTES {
        return Err(too_large());
    }
    Ok(auto_encoder::auto_encode_bytes(&bytes))
}

/// Names differ in case, spacing and punctuation from one export to the next.
fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The same for two spellings of a name that differ only in case, spacing or Unicode form.
pub fn folded(name: &str) -> String {
    let name = if name.is_ascii() {
        name.to_lowercase()
    } else {
        name.nfkc().collect::<String>().to_lowercase()
    };
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The column with the first of `names` that the header has.
fn find(header: &StringRecord, names: &[&str]) -> Option<usize> {
    let exact = |name: &str| header.iter().position(|cell| cell.trim() == name);
    let loose =
        |name: String| header.iter().position(|cell| !name.is_empty() && plain(cell) == name);
    names.iter().find_map(|name| exact(name).or_else(|| loose(plain(name))))
}

fn csv_reader<R: Read>(source: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16)
        .from_reader(source)
}

fn reader(text: &str, separator: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    csv_reader(text.as_bytes(), separator).into_records()
}

pub struct Table<'a> {
    text: &'a str,
    separator: u8,
    header: StringRecord,
    /// The columns that say what a row is about, and those that hold its counts.
    labels: Vec<usize>,
    counts: Vec<usize>,
}

impl<'a> Table<'a> {
    /// Finds the header: the first row with one of the names from each list in `required`.
    pub fn find(text: &'a str, required: &[&[&str]]) -> Result<Self> {
        let top = |separator| {
            reader(text, separator).take(TOP_ROWS).flatten().map(move |row| (separator, row))
        };
        let fit =
            |row: &StringRecord| required.iter().filter(|names| find(row, names).is_some()).count();
        let width = |row: &StringRecord| {
            if fit(row) < required.len() { row.iter().filter(|c| !c.is_empty()).count() } else { 0 }
        };
        let best = SEPARATORS.into_iter().flat_map(top).min_by_key(|(_, row)| {
            (std::cmp::Reverse((fit(row), width(row))), row.position().map(csv::Position::byte))
        });
        let (separator, header) = best.ok_or_else(|| Error::invalid("file", "is empty"))?;
        let table = Self { text, separator, header, labels: Vec::new(), counts: Vec::new() };
        required.iter().try_for_each(|names| table.require(names).map(drop))?;
        Ok(table)
    }

    pub fn column(&self, names: &[&str]) -> Option<usize> {
        find(&self.header, names)
    }

    pub fn require(&self, names: &[&str]) -> Result<usize> {
        self.column(names).ok_or_else(|| {
            if self.text.contains('\0') {
                return Error::invalid(
                    "file",
                    "is not plain text; save a workbook or an archive as CSV",
                );
            }
            let found: Vec<String> =
                self.header.iter().take(60).map(|name| format!("{:.40?}", name.trim())).collect();
            Error::invalid(
                "header",
                format!("has no column {:?}; its columns are {}", names[0], found.join(", ")),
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

    /// The rows of data.
    pub fn rows(&self) -> impl Iterator<Item = Result<Row<'_>>> {
        let start = self.header.position().map_or(0, csv::Position::record) as usize + 1;
        reader(self.text, self.separator).skip(start).filter_map(move |cells| {
            let row = cells.map(|cells| Row { table: self, cells });
            match row.map_err(|error| Error::invalid("file", error.to_string())) {
                Ok(row) if row.is_aside() => None,
                row => Some(row.and_then(|row| row.check().map(|()| row))),
            }
        })
    }

    /// Hands `visit` the rows of data of a `source` whose top is this table's text.
    pub fn stream(
        &self,
        source: impl Read,
        mut visit: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut reader, mut row) =
            (csv_reader(source, self.separator), Row { table: self, cells: StringRecord::new() });
        let header = self.header.position().map_or(0, csv::Position::record);
        let unreadable = |error: csv::Error| match error.kind() {
            csv::ErrorKind::Utf8 { pos, .. } => Error::invalid(
                format!("line {}", pos.as_ref().map_or(0, csv::Position::line)),
                "is not UTF-8; save the file as that",
            ),
            _ => Error::invalid("file", error.to_string()),
        };
        while reader.read_record(&mut row.cells).map_err(unreadable)? {
            if reader.position().record() > header + 1 && !row.is_aside() {
                row.check().and_then(|()| visit(&row))?;
            }
        }
        Ok(())
    }
}

pub struct Row<'a> {
    table: &'a Table<'a>,
    cells: StringRecord,
}

impl Row<'_> {
    fn raw(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default()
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

    /// Whether it is blank, a note, a total or the header again.
    fn is_aside(&self) -> bool {
        let Table { labels, counts, header, .. } = self.table;
        let blanks = labels.iter().filter(|&&column| self.text(column).is_empty()).count();
        if counts.iter().all(|&column| self.raw(column).trim().is_empty())
            && (blanks > 0 || self.filled() <= 1)
        {
            return true;
        }
        let is_label = |column: usize| cell::is_total(self.raw(column));
        // Where every label is filled in, "Total" is just a name, unless it is the only label.
        let is_total = match labels[..] {
            [_, _, ..] if blanks == labels.len() => true,
            _ if blanks > 0 => (0..self.cells.len()).any(is_label),
            [only] => is_label(only),
            _ => false,
        };
        is_total || counts.iter().all(|&column| self.raw(column) == &header[column])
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
