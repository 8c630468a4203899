//! `get` and `history`.

use anyhow::Result;

use super::output::{Output, table, word};
use super::remote::Remote;
use crate::base::Role;
use crate::experiment::{Difference, Draft, differences};
use crate::proto;

pub fn changes(
    before: Option<&proto::Experiment>,
    after: &proto::Experiment,
) -> Result<Vec<Difference>> {
    Ok(differences(
        before.cloned().map(Draft::try_from).transpose()?.as_ref(),
        &after.clone().try_into()?,
    ))
}

#[derive(clap::Args)]
pub struct Get {
    /// The experiment
    id: String,
    /// As it was after this change, which `banditd history` lists [default: as it is]
    #[arg(long, value_name = "N", value_parser = 1..)]
    revision: Option<i64>,
    #[command(flatten)]
    remote: Remote,
}

impl Get {
    pub async fn run(self, out: Output) -> Result<()> {
        let request = proto::GetExperimentRequest {
            experiment_id: self.id,
            revision: self.revision.unwrap_or(0),
        };
        let experiment = self
            .remote
            .experiments(Role::Viewer)
            .await?
            .get_experiment(request)
            .await?
            .into_inner();
        let (file, state) = (
            Draft::try_from(experiment.clone())?.to_toml()?,
            word(experiment.state().as_str_name()),
        );
        out.show_message(
            &experiment,
            format_args!(
                "# State: {state}. Applying a file does not change that.\n{}",
                file.trim_end()
            ),
        )
    }
}

#[derive(clap::Args)]
pub struct History {
    /// The experiment
    id: String,
    /// How many changes to list, the newest first
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = 1..=10_000)]
    limit: i64,
    #[command(flatten)]
    remote: Remote,
}

impl History {
    pub async fn run(self, out: Output) -> Result<()> {
        let (mut client, limit) =
            (self.remote.experiments(Role::Viewer).await?, self.limit as usize);
        let mut all = proto::ListRevisionsResponse::default();
        // One more is read, to tell what the last one changed.
        while all.revisions.is_empty()
            || (all.revisions.len() <= limit && !all.next_page_token.is_empty())
        {
            let page_size = (limit + 1 - all.revisions.len()) as i32;
            let request = proto::ListRevisionsRequest {
                experiment_id: self.id.clone(),
                page_size,
                page_token: std::mem::take(&mut all.next_page_token),
            };
            let page = client.list_revisions(request).await?.into_inner();
            all.revisions.extend(page.revisions);
            all.next_page_token = page.next_page_token;
        }
        let row = |(index, revision): (usize, &proto::Revision)| {
            let (after, before) =
                (revision.experiment.clone().unwrap_or_default(), all.revisions.get(index + 1));
            let changes =
                before.map(|before| changes(before.experiment.as_ref(), &after)).transpose()?;
            let mut changes: Vec<String> = changes
                .iter()
                .flatten()
                .map(|change| format!("{:.80}", change.to_string()))
                .collect();
            changes.extend(
                (revision.action == "conclude").then(|| format!("winner: {}", after.winner)),
            );
            changes.extend(
                (revision.action == crate::report::STOP_VARIANT).then(|| "by a guardrail".into()),
            );
            let time =
                revision.time.map(|time| prost_types::Timestamp { nanos: 0, ..time }.to_string());
            Ok(vec![
                revision.number.to_string(),
                time.unwrap_or_default(),
                revision.actor.clone(),
                revision.action.clone(),
                changes.join("; "),
            ])
        };
        let rows =
            all.revisions.iter().take(limit).enumerate().map(row).collect::<Result<Vec<_>>>()?;
        all.revisions.truncate(limit);
        all.next_page_token.clear();
        out.show_message(&all, table(&["Revision", "Time", "Actor", "Action", "Changes"], 5, rows))
    }
}
