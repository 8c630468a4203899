//! Sheets of Excel and OpenDocument workbooks.

use std::fmt::{Display, Write};
use std::io::{self, Cursor, Read};

use calamine::{Data, Reader, SheetVisible, Sheets};

use crate::base::{Error, Result, require};

/// A sheet's XML is several times as long as its CSV.
const UNPACKED_BYTES: u64 = 1 << 30;
const WIDEST_HEADER: u32 = 500;
const ZIP: &[u8] = b"PK\x03\x04";
const COMPOUND_FILE: &[u8] = b"\xD0\xCF\x11\xE0";

type Workbook<'a> = Sheets<Cursor<&'a [u8]>>;

pub fn is_one(bytes: &[u8]) -> bool {
    bytes.starts_with(ZIP) || bytes.starts_with(COMPOUND_FILE)
}

fn unreadable(cause: impl Display) -> Error {
    Error::invalid(
        "file",
        format!("cannot be read as a workbook: {cause}; if it is an archive, unpack it"),
    )
}

/// The `wanted` sheet, or else the only one with anything in it. Its rows keep their numbers as lines.
pub fn as_csv(bytes: &[u8], wanted: Option<&str>, most_bytes: u64) -> Result<String> {
    if bytes.starts_with(ZIP) {
        require_small_enough(bytes)?;
    }
    let mut workbook =
        calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(unreadable)?;
    let sheets = workbook.sheets_metadata().to_vec();
    let names =
        sheets.iter().map(|sheet| format!("{:?}", sheet.name)).collect::<Vec<_>>().join(", ");
    let is_wanted = |sheet: &&calamine::Sheet| match wanted {
        Some(name) => sheet.name.to_lowercase() == name.to_lowercase(),
        None => {
            sheet.visible == SheetVisible::Visible && sheet.typ == calamine::SheetType::WorkSheet
        }
    };
    let mut found = None;
    for sheet in sheets.iter().filter(is_wanted) {
        let text = read_sheet(&mut workbook, &sheet.name, most_bytes)?;
        require(text.is_empty() || found.is_none(), "file", || {
            format!("has the sheets {names}; say which to read with --sheet")
        })?;
        found = found.or(Some(text).filter(|text| !text.is_empty() || wanted.is_some()));
    }
    found.ok_or_else(|| {
        Error::invalid(
            "file",
            wanted.map_or("is empty".into(), |name| {
                format!("has no sheet {name:?}; its sheets are {names}")
            }),
        )
    })
}

/// The sizes that an archive states may be false, so it is unpacked to find out.
fn require_small_enough(bytes: &[u8]) -> Result<()> {
    let (mut archive, mut size) =
        (zip::ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?, 0);
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        size += match part.size() {
            stated if stated > UNPACKED_BYTES => stated,
            _ => {
                io::copy(&mut part.take(UNPACKED_BYTES + 1), &mut io::sink()).map_err(unreadable)?
            }
        };
        require(size <= UNPACKED_BYTES, "file", || {
            "unpacks to more than the limit of 1 GiB; save it as CSV".into()
        })?;
    }
    Ok(())
}

fn read_sheet(workbook: &mut Workbook<'_>, name: &str, most_bytes: u64) -> Result<String> {
    let (mut text, mut place, mut width) = (String::new(), (0, 0), 0);
    let mut add = |(row, column): (u32, u32), cell: &Data| {
        let is_in_order = (row, column) > place || text.is_empty();
        require(is_in_order, "file", || "has cells out of order; save it again".into())?;
        if row > place.0 {
            text = end_row(std::mem::take(&mut text), place.1, width);
        }
        text.extend((place.0..row).map(|_| '\n'));
        text.extend((if row > place.0 { 0 } else { place.1 }..column).map(|_| ','));
        (place, width) = ((row, column), width.max(column.min(WIDEST_HEADER)));
        let _ = match cell {
            Data::String(words) => write!(text, "\"{}\"", words.replace('"', "\"\"")),
            Data::DateTime(time) if time.is_datetime() => {
                let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
                write!(text, "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
            }
            other => write!(text, "{other}"),
        };
        require(text.len() as u64 <= most_bytes, "file", || {
            "has a sheet of more than the limit of 256 MiB; split it".into()
        })
    };
    // One stray cell far from the others would make a whole range huge, so this format is read cell by cell.
    if let Sheets::Xlsx(workbook) = workbook {
        let mut cells = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
        while let Some(cell) = cells.next_cell().map_err(unreadable)? {
            match cell.get_value().clone().into() {
                Data::Empty => {}
                value => add(cell.get_position(), &value)?,
            }
        }
    } else {
        let range = workbook.worksheet_range(name).map_err(unreadable)?;
        let (top, left) = range.start().unwrap_or_default();
        range.used_cells().try_for_each(|(row, column, cell)| {
            add((top + row as u32, left + column as u32), cell)
        })?;
    }
    Ok(end_row(text, place.1, width))
}

/// Gives the last row as many cells as the widest so far, since it would otherwise seem to be cut off.
fn end_row(mut text: String, column: u32, width: u32) -> String {
    text.extend((column..width).map(|_| ','));
    text
}
