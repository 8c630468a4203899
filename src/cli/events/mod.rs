//! `events`: an experiment's events as a file.

mod columns;
mod formats;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::output::{Output, progress};
use super::remote::Remote;
use crate::base::Role;
use crate::figures::count;
use crate::proto;

#[derive(clap::Args)]
pub struct Events {
    /// The experiment, which needs an event_retention
    id: String,
    /// Ends in .parquet, .csv or .jsonl
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Starts after the token in this file, if there is one, and leaves the next token there
    #[arg(long, value_name = "FILE", conflicts_with = "page_token")]
    resume: Option<PathBuf>,
    /// Starts after the events of the run that printed this token
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    page_token: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

/// A file that takes the place of `path` only once it is whole.
fn draft_of(path: &Path) -> Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    tempfile::NamedTempFile::new_in(folder)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn publish(draft: tempfile::NamedTempFile, path: &Path) -> Result<()> {
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

impl Events {
    pub async fn run(self, out: Output) -> Result<()> {
        let saved = self
            .resume
            .as_ref()
            .filter(|path| path.exists())
            .map(std::fs::read_to_string)
            .transpose();
        let is_resumed = saved.as_ref().is_ok_and(Option::is_some);
        anyhow::ensure!(
            !(is_resumed && self.out.exists()),
            "{} may hold events that this run would not write again; move it, or choose another --out",
            self.out.display()
        );
        let mut token = saved
            .context("cannot read --resume")?
            .or(self.page_token)
            .unwrap_or_default()
            .trim()
            .to_owned();
        let (file, next_token) =
            (draft_of(&self.out)?, self.resume.as_deref().map(draft_of).transpose()?);
        let mut writer = formats::writer(&self.out, file.reopen()?)?;
        let mut client = self.remote.experiments(Role::Viewer).await?;
        let (bar, began) = (
            progress("Reading events", Some(1_000)),
            prost_types::Timestamp::from(crate::server::Clock::default().now()),
        );
        let (mut total, mut first) = (0, None);
        loop {
            let request = proto::ListEventsRequest {
                experiment_id: self.id.clone(),
                page_size: 0,
                page_token: token,
            };
            let page = client.list_events(request).await?.into_inner();
            writer.write(&page.events)?;
            (total, token) = (total + page.events.len() as u64, page.resume_token);
            // How many there are is not known, so the bar goes by their times.
            if let Some(time) = page.events.last().and_then(|event| event.time) {
                let first = *first.get_or_insert(page.events[0].time.unwrap_or(time).seconds);
                bar.set_position(
                    (1_000 * (time.seconds - first) / (began.seconds - first).max(1))
                        .clamp(0, 1_000) as u64,
                );
            }
            if page.next_page_token.is_empty() {
                break;
            }
        }
        drop(bar);
        writer.finish()?;
        publish(file, &self.out)?;
        if let Some((mut draft, path)) = next_token.zip(self.resume) {
            writeln!(draft, "{token}")?;
            publish(draft, &path)?;
        }
        let text = format!(
            "Wrote {} events to {}. The next start after --page-token {token}",
            count(total),
            self.out.display()
        );
        out.show(&json!({ "events": total, "pageToken": token }), text)
    }
}
