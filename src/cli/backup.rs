//! `backup` and `restore`.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::output::{Output, progress};
use super::remote::Remote;
use crate::base::Role;
use crate::figures::count;
use crate::proto;
use crate::proto::backup_service_client::BackupServiceClient;
use crate::store::schema::backup::BackupReader;

#[derive(clap::Args)]
pub struct Transfer {
    /// The backup
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

impl Transfer {
    pub async fn backup(self, out: Output) -> Result<()> {
        let mut client = BackupServiceClient::new(self.remote.connect(Role::Admin).await?);
        let unwritable = || format!("cannot write {}", self.file.display());
        // It replaces an older backup only once it is whole, and only its owner can read it.
        let folder = self.file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
        let (mut chunks, bar) =
            (client.backup(proto::BackupRequest {}).await?.into_inner(), progress("Saving", None));
        while let Some(proto::BackupResponse { chunk }) = chunks.message().await? {
            file.write_all(&chunk).with_context(unwritable)?;
        }
        BackupReader::open(file.reopen()?)
            .context("the server stopped before the backup was whole")?;
        file.as_file().sync_all().with_context(unwritable)?;
        let bytes = file.persist(&self.file).with_context(unwritable)?.metadata()?.len();
        drop(bar);
        out.show(
            &json!({ "bytes": bytes }),
            format_args!("Wrote {} bytes to {}.", count(bytes), self.file.display()),
        )
    }

    pub async fn restore(self, out: Output) -> Result<()> {
        let mut file = File::open(&self.file)
            .with_context(|| format!("cannot read {}", self.file.display()))?;
        let (mut client, bar) = (
            BackupServiceClient::new(self.remote.connect(Role::Admin).await?),
            progress("Restoring", None),
        );
        // A read that fails ends the stream early, which the server's checksum finds out.
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            let size = Read::by_ref(&mut file).take(1 << 20).read_to_end(&mut chunk).ok()?;
            (size > 0).then(|| proto::RestoreRequest { chunk: chunk.into() })
        });
        let response = client.restore(futures_util::stream::iter(chunks)).await?.into_inner();
        drop(bar);
        out.show_message(
            &response,
            format_args!("Experiments restored: {}.", response.experiment_count),
        )
    }
}
