//! `evaluate`: what other policies would have earned on a log.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::output::{Output, TableFormat, in_file, progress, read_sheet, table};
use crate::base::Timestamp;
use crate::evaluate::log_file::{self, Options};
use crate::evaluate::{Estimate, Evaluation, Policy, ShareTable};
use crate::figures::{amount, between, count};
use crate::table::read_log;

#[derive(clap::Args)]
pub struct Evaluate {
    /// A file from `banditd events`, or any with columns variant_id, propensity and reward, and perhaps slot,
    /// time and attributes. CSV, .parquet or .jsonl
    file: PathBuf,
    /// Also evaluates this table, with columns variant_id, share, and any of the log's. Repeat it for several
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// In a file of events, takes this metric as the reward [default: the goal]
    #[arg(long, value_name = "ID")]
    metric: Option<String>,
    /// Leaves out the choices before this time, such as 2027-03-01T00:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Leaves out the choices from this time on
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    #[command(flatten)]
    format: TableFormat,
}

impl Evaluate {
    pub fn run(self, out: Output) -> Result<()> {
        let Self { file, policy, metric, since, until, format: TableFormat { decimal, sheet } } =
            self;
        let read = |path: &PathBuf| {
            Ok((
                path.display().to_string(),
                read_sheet(path, None, |text| ShareTable::parse(text, decimal))?,
            ))
        };
        let tables: Vec<(String, ShareTable)> = policy.iter().map(read).collect::<Result<_>>()?;
        let mut columns: Vec<String> =
            tables.iter().flat_map(|(_, table)| table.columns().to_vec()).collect();
        columns.sort_unstable();
        columns.dedup();

        let options =
            Options { columns, since, until, metric: metric.unwrap_or_default(), decimal };
        let bar = progress(
            "Reading",
            file.metadata().ok().map(|found| found.len()).filter(|&size| size > 0),
        );
        let read = read_log(
            &file,
            sheet.as_deref(),
            |source| Box::new(bar.wrap_read(source)),
            |head, whole| log_file::read(head, whole, &options),
        );
        let (log, skipped) = read.map_err(|error| in_file(&file, error))?;
        drop(bar);

        for (name, table) in &tables {
            let unknown = log.unknown_values(table);
            if !unknown.is_empty() {
                out.note(format!(
                    "No choice matches these rows of {name}: {:.400}.",
                    unknown.join(", ")
                ))?;
            }
        }
        let fixed = log
            .variants()
            .into_iter()
            .map(|variant| (format!("always {variant}"), Policy::Always(variant.into())));
        let tables = tables.into_iter().map(|(name, table)| (name, Policy::Table(table)));
        let policies = fixed.chain([("even split".into(), Policy::Even)]).chain(tables);
        let results: Vec<(String, Evaluation)> =
            policies.map(|(name, policy)| (name, log.evaluate(&policy))).collect();

        let (choices, mean) = log.summary();
        let named = |(name, evaluation): &(String, Evaluation)| {
            let mut result = json!(evaluation);
            result["policy"] = json!(name);
            result
        };
        let whole = json!({ "choices": choices, "skipped": skipped, "meanReward": mean, "policies": results.iter().map(named).collect::<Vec<_>>() });
        let left_out = if skipped > 0 {
            format!(" {} more had no propensity, and are left out.", count(skipped))
        } else {
            String::new()
        };
        out.show(
            &whole,
            format_args!(
                "{} choices earned {} each.{left_out}\n\n{}",
                count(choices),
                amount(mean),
                describe(&results)
            ),
        )
    }
}

fn describe(results: &[(String, Evaluation)]) -> String {
    let cell = |Estimate { value, low, high }| {
        format!("{} ({})", amount(value), between(amount, low, high))
    };
    let answered =
        results.iter().filter(|(_, evaluation)| evaluation.problem.is_none()).map(|(name, e)| {
            vec![
                name.clone(),
                cell(e.self_normalised),
                cell(e.doubly_robust),
                cell(e.adaptively_weighted),
                count(e.effective_sample_size as u64),
            ]
        });
    let mut text = table(
        &["Policy", "Self-normalised", "Doubly robust", "Adaptively weighted", "Effective size"],
        1,
        answered,
    );
    for (name, problem) in
        results.iter().filter_map(|(name, evaluation)| Some((name, evaluation.problem.as_ref()?)))
    {
        text += &format!("\nThe log cannot answer for {name:?}: {problem}.");
    }
    text
}
