//! `keys`: printing the built-in ones, and managing named ones.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::json;

use super::output::{Output, table, word};
use super::remote::Remote;
use crate::api::keys;
use crate::base::Role;
use crate::proto;
use crate::server::DataDir;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct KeysArgs {
    #[command(subcommand)]
    command: Option<KeyCommand>,
    /// Prints this role's built-in key alone
    role: Option<Role>,
    #[command(flatten)]
    data: DataDir,
}

#[derive(clap::Subcommand)]
enum KeyCommand {
    /// Makes a named key, and prints its secret once
    Create {
        /// What the history will call it
        name: String,
        /// What it may do
        #[arg(long)]
        role: Role,
        /// Limits it to the experiments whose ids start with this
        #[arg(long, value_name = "TEXT", alias = "prefix", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        experiment_prefix: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Lists the named keys
    List(Remote),
    /// Revokes a named key on every node
    Revoke {
        /// Its name
        name: String,
        #[command(flatten)]
        remote: Remote,
    },
}

impl KeysArgs {
    pub async fn run(self, out: Output) -> Result<()> {
        match self.command {
            None => self.print(out),
            Some(KeyCommand::Create { name, role, experiment_prefix, remote }) => {
                let (role, experiment_prefix) =
                    (proto::Role::from(role).into(), experiment_prefix.unwrap_or_default());
                let request = proto::CreateKeyRequest {
                    key: Some(proto::Key { name, role, experiment_prefix, ..Default::default() }),
                };
                let key =
                    remote.experiments(Role::Admin).await?.create_key(request).await?.into_inner();
                out.show_message(&key, &key.secret)
            }
            Some(KeyCommand::List(remote)) => {
                let all = remote
                    .experiments(Role::Admin)
                    .await?
                    .list_keys(proto::ListKeysRequest {})
                    .await?
                    .into_inner();
                let row = |key: &proto::Key| {
                    let created = key.create_time.map(|time| format!("{:.10}", time.to_string()));
                    vec![
                        key.name.clone(),
                        word(key.role().as_str_name()),
                        key.experiment_prefix.clone(),
                        created.unwrap_or_default(),
                    ]
                };
                out.show_message(
                    &all,
                    table(&["Name", "Role", "Prefix", "Created"], 4, all.keys.iter().map(row)),
                )
            }
            Some(KeyCommand::Revoke { name, remote }) => {
                remote
                    .experiments(Role::Admin)
                    .await?
                    .revoke_key(proto::RevokeKeyRequest { name: name.clone() })
                    .await?;
                out.show(&json!({}), format_args!("{name} is revoked."))
            }
        }
    }

    fn print(self, out: Output) -> Result<()> {
        anyhow::ensure!(
            self.role != Some(Role::Editor),
            "an editor has no built-in key; make one with `banditd keys create`"
        );
        let directory = self.data.path()?;
        let mut keys: BTreeMap<Role, String> = keys::read(&directory).unwrap_or_default();
        keys.extend(
            Role::BUILT_IN
                .into_iter()
                .filter_map(|role| Some((role, keys::from_environment(role).into_iter().next()?))),
        );
        keys.retain(|role, _| self.role.is_none_or(|wanted| wanted == *role));
        let first = keys.values().next().with_context(|| {
            let directory = directory.display();
            format!("{directory} holds no such key; run `banditd serve` first, give its --data-dir, or look in its environment")
        })?;
        let rows = keys.iter().map(|(role, key)| vec![role.name().into(), key.clone()]);
        out.show(
            &keys,
            if self.role.is_some() { first.clone() } else { table(&["Role", "Key"], 2, rows) },
        )
    }
}
