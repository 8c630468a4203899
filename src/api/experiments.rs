//! `ExperimentService`.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Request, Response, Status};

use super::proto::experiment_service_server::ExperimentService;
use super::{Api, mask, proto, wire};
use crate::base::{Error, Result, Segment, require};
use crate::engine::admin::{self, Change};
use crate::engine::serve;
use crate::experiment::Experiment;
use crate::report::Report;

type Reply<T> = Result<Response<T>, Status>;

/// A page stays below the 4 MiB that gRPC clients accept, unless one experiment is larger.
const PAGE_BYTES: usize = 3 << 20;

fn page_size(asked: i32, usual: usize, most: usize) -> Result<usize> {
    require(asked >= 0, "page_size", || "may not be negative".into())?;
    Ok(if asked == 0 { usual } else { most.min(asked as usize) })
}

fn token(cursor: Option<impl Serialize>) -> String {
    let bytes = cursor.and_then(|cursor| postcard::to_stdvec(&cursor).ok());
    URL_SAFE_NO_PAD.encode(bytes.unwrap_or_default())
}

fn cursor<T: DeserializeOwned>(token: &str) -> Result<Option<T>> {
    let cursor = || postcard::from_bytes(&URL_SAFE_NO_PAD.decode(token).ok()?).ok();
    let foreign = || Error::invalid("page_token", "is not one that this method returned");
    (!token.is_empty()).then(|| cursor().ok_or_else(foreign)).transpose()
}

fn required<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(field, "is required"))
}

fn show(api: &Api, experiment: &Experiment) -> Reply<proto::Experiment> {
    Ok(Response::new(wire::show_experiment(experiment, api.engine.now())))
}

async fn change(api: &Api, id: &str, etag: String, change: Change) -> Reply<proto::Experiment> {
    show(api, &admin::change(&api.engine, id, etag, change).await?)
}

#[tonic::async_trait]
impl ExperimentService for Api {
    async fn create_experiment(
        &self,
        request: Request<proto::CreateExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let request = request.into_inner();
        let draft = required("experiment", request.experiment)?.try_into()?;
        show(self, &admin::create(&self.engine, draft, request.validate_only).await?)
    }

    async fn get_experiment(
        &self,
        request: Request<proto::GetExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        show(self, &admin::get(&self.engine, &request.get_ref().experiment_id).await?.experiment())
    }

    async fn list_experiments(
        &self,
        request: Request<proto::ListExperimentsRequest>,
    ) -> Reply<proto::ListExperimentsResponse> {
        let request = request.into_inner();
        let size = page_size(request.page_size, 100, 1_000)?;
        let after: String = cursor(&request.page_token)?.unwrap_or_default();
        let ((catalog, _), now) = (self.engine.sync().await?, self.engine.now());
        let list = move || {
            let (states, mut bytes) = (catalog.page(&after, size + 1), 0);
            let shown = states
                .iter()
                .take(size)
                .map(|state| wire::show_experiment(&state.experiment(), now));
            let fits = |experiment: &proto::Experiment| {
                let is_first = bytes == 0;
                bytes += experiment.encoded_len();
                is_first || bytes <= PAGE_BYTES
            };
            let experiments: Vec<_> = shown.take_while(fits).collect();
            let last = experiments.last().filter(|_| experiments.len() < states.len());
            let next_page_token = token(last.map(|last| &last.id));
            Ok(proto::ListExperimentsResponse {
                experiments,
                next_page_token,
                total_size: catalog.count() as i64,
            })
        };
        Ok(Response::new(self.engine.compute(list).await?))
    }

    async fn update_experiment(
        &self,
        request: Request<proto::UpdateExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let request = request.into_inner();
        let new = required("experiment", request.experiment)?;
        let (id, etag) = (new.id.clone(), new.etag.clone());
        let paths = request.update_mask.unwrap_or_default().paths;
        let reviser = Box::new(move |old: &Experiment| {
            mask::apply(&old.draft().into(), &new, &paths)?.try_into()
        });
        change(self, &id, etag, Change::Revise { reviser, dry_run: request.validate_only }).await
    }

    async fn delete_experiment(
        &self,
        request: Request<proto::DeleteExperimentRequest>,
    ) -> Reply<()> {
        let request = request.into_inner();
        Ok(Response::new(admin::delete(&self.engine, &request.experiment_id, request.etag).await?))
    }

