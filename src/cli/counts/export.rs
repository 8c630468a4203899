//! `export`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::columns::{CANDIDATE_SET, METRIC, SEGMENT, SLOT, VALUES};
use crate::base::Role;
use crate::cli::output::{Output, progress, write_file};
use crate::cli::remote::Remote;
use crate::proto;
use crate::table::guard;
use crate::table::names::{CONVERSIONS, EXPOSURES, TIME, VARIANT};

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
