//! `apply`: making the server match some files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::history::changes;
use super::output::{Output, read_file, to_json};
use super::remote::Remote;
use crate::base::Role;
use crate::experiment::Draft;
use crate::proto;

#[derive(clap::Args)]
pub struct Apply {
    /// TOML files with [experiment] and [[variants]], folders of such files, or - for standard input
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Shows the changes, and makes none. The viewer key will do
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, fails if anything would change
    #[arg(long, requires = "dry_run")]
    exit_code: bool,
    /// Lets the payload of a variant that has been shown change, as for a typo
    #[arg(long)]
    keep_evidence: bool,
    #[command(flatten)]
    remote: Remote,
}

/// `path` itself, or the TOML files below it that are not hidden.
fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![if path == "-" { "/dev/stdin".into() } else { path.into() }]);
    }
    let mut files = Vec::new();
    for entry in
        std::fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?
    {
        let (entry, is_toml) = (entry?, |path: &Path| {
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
        });
        if !entry.file_name().as_encoded_bytes().starts_with(b".")
            && (entry.file_type()?.is_dir() || is_toml(&entry.path()))
        {
            files.extend(files_of(&entry.path())?);
        }
    }
    files.sort();
    Ok(files)
}

fn read(text: &str) -> crate::base::Result<proto::Experiment> {
    let experiment = proto::Experiment::from(Draft::from_toml(text)?);
    Ok(proto::Experiment {
        mode: if Draft::states_mode(text) { experiment.mode } else { 0 },
        ..experiment
    })
}

impl Apply {
    pub async fn run(self, out: Output) -> Result<()> {
        let Self { dry_run, keep_evidence, .. } = self;
        let files =
            self.files.iter().map(|path| files_of(path)).collect::<Result<Vec<_>>>()?.concat();
        ensure!(!files.is_empty(), "there is no .toml file in {}", self.files[0].display());
        let experiments: Vec<_> =
            files.iter().map(|file| read_file(file, read)).collect::<Result<_>>()?;
        let mut sources = HashMap::new();
        for (proto::Experiment { id, .. }, file) in experiments.iter().zip(&files) {
            if let Some(first) = sources.insert(id, file) {
                bail!("\"{id}\" is in both {} and {}", first.display(), file.display());
            }
        }
        let request =
            proto::ApplyExperimentsRequest { experiments, validate_only: dry_run, keep_evidence };
        let mut client =
            self.remote.experiments(if dry_run { Role::Viewer } else { Role::Admin }).await?;
        let (mut results, mut lines, mut drifted) = (Vec::new(), Vec::new(), 0);
        for proto::AppliedExperiment { before, after } in
            client.apply_experiments(request).await?.into_inner().results
        {
            let after = after.unwrap_or_default();
            let changes = changes(before.as_ref(), &after)?;
            let action = match (&before, changes.is_empty()) {
                (None, _) => "created",
                (_, true) => "unchanged",
                (_, false) => "updated",
            };
            drifted += usize::from(!changes.is_empty());
            lines.push(format!(
                "{} {} {action}.",
                after.id,
                if dry_run { "would be" } else { "is" }
            ));
            lines.extend(
                changes
                    .iter()
                    .filter(|_| before.is_some() || dry_run)
                    .map(|change| format!("  {change}")),
            );
            results.push(json!({ "action": action, "dryRun": dry_run, "changes": changes, "experiment": to_json(&after)? }));
        }
        let is_one_file = self.files.len() == 1 && !self.files[0].is_dir();
        out.show(
            &if is_one_file { results.remove(0) } else { json!({ "results": results }) },
            lines.join("\n"),
        )?;
        ensure!(
            !self.exit_code || drifted == 0,
            "the server differs from {drifted} of {} files",
            files.len()
        );
        Ok(())
    }
}
