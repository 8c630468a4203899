//! Logs, which may be larger than memory: CSV, Parquet or JSON Lines, all read as CSV.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeWriter, Read};
use std::path::Path;

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::{Map, Value};

use super::cell::guard;
use super::read_table;
use crate::base::{Error, Result};

/// The header, and the decimal mark, are learned from this much at the top.
const HEAD_BYTES: u64 = 1 << 20;

type Converter = Box<dyn FnOnce(&mut csv::Writer<PipeWriter>) -> io::Result<()> + Send>;

/// Hands `read` the file's first whole lines, and the whole of it. `watch` wraps the file, as to show progress.
pub fn read_log<T>(
    path: &Path,
    sheet: Option<&str>,
    watch: impl FnOnce(File) -> Box<dyn Read + Send>,
    read: impl FnOnce(&str, &mut dyn Read) -> Result<T>,
) -> Result<T> {
    let unreadable = |error: io::Error| Error::invalid("file", format!("cannot be read: {error}"));
    let file =
        File::open(if path == "-" { Path::new("/dev/stdin") } else { path }).map_err(unreadable)?;
    let read = |source: &mut dyn Read| {
        let mut text = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .utf8_passthru(true)
            .build(source);
        let mut head = Vec::new();
        let is_whole = (text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?
            as u64)
            < HEAD_BYTES;
        let end = if is_whole {
            head.len()
        } else {
            head.iter().rposition(|byte| b"\r\n".contains(byte)).unwrap_or(0)
        };
        read(&String::from_utf8_lossy(&head[..end]), &mut head.chain(text))
    };
    let convert: Converter =
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "parquet" => Box::new(|to| from_parquet(file, to)),
            "jsonl" | "ndjson" => {
                let file = watch(file);
                Box::new(|to| from_json_lines(file, to))
            }
            "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" => {
                return read(&mut read_table(path, sheet)?.as_bytes());
            }
            _ => return read(&mut watch(file)),
        };
    let (mut reader, writer) = io::pipe().map_err(unreadable)?;
    let converter = std::thread::spawn(move || convert(&mut csv::Writer::from_writer(writer)));
    let result = read(&mut reader);
    // A converter that has failed has cut the rows short, which explains any other fault.
    match converter.is_finished()
        || result.is_ok()
        || reader.read(&mut [0]).is_ok_and(|size| size == 0)
    {
        true => converter
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("it is damaged")))
            .map_err(unreadable)
            .and(result),
        false => result,
    }
}

fn from_parquet(file: File, to: &mut csv::Writer<PipeWriter>) -> io::Result<()> {
    let reader = SerializedFileReader::new(file)?;
    to.write_record(
        reader.metadata().file_metadata().schema().get_fields().iter().map(|field| field.name()),
    )?;
    for row in reader {
        to.write_record(row?.get_column_iter().map(|(_, field)| match *field {
            Field::Null => String::new(),
            Field::Str(ref text) => guard(text).into_owned(),
            Field::TimestampMillis(time) => crate::base::Timestamp(time).to_string(),
            Field::TimestampMicros(time) => crate::base::Timestamp(time / 1_000).to_string(),
            ref other => other.to_string(),
        }))?;
    }
    Ok(())
}

/// The first lines say which columns there are.
fn from_json_lines(file: impl Read, to: &mut csv::Writer<PipeWriter>) -> io::Result<()> {
    let parse = |(line, number): (io::Result<String>, u64)| match line?
        .trim_start_matches('\u{FEFF}')
        .trim()
    {
        "" => Ok(None),
        line => serde_json::from_str::<Map<String, Value>>(line)
            .map(Some)
            .map_err(|_| io::Error::other(format!("line {number} is no JSON object"))),
    };
    let mut rows = BufReader::new(file).lines().zip(1..).filter_map(|line| parse(line).transpose());
    let first = rows.by_ref().take(1_000).collect::<io::Result<Vec<_>>>()?;
    let names: indexmap::IndexSet<String> = first.iter().flat_map(Map::keys).cloned().collect();
    to.write_record(&names)?;
    for row in first.into_iter().map(Ok).chain(rows) {
        let row = row?;
        to.write_record(names.iter().map(|name| match row.get(name) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => guard(text).into_owned(),
            Some(other) => other.to_string(),
        }))?;
    }
    Ok(())
}
