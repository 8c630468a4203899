//! `import` and `export`: counts as CSV.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use prost::Message;
use serde_json::json;

use super::output::{Output, progress, read_file, write_file};
use super::remote::Remote;
use crate::base::{Error, Role, Segment, Timestamp, Uid};
use crate::counts::{ImportRow, Tally};
use crate::experiment::{CandidateSet, Draft, Experiment};
use crate::figures::count;
use crate::proto;
use crate::table::names::{CONVERSIONS, EXPOSURES, TIME, VARIANT};
use crate::table::{Dates, Decimal, Numbers, Table, guard};

const SEGMENT: [&[&str]; 3] = [&["segment_1", "segment"], &["segment_2"], &["segment_3"]];

const VALUES: [&[&str]; 2] = [&["value_sum"], &["value_square_sum"]];
const METRIC: &[&str] = &["metric_id", "metric"];
const SLOT: &[&str] = &["slot"];
const CANDIDATE_SET: &[&str] = &["candidate_set"];

/// A file that is larger goes in parts of this size, well below the limit on a request.
const PART_BYTES: usize = 2 << 20;

#[derive(clap::Args)]
pub struct Import {
    /// The experiment
    id: String,
    /// Has columns variant, exposures and conversions, and perhaps time, segment_1 to segment_3,
    /// value_sum, value_square_sum, metric_id and candidate_set
    file: PathBuf,
    /// Names the import, so that repeating it adds nothing [default: a digest of its rows]
    #[arg(long, value_name = "ID")]
    import_id: Option<String>,
    /// The file's decimal mark, where its numbers leave that open
    #[arg(long)]
    decimal: Option<Decimal>,
    #[command(flatten)]
    remote: Remote,
}

/// Checks each row as the server will, so that a refusal names its line and nothing has been sent.
fn read(
    text: &str,
    experiment: &Experiment,
    decimal: Option<Decimal>,
) -> crate::base::Result<Vec<proto::CountRow>> {
    let table = Table::find(text, &[VARIANT, EXPOSURES, CONVERSIONS])?;
    let [variant, exposures, conversions] =
        [table.require(VARIANT)?, table.require(EXPOSURES)?, table.require(CONVERSIONS)?];
    let is_valued = experiment.settings.goal.max_value.is_some() && table.column(METRIC).is_none();
    let value =
        |names| if is_valued { table.require(names).map(Some) } else { Ok(table.column(names)) };
    let (values, segment) =
        ([value(VALUES[0])?, value(VALUES[1])?], SEGMENT.map(|names| table.column(names)));
    let [candidate_set, metric, slot] =
        [CANDIDATE_SET, METRIC, SLOT].map(|names| table.column(names));
    let counts = [exposures, conversions].into_iter().chain(values.into_iter().flatten()).collect();
    let table = table.with_columns(vec![variant], counts);
    let numbers = Numbers::learn(&table, &[exposures, conversions], decimal)?;
    let dates = table.column(TIME).map(|column| Dates::learn(&table, column)).transpose()?;
    let now = crate::server::Clock::default().now();
    let convert = |row: crate::table::Row<'_>| {
        let value =
            |column: Option<usize>| column.map_or(Ok(0.0), |column| numbers.read(&row, column));
        let tally = Tally {
            exposures: numbers.read_whole(&row, exposures)?,
            conversions: numbers.read_whole(&row, conversions)?,
            value: value(values[0])?,
            value_square: value(values[1])?,
        };
        let mut parts: Vec<&str> =
            segment.iter().flatten().map(|&column| row.text(column)).collect();
        parts.truncate(parts.iter().rposition(|part| !part.is_empty()).map_or(0, |last| last + 1));
        let time = dates.as_ref().map_or(Ok(None), |dates| dates.read(&row))?;
        let set = candidate_set.map_or(Ok(0), |column| numbers.read_whole(&row, column))?;
        let slot = slot.map_or(Ok(0), |column| numbers.read_whole(&row, column))?.min(255) as u8;
        let checked = Segment::parse(&parts).and_then(|segment| {
            let too_large =
                |_| Error::invalid(CANDIDATE_SET[0], format!("may be at most {}", u32::MAX));
            let candidates = CandidateSet(set.try_into().map_err(too_large)?);
            let row = ImportRow {
                variant_id: row.text(variant).into(),
                metric_id: metric.map_or("", |column| row.text(column)).into(),
                segment,
                time,
                candidates,
                slot,
                tally,
            };
            let lacks_values =
                values.contains(&None) && experiment.max_value(row.metric(experiment)?).is_some();
            crate::base::require(!lacks_values, VALUES[0][0], || {
                "and value_square_sum are required, since this row's metric is a value".into()
            })?;
            row.count(experiment, now).map(|_| row.into())
        });
        checked.map_err(|error| Error::invalid(format!("line {}", row.line()), error.to_string()))
    };
    table.rows().map(|row| convert(row?)).collect()
}

