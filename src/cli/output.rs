//! Printing: tables for people, JSON for programs, and progress on a terminal.

use std::fmt::Display;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use prost::Name;
use serde::Serialize;
use serde_json::Value;

use crate::api::json;
use crate::table::Decimal;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn say(self, text: impl Display) -> Result<()> {
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }

    /// What people should know, but is no part of the JSON.
    pub fn note(self, text: impl Display) -> Result<()> {
        if self.json { Ok(writeln!(std::io::stderr(), "{text}")?) } else { self.say(text) }
    }

    /// Prints `value` as JSON, or else `text`.
    pub fn show(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        if self.json { self.say(serde_json::to_string_pretty(value)?) } else { self.say(text) }
    }

    pub fn show_message(self, message: &impl Name, text: impl Display) -> Result<()> {
        if self.json { self.show(&to_json(message)?, "") } else { self.say(text) }
    }
}

/// As the server would answer it.
pub fn to_json(message: &impl Name) -> Result<Value> {
    Ok(serde_json::from_slice(&json::print(&json::reflect(message)?)?)?)
}

/// The first `texts` columns are set to the left, and the figures after them to the right.
pub fn table(
    header: &[impl AsRef<str>],
    texts: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    // Users' text must not steer the terminal.
    let tame = |cell: &str| cell.replace(char::is_control, " ");
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(|name| tame(name.as_ref())));
    for row in rows {
        table.add_row(row.iter().map(|cell| tame(cell)));
    }
    for (i, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if i < texts {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt()
}

/// Reads a flag's `NAME=VALUE`.
pub fn assignment(text: &str) -> Result<(String, String)> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .context("expected NAME=VALUE")
}

/// `PAUSED` of `STATE_PAUSED`, as a word.
pub fn word(name: &str) -> String {
    name.split_once('_').map_or(name, |(_, rest)| rest).replace('_', " ").to_lowercase()
}

/// Shown only on a terminal. Without a `length` it is a spinner.
pub fn progress(what: &'static str, length: Option<u64>) -> ProgressBar {
    let template = if length.is_some() {
        "{msg} {wide_bar} {percent}%, {eta} left"
    } else {
        "{spinner} {msg}, {elapsed}"
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = length.map_or_else(ProgressBar::new_spinner, ProgressBar::new);
    let bar = bar.with_style(style).with_message(what).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(std::time::Duration::from_millis(200));
    bar
}

pub fn write_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    let written = std::fs::File::create(path)
        .map(BufWriter::new)
        .and_then(|mut file| write(&mut file).and_then(|()| file.flush()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Reads a text file with `read`, and puts the file's name before any error.
pub fn read_file<T>(path: &Path, read: impl FnOnce(&str) -> crate::base::Result<T>) -> Result<T> {
    crate::table::read_text(path).and_then(|text| read(&text)).map_err(|error| in_file(path, error))
}

#[derive(clap::Args)]
pub struct TableFormat {
    /// The file's decimal mark, where its numbers leave that open
    #[arg(long)]
    pub decimal: Option<Decimal>,
    /// The sheet to read, if a workbook has several
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,
}

impl TableFormat {
    pub fn read<T>(
        &self,
        path: &Path,
        read: impl FnOnce(&str) -> crate::base::Result<T>,
    ) -> Result<T> {
        read_sheet(path, self.sheet.as_deref(), read)
    }
}

/// As [`read_file`], for text or a workbook.
pub fn read_sheet<T>(
    path: &Path,
    sheet: Option<&str>,
    read: impl FnOnce(&str) -> crate::base::Result<T>,
) -> Result<T> {
    crate::table::read_table(path, sheet)
        .and_then(|text| read(&text))
        .map_err(|error| in_file(path, error))
}

pub fn in_file(path: &Path, error: crate::base::Error) -> anyhow::Error {
    match error {
        crate::base::Error::Invalid { field, reason } if field == "file" => {
            anyhow::anyhow!("{} {reason}", path.display())
        }
        other => anyhow::anyhow!("{}: {other}", path.display()),
    }
}
