//! `BackupService`.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::io::AsyncWriteExt;
use tonic::{Request, Response, Status, Streaming};

use super::proto::backup_service_server::BackupService;
use super::{Api, proto};
use crate::base::Error;
use crate::engine::admin;

#[tonic::async_trait]
impl BackupService for Arc<Api> {
    type BackupStream = BoxStream<'static, Result<proto::BackupResponse, Status>>;

    async fn backup(
        &self,
        _: Request<proto::BackupRequest>,
    ) -> Result<Response<Self::BackupStream>, Status> {
        let mut chunks = admin::backup(&self.engine);
        let chunks = stream::poll_fn(move |context| chunks.poll_recv(context));
        Ok(Response::new(
            chunks.map(|chunk| Ok(proto::BackupResponse { chunk: chunk?.into() })).boxed(),
        ))
    }

    async fn restore(
        &self,
        request: Request<Streaming<proto::RestoreRequest>>,
    ) -> Result<Response<proto::RestoreResponse>, Status> {
        let no_room = |error| {
            Error::Unavailable(format!("the data directory cannot hold the backup: {error}"))
        };
        let mut file =
            tokio::fs::File::from(tempfile::tempfile_in(&self.scratch).map_err(no_room)?);
        let mut chunks = request.into_inner();
        while let Some(proto::RestoreRequest { chunk }) = chunks.message().await? {
            file.write_all(&chunk).await.map_err(no_room)?;
        }
        file.flush().await.map_err(no_room)?;
        let experiment_count = admin::restore(&self.engine, file.into_std().await).await? as i64;
        Ok(Response::new(proto::RestoreResponse { experiment_count }))
    }
}
