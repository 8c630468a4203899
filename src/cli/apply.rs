//! `apply`: an experiment that is kept in a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use tonic::Code;

use super::output::{Output, read_file, to_json};
use super::remote::Remote;
use crate::api::keys::Role;
use crate::experiment::Draft;
use crate::proto;

#[derive(clap::Args)]
pub struct Apply {
    /// [experiment] with its id and settings, and a [[variants]] table for each variant
    file: PathBuf,
    /// Shows the change, and makes none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
struct Difference {
    field: String,
    from: Option<String>,
    to: Option<String>,
}

/// Each setting and variant, as it is shown.
fn facts(experiment: &proto::Experiment) -> Result<BTreeMap<String, String>> {
    let draft = Draft::try_from(experiment.clone())?;
    let (mut facts, mut settings) = (BTreeMap::new(), serde_json::to_value(&draft.settings)?);
    let goal = settings["goal"].take();
    for (prefix, table) in [("", &settings), ("goal.", &goal)] {
        let set = table.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        facts.extend(set.map(|(name, value)| (format!("{prefix}{name}"), value.to_string())));
    }
    let live: Vec<_> = draft.variants.iter().filter(|variant| !variant.retired).collect();
    facts.insert(
        "variants".into(),
        json!(live.iter().map(|variant| &variant.id).collect::<Vec<_>>()).to_string(),
    );
    for variant in live {
        let name = |part: &str| format!("variants.{}.{part}", variant.id);
        facts
            .extend(variant.payload.as_ref().map(|payload| (name("payload"), payload.to_string())));
        facts.extend(variant.prior.map(|prior| (name("prior"), json!(prior).to_string())));
    }
    Ok(facts)
}

impl Apply {
    pub async fn run(self, out: Output) -> Result<()> {
        let mut wanted = proto::Experiment::from(read_file(&self.file, Draft::from_toml)?);
        let (mut client, validate_only) =
            (self.remote.experiments(Role::Admin).await?, self.dry_run);
        let before = match client
            .get_experiment(proto::GetExperimentRequest { experiment_id: wanted.id.clone() })
            .await
        {
            Err(status) if status.code() == Code::NotFound => None,
            found => Some(found?.into_inner()),
        };
        wanted.etag = before.as_ref().map(|before| before.etag.clone()).unwrap_or_default();
        let (experiment, update_mask) =
            (Some(wanted), Some(prost_types::FieldMask { paths: vec!["*".into()] }));
        let after = match before {
            None => {
                client
                    .create_experiment(proto::CreateExperimentRequest { experiment, validate_only })
                    .await
            }
            Some(_) => {
                client
                    .update_experiment(proto::UpdateExperimentRequest {
                        experiment,
                        update_mask,
                        validate_only,
                    })
                    .await
            }
        };
        let after = after?.into_inner();

        let (old, new) =
            (before.as_ref().map(facts).transpose()?.unwrap_or_default(), facts(&after)?);
        let fields: BTreeSet<&String> =
            old.keys().chain(new.keys()).filter(|f| old.get(*f) != new.get(*f)).collect();
        let differ = |f: &String| Difference {
            field: f.clone(),
            from: old.get(f).cloned(),
            to: new.get(f).cloned(),
        };
        let changes: Vec<Difference> = fields.into_iter().map(differ).collect();
        let action = if before.is_none() {
            "created"
        } else if changes.is_empty() {
            "unchanged"
        } else {
            "updated"
        };
        let mut text =
            format!("{} {} {action}.", after.id, if self.dry_run { "would be" } else { "is" });
        for Difference { field, from, to } in
            changes.iter().filter(|_| before.is_some() || self.dry_run)
        {
            let from = from.as_ref().map(|from| format!("{from} -> ")).unwrap_or_default();
            text += &format!("\n  {field}: {from}{}", to.as_deref().unwrap_or("none"));
        }
        out.show(&json!({ "action": action, "dryRun": self.dry_run, "changes": changes, "experiment": to_json(&after)? }), text)
    }
}
