//! Writing events as Parquet, CSV or JSON Lines, a page at a time.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use serde::Serializer;
use serde_json::Value;

use super::columns::{COLUMNS, Column};
use crate::base::Timestamp;
use crate::proto::Event;
use crate::table::guard;

/// Readers of Parquet want large groups, and the events of one are held in memory.
const ROW_GROUP: usize = 50_000;

pub trait EventWriter {
    fn write(&mut self, events: &[Event]) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

/// The format follows from the end of `path`.
pub fn writer(path: &Path, file: File) -> Result<Box<dyn EventWriter>> {
    Ok(match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "parquet" => Box::new(Parquet::new(file)?),
        "jsonl" => Box::new(JsonLines(BufWriter::new(file))),
        "csv" => {
            let mut writer = csv::Writer::from_writer(file);
            writer.write_record(COLUMNS.map(|column| column.0))?;
            Box::new(writer)
        }
        _ => bail!("--out must end in .parquet, .csv or .jsonl"),
    })
}

fn cell(column: Column, event: &Event) -> Value {
    match column {
        Column::Text(of) => of(event).into(),
        Column::Time(of) => of(event).map(|time| Timestamp(time).to_string()).into(),
        Column::Integer(of) => of(event).into(),
        Column::Number(of) => of(event).into(),
        Column::Flag(of) => of(event).into(),
    }
}

impl EventWriter for csv::Writer<File> {
    fn write(&mut self, events: &[Event]) -> Result<()> {
        for event in events {
            self.write_record(COLUMNS.iter().map(|&(_, column)| match cell(column, event) {
                Value::Null => String::new(),
                Value::String(text) => guard(&text).into_owned(),
                other => other.to_string(),
            }))?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        Ok(self.flush()?)
    }
}

struct JsonLines(BufWriter<File>);

impl EventWriter for JsonLines {
    fn write(&mut self, events: &[Event]) -> Result<()> {
        for event in events {
            let cells = COLUMNS.iter().map(|&(name, column)| (name, cell(column, event)));
            serde_json::Serializer::new(&mut self.0).collect_map(cells)?;
            self.0.write_all(b"\n")?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        Ok(self.0.flush()?)
    }
}

struct Parquet {
    writer: SerializedFileWriter<File>,
    waiting: Vec<Event>,
}

impl Parquet {
    fn new(file: File) -> Result<Self> {
        let field = |(name, column)| match column {
            Column::Text(_) => format!("optional binary {name} (STRING);"),
            Column::Time(_) => format!("optional int64 {name} (TIMESTAMP(MILLIS, true));"),
            Column::Integer(_) => format!("optional int64 {name};"),
            Column::Number(_) => format!("optional double {name};"),
            Column::Flag(_) => format!("optional boolean {name};"),
        };
        let schema = parquet::schema::parser::parse_message_type(&format!(
            "message event {{ {} }}",
            COLUMNS.map(field).concat()
        ))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self {
            writer: SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?,
            waiting: Vec::new(),
        })
    }

    fn write_group(&mut self) -> Result<()> {
        let (mut group, events) = (self.writer.next_row_group()?, self.waiting.iter());
        for (name, column) in COLUMNS {
            let (to, events) = (group.next_column()?.context(name)?, events.clone());
            match column {
                Column::Text(of) => write_column::<ByteArrayType>(
                    to,
                    events.map(|event| of(event).map(|text| text.as_ref().into())),
                ),
                Column::Time(of) | Column::Integer(of) => {
                    write_column::<Int64Type>(to, events.map(of))
                }
                Column::Number(of) => write_column::<DoubleType>(to, events.map(of)),
                Column::Flag(of) => write_column::<BoolType>(to, events.map(of).map(Some)),
            }?;
        }
        group.close()?;
        self.waiting.clear();
        Ok(())
    }
}

fn write_column<T: DataType>(
    mut to: SerializedColumnWriter<'_>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let (mut values, mut is_present) = (Vec::new(), Vec::new());
    for cell in cells {
        is_present.push(cell.is_some().into());
        values.extend(cell);
    }
    to.typed::<T>().write_batch(&values, Some(&is_present), None)?;
    Ok(to.close()?)
}

impl EventWriter for Parquet {
    fn write(&mut self, events: &[Event]) -> Result<()> {
        self.waiting.extend_from_slice(events);
        if self.waiting.len() >= ROW_GROUP { self.write_group() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if !self.waiting.is_empty() {
            self.write_group()?;
        }
        Ok(self.writer.close().map(drop)?)
    }
}