impl Import {
    pub async fn run(self, out: Output) -> Result<()> {
        let mut client = self.remote.experiments(Role::Admin).await?;
        let found = client
            .get_experiment(proto::GetExperimentRequest {
                experiment_id: self.id.clone(),
                revision: 0,
            })
            .await?;
        let experiment =
            Experiment::new(Draft::try_from(found.into_inner())?, Uid(0), Timestamp::default())?;
        let rows = read_file(&self.file, |text| read(text, &experiment, self.decimal))?;
        ensure!(!rows.is_empty(), "{} has no rows below its header", self.file.display());
        let total = |of: fn(&proto::CountRow) -> i64| {
            rows.iter().filter(|row| row.metric_id.is_empty()).map(of).fold(0, i64::saturating_add)
                as u64
        };
        let (size, exposures, conversions) =
            (rows.len(), total(|row| row.exposure_count), total(|row| row.conversion_count));

        let (mut parts, mut bytes, mut digest) = (Vec::<Vec<_>>::new(), 0, blake3::Hasher::new());
        for row in rows {
            let encoded = row.encode_length_delimited_to_vec();
            parts.resize(bytes / PART_BYTES + 1, Vec::new());
            parts[bytes / PART_BYTES].push(row);
            bytes += encoded.len() + 1;
            digest.update(&encoded);
        }
        let import_id = self.import_id.unwrap_or_else(|| digest.finalize().to_hex()[..32].into());
        let (bar, mut duplicate) = (progress("Importing", Some(2 * parts.len() as u64)), true);
        // Every part is checked before any is kept.
        for validate_only in [true, false] {
            for (i, rows) in parts.iter().enumerate() {
                let import_id = if i == 0 { import_id.clone() } else { format!("{import_id}/{i}") };
                let request = proto::ImportCountsRequest {
                    experiment_id: self.id.clone(),
                    import_id,
                    rows: rows.clone(),
                    validate_only,
                };
                duplicate &= client.import_counts(request).await?.get_ref().duplicate;
                bar.inc(1);
            }
        }
        drop(bar);
        let result = json!({ "importId": import_id, "duplicate": duplicate, "rows": size, "exposures": exposures, "conversions": conversions });
        out.show(&result, match duplicate {
            true => "These rows were imported before, so nothing is added. To add them again, give a new --import-id.".into(),
            false => format!("Imported {} exposures and {} conversions.", count(exposures), count(conversions)),
        })
    }
}

#[derive(clap::Args)]
pub struct Export {
    /// The experiment
    id: String,
    /// Writes to this file [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

fn write(rows: &[proto::CountRow], to: &mut dyn Write) -> std::io::Result<()> {
    let mut writer = csv::Writer::from_writer(to);
    let columns =
        [VARIANT].into_iter().chain(SEGMENT).chain([TIME, EXPOSURES, CONVERSIONS]).chain(VALUES);
    let has_sets = rows.iter().any(|row| row.candidate_set != 0);
    let has_slots = rows.iter().any(|row| row.slot > 0);
    let has_metrics = rows.iter().any(|row| !row.metric_id.is_empty());
    writer.write_record(
        columns
            .chain(has_sets.then_some(CANDIDATE_SET))
            .chain(has_metrics.then_some(METRIC))
            .chain(has_slots.then_some(SLOT))
            .map(|names| names[0]),
    )?;
    for row in rows {
        let part = |i: usize| row.segment.get(i).map_or("", String::as_str);
        let texts = [row.variant_id.as_str(), part(0), part(1), part(2)].map(guard);
        let time = row.time.map(|time| time.to_string());
        writer.serialize((
            texts,
            time,
            row.exposure_count,
            row.conversion_count,
            row.value_sum,
            row.value_square_sum,
            has_sets.then_some(row.candidate_set).as_slice(),
            has_metrics.then(|| guard(&row.metric_id)).as_slice(),
            has_slots.then_some(row.slot).as_slice(),
        ))?;
    }
    writer.flush()
}

impl Export {
    pub async fn run(self, out: Output) -> Result<()> {
        let (mut client, bar) =
            (self.remote.experiments(Role::Viewer).await?, progress("Exporting", None));
        let mut all = proto::ExportCountsResponse::default();
        loop {
            let request = proto::ExportCountsRequest {
                experiment_id: self.id.clone(),
                page_size: 0,
                page_token: all.next_page_token,
            };
            let page = client.export_counts(request).await?.into_inner();
            all.rows.extend(page.rows);
            all.next_page_token = page.next_page_token;
            if all.next_page_token.is_empty() {
                break;
            }
        }
        drop(bar);
        match &self.out {
            // The mark tells Excel that the file is UTF-8.
            Some(path) => write_file(path, |to| {
                to.write_all("\u{FEFF}".as_bytes()).and_then(|()| write(&all.rows, to))
            })
            .and_then(|()| {
                out.show(
                    &json!({ "rows": all.rows.len() }),
                    format_args!("Wrote {}.", path.display()),
                )
            }),
            None if out.json => out.show_message(&all, ""),
            None => {
                let mut text = Vec::new();
                write(&all.rows, &mut text)?;
                Ok(std::io::stdout().write_all(&text)?)
            }
        }
    }
}
