//! `import`.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use prost::Message;
use serde_json::json;

use super::columns::ColumnNames;
use super::file::{self, CountsFile};
use crate::base::{Role, Timestamp, Uid};
use crate::cli::output::{Output, progress};
use crate::cli::remote::Remote;
use crate::counts::{ImportRow, Tally};
use crate::experiment::{Draft, Experiment};
use crate::figures::counted;
use crate::proto;

/// A file that is larger goes in parts of this size, well below the limit on a request.
const PART_BYTES: usize = 2 << 20;

#[derive(clap::Args)]
pub struct Import {
    /// The experiment
    id: String,
    /// A table with columns variant, exposures and conversions, or with a row for each user. It may have
    /// time, segment_1 to segment_3, value_sum, value_square_sum, metric_id and candidate_set
    file: PathBuf,
    /// Names the import, so that repeating it adds nothing [default: a digest of its rows]
    #[arg(long, value_name = "ID")]
    import_id: Option<String>,
    /// Adds rows with a time to those that were imported for it before, which they would otherwise replace
    #[arg(long)]
    add: bool,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    columns: ColumnNames,
}

/// A later part would replace what an earlier one has for the same visitors, so such rows are joined.
fn joined(rows: Vec<ImportRow>) -> impl Iterator<Item = ImportRow> {
    let mut sums = IndexMap::<_, ImportRow>::new();
    for (index, row) in rows.into_iter().enumerate() {
        let (tally, key) = (row.tally, row.time.map(|_| row.identity()).ok_or(index));
        sums.entry(key).and_modify(|sum| sum.tally += tally).or_insert(row);
    }
    sums.into_values()
}

fn describe(Tally { exposures, conversions, .. }: Tally) -> String {
    format!("{} and {}", counted(exposures, "exposure"), counted(conversions, "conversion"))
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
        let CountsFile { rows, summary, .. } = self
            .columns
            .format
            .read(&self.file, |text| file::read(text, &self.columns, Some(&experiment)))?;
        let (size, total) = (rows.len(), {
            let has_goal = rows.iter().any(|row| row.metric_id.is_empty());
            rows.iter()
                .filter(|row| row.metric_id.is_empty() == has_goal)
                .map(|row| row.tally)
                .sum::<Tally>()
        });
        let mut digest = blake3::Hasher::new();
        rows.iter().for_each(|row| {
            _ = digest.update(&proto::CountRow::from(row.clone()).encode_length_delimited_to_vec())
        });
        let (mut parts, mut bytes) = (Vec::<Vec<_>>::new(), 0);
        for row in joined(rows).map(proto::CountRow::from) {
            parts.resize(bytes / PART_BYTES + 1, Vec::new());
            let (part, length) = (bytes / PART_BYTES, row.encoded_len());
            bytes += length + prost::length_delimiter_len(length) + 1;
            parts[part].push(row);
        }
        let import_id = self.import_id.unwrap_or_else(|| digest.finalize().to_hex()[..32].into());
        let (bar, mut duplicate, mut replaced) =
            (progress("Importing", Some(2 * parts.len() as u64)), true, Tally::default());
        // Every part is checked before any is kept.
        for validate_only in [true, false] {
            for (i, rows) in parts.iter().enumerate() {
                let import_id = if i == 0 { import_id.clone() } else { format!("{import_id}/{i}") };
                let request = proto::ImportCountsRequest {
                    experiment_id: self.id.clone(),
                    import_id,
                    rows: rows.clone(),
                    validate_only,
                    replace: !self.add,
                };
                let answer = client.import_counts(request).await?.into_inner();
                duplicate &= answer.duplicate;
                if !validate_only {
                    replaced += Tally::of(
                        answer.replaced_conversion_count as u64,
                        answer.replaced_exposure_count as u64,
                    );
                }
                bar.inc(1);
            }
        }
        drop(bar);
        out.note(summary)?;
        let result = json!({
            "importId": import_id, "duplicate": duplicate, "rows": size, "exposures": total.exposures, "conversions": total.conversions,
            "replacedExposures": replaced.exposures, "replacedConversions": replaced.conversions,
        });
        out.show(&result, match (duplicate, replaced.exposures) {
            (true, _) => "These rows were imported before, so nothing is added. To add them again, give --add and a new --import-id.".into(),
            (false, 0) => format!("Imported {}.", describe(total)),
            (false, _) => format!("Imported {}. They replace the {} that were imported for the same times.", describe(total), describe(replaced)),
        })
    }
}