    async fn pause_experiment(
        &self,
        request: Request<proto::PauseExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let request = request.into_inner();
        change(self, &request.experiment_id, request.etag, Change::Pause).await
    }

    async fn resume_experiment(
        &self,
        request: Request<proto::ResumeExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let request = request.into_inner();
        change(self, &request.experiment_id, request.etag, Change::Resume).await
    }

    async fn conclude_experiment(
        &self,
        request: Request<proto::ConcludeExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let request = request.into_inner();
        change(self, &request.experiment_id, request.etag, Change::Conclude(request.variant_id))
            .await
    }

    async fn add_variant(
        &self,
        request: Request<proto::AddVariantRequest>,
    ) -> Reply<proto::Experiment> {
        let request = request.into_inner();
        let variant = required("variant", request.variant)?
            .try_into()
            .map_err(|e: Error| e.within("variant"))?;
        change(self, &request.experiment_id, request.etag, Change::AddVariant(variant)).await
    }

    async fn retire_variant(
        &self,
        request: Request<proto::RetireVariantRequest>,
    ) -> Reply<proto::Experiment> {
        let request = request.into_inner();
        change(
            self,
            &request.experiment_id,
            request.etag,
            Change::RetireVariant(request.variant_id),
        )
        .await
    }

    async fn get_report(&self, request: Request<proto::GetReportRequest>) -> Reply<proto::Report> {
        let proto::GetReportRequest { experiment_id, segment } = request.into_inner();
        let path = Segment::parse(&segment)?;
        let (state, now) = (admin::get(&self.engine, &experiment_id).await?, self.engine.now());
        let report = move || state.analyse(&path, now, Report::of);
        let report = self.engine.compute(report).await?;
        Ok(Response::new(proto::Report { experiment_id, segment, ..report.into() }))
    }

    async fn list_segments(
        &self,
        request: Request<proto::ListSegmentsRequest>,
    ) -> Reply<proto::ListSegmentsResponse> {
        let request = request.into_inner();
        let (top, order) = (Segment::parse(&request.segment)?, wire::segment_order(request.order)?);
        let size = page_size(request.page_size, 100, 1_000)?;
        let start = cursor::<u32>(&request.page_token)?.unwrap_or(0) as usize;
        let (state, now) =
            (admin::get(&self.engine, &request.experiment_id).await?, self.engine.now());
        let list = move || state.segments(&top, order, start..start + size + 1, now);
        let found = self.engine.compute(list).await?;
        Ok(Response::new(proto::ListSegmentsResponse {
            next_page_token: token((found.len() > size).then_some((start + size) as u32)),
            segments: found.into_iter().take(size).map(Into::into).collect(),
        }))
    }

    async fn export_counts(
        &self,
        request: Request<proto::ExportCountsRequest>,
    ) -> Reply<proto::ExportCountsResponse> {
        let request = request.into_inner();
        let (size, from) =
            (page_size(request.page_size, 10_000, 10_000)?, cursor(&request.page_token)?);
        let state = admin::get(&self.engine, &request.experiment_id).await?;
        let (rows, next) = self.engine.compute(move || state.export(from, size)).await?;
        let rows = rows.into_iter().map(Into::into).collect();
        Ok(Response::new(proto::ExportCountsResponse { rows, next_page_token: token(next) }))
    }

    async fn import_counts(
        &self,
        request: Request<proto::ImportCountsRequest>,
    ) -> Reply<proto::ImportCountsResponse> {
        let proto::ImportCountsRequest { experiment_id, import_id, rows, validate_only } =
            request.into_inner();
        let rows = wire::each_of("rows", rows)?;
        let duplicate =
            admin::import(&self.engine, &experiment_id, import_id, rows, validate_only).await?;
        Ok(Response::new(proto::ImportCountsResponse { duplicate }))
    }

    async fn forget_unit(
        &self,
        request: Request<proto::ForgetUnitRequest>,
    ) -> Reply<proto::ForgetUnitResponse> {
        let assignment_count =
            serve::forget(&self.engine, &request.get_ref().unit_id).await? as i64;
        Ok(Response::new(proto::ForgetUnitResponse { assignment_count }))
    }
}
