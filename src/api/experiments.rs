//! `ExperimentService`.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::TryStreamExt;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Request, Response, Status};

use super::proto::experiment_service_server::ExperimentService;
use super::{Api, keys, mask, proto, wire};
use crate::base::{Caller, Error, Result, Role, Segment, require};
use crate::engine::admin::{self, Change, Wanted};
use crate::engine::serve;
use crate::experiment::{Draft, Experiment};
use crate::report::{Report, Scope};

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

fn open<T>(mut request: Request<T>) -> Result<(Caller, T), Status> {
    let caller = request.extensions_mut().remove();
    Ok((caller.ok_or_else(|| Status::unauthenticated("no key was checked"))?, request.into_inner()))
}

/// Says of each item in turn whether it still fits on a page. The first always does.
fn page_room<T: Message>() -> impl FnMut(&T) -> bool {
    let mut bytes = 0;
    move |item| {
        let is_first = bytes == 0;
        bytes += item.encoded_len();
        is_first || bytes <= PAGE_BYTES
    }
}

async fn change(
    api: &Api,
    caller: &Caller,
    id: &str,
    etag: String,
    change: Change,
) -> Reply<proto::Experiment> {
    show(api, &admin::change(&api.engine, caller, id, etag, change).await?)
}

#[tonic::async_trait]
impl ExperimentService for Api {
    async fn create_experiment(
        &self,
        request: Request<proto::CreateExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, request) = open(request)?;
        let draft = required("experiment", request.experiment)?.try_into()?;
        show(self, &admin::create(&self.engine, &caller, draft, request.validate_only).await?)
    }

    async fn get_experiment(
        &self,
        request: Request<proto::GetExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, proto::GetExperimentRequest { experiment_id, revision }) = open(request)?;
        require(revision >= 0, "revision", || "may not be negative".into())?;
        let experiment = admin::get(&self.engine, &caller, &experiment_id).await?.experiment();
        if revision == 0 {
            return show(self, &experiment);
        }
        let past = admin::revision(&self.engine, &experiment, revision as u64).await?;
        Ok(Response::new(wire::show_experiment(&past.experiment, past.time)))
    }

    async fn list_experiments(
        &self,
        request: Request<proto::ListExperimentsRequest>,
    ) -> Reply<proto::ListExperimentsResponse> {
        let (caller, request) = open(request)?;
        let size = page_size(request.page_size, 100, 1_000)?;
        let after: String = cursor(&request.page_token)?.unwrap_or_default();
        let ((catalog, _), now) = (self.engine.sync().await?, self.engine.now());
        let list = move || {
            let states = catalog.page(&caller, &after, size + 1);
            let shown = states
                .iter()
                .take(size)
                .map(|state| wire::show_experiment(&state.experiment(), now));
            let experiments: Vec<_> = shown.take_while(page_room()).collect();
            let last = experiments.last().filter(|_| experiments.len() < states.len());
            let next_page_token = token(last.map(|last| &last.id));
            Ok(proto::ListExperimentsResponse {
                experiments,
                next_page_token,
                total_size: catalog.count(&caller) as i64,
            })
        };
        Ok(Response::new(self.engine.compute(list).await?))
    }

    async fn update_experiment(
        &self,
        request: Request<proto::UpdateExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, request) = open(request)?;
        let new = required("experiment", request.experiment)?;
        let (id, etag) = (new.id.clone(), new.etag.clone());
        let paths = request.update_mask.unwrap_or_default().paths;
        // Sending a whole experiment says how it is to be, and may find it so.
        let (dry_run, keep_evidence) = (request.validate_only, request.keep_evidence);
        let may_do_nothing = dry_run || paths == ["*"];
        let reviser = Box::new(move |old: &Experiment| {
            let winner = old.winner().map_or("", |winner| winner.id.as_str());
            require(new.winner.is_empty() || new.winner == winner, "winner", || {
                "is set by concluding, and not by an update".into()
            })?;
            let old = old.draft().into();
            let merged = mask::apply(&old, &new, &paths)?;
            proto::Experiment {
                mode: if merged.mode == 0 { old.mode } else { merged.mode },
                ..merged
            }
            .try_into()
        });
        change(
            self,
            &caller,
            &id,
            etag,
            Change::Revise { reviser, keep_evidence, dry_run, may_do_nothing },
        )
        .await
    }

    async fn apply_experiments(
        &self,
        request: Request<proto::ApplyExperimentsRequest>,
    ) -> Reply<proto::ApplyExperimentsResponse> {
        let (caller, proto::ApplyExperimentsRequest { experiments, validate_only, keep_evidence }) =
            open(request)?;
        if caller.role == Role::Viewer && !validate_only {
            return Err(Error::Denied(
                "the viewer key may only validate (--dry-run); use the admin key".into(),
            )
            .into());
        }
        let want = |(index, experiment): (usize, proto::Experiment)| {
            let (states_mode, etag) = (experiment.mode != 0, experiment.etag.clone());
            let draft = Draft::try_from(experiment)
                .map_err(|error| error.within(format_args!("experiments[{index}]")))?;
            Ok(Wanted { draft, states_mode, etag })
        };
        let wanted = experiments.into_iter().enumerate().map(want).collect::<Result<_>>()?;
        let applied =
            admin::apply(&self.engine, &caller, wanted, keep_evidence, validate_only).await?;
        let show = |experiment: Experiment| wire::show_experiment(&experiment, self.engine.now());
        let result = |(before, after): (Option<_>, _)| proto::AppliedExperiment {
            before: before.map(show),
            after: Some(show(after)),
        };
        Ok(Response::new(proto::ApplyExperimentsResponse {
            results: applied.into_iter().map(result).collect(),
        }))
    }

    async fn delete_experiment(
        &self,
        request: Request<proto::DeleteExperimentRequest>,
    ) -> Reply<()> {
        let (caller, request) = open(request)?;
        Ok(Response::new(
            admin::delete(&self.engine, &caller, &request.experiment_id, request.etag).await?,
        ))
    }

    async fn pause_experiment(
        &self,
        request: Request<proto::PauseExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, request) = open(request)?;
        change(self, &caller, &request.experiment_id, request.etag, Change::Pause).await
    }

    async fn resume_experiment(
        &self,
        request: Request<proto::ResumeExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, request) = open(request)?;
        change(self, &caller, &request.experiment_id, request.etag, Change::Resume).await
    }

    async fn conclude_experiment(
        &self,
        request: Request<proto::ConcludeExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, request) = open(request)?;
        change(
            self,
            &caller,
            &request.experiment_id,
            request.etag,
            Change::Conclude(request.variant_id),
        )
        .await
    }

    async fn reopen_experiment(
        &self,
        request: Request<proto::ReopenExperimentRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, request) = open(request)?;
        change(self, &caller, &request.experiment_id, request.etag, Change::Reopen).await
    }

    async fn add_variant(
        &self,
        request: Request<proto::AddVariantRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, request) = open(request)?;
        let variant = required("variant", request.variant)?
            .try_into()
            .map_err(|e: Error| e.within("variant"))?;
        change(self, &caller, &request.experiment_id, request.etag, Change::AddVariant(variant))
            .await
    }

    async fn retire_variant(
        &self,
        request: Request<proto::RetireVariantRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, request) = open(request)?;
        change(
            self,
            &caller,
            &request.experiment_id,
            request.etag,
            Change::RetireVariant(request.variant_id),
        )
        .await
    }

    async fn restore_variant(
        &self,
        request: Request<proto::RestoreVariantRequest>,
    ) -> Reply<proto::Experiment> {
        let (caller, proto::RestoreVariantRequest { experiment_id, variant_id, etag }) =
            open(request)?;
        change(self, &caller, &experiment_id, etag, Change::RestoreVariant(variant_id)).await
    }

    async fn list_revisions(
        &self,
        request: Request<proto::ListRevisionsRequest>,
    ) -> Reply<proto::ListRevisionsResponse> {
        let (caller, request) = open(request)?;
        let (size, newest) = (
            page_size(request.page_size, 100, 1_000)?,
            cursor(&request.page_token)?.unwrap_or(u64::MAX),
        );
        let experiment =
            admin::get(&self.engine, &caller, &request.experiment_id).await?.experiment();
        // They are read a few at a time, since each may be large.
        let (mut revisions, mut fits, mut next) = (Vec::new(), page_room(), None);
        let mut stored = std::pin::pin!(admin::revisions(&self.engine, &experiment, newest));
        while let Some(revision) = stored.try_next().await? {
            let revision = proto::Revision::from(revision);
            if revisions.len() == size || !fits(&revision) {
                next = Some(revision.number as u64);
                break;
            }
            revisions.push(revision);
        }
        Ok(Response::new(proto::ListRevisionsResponse { revisions, next_page_token: token(next) }))
    }

    async fn get_report(&self, request: Request<proto::GetReportRequest>) -> Reply<proto::Report> {
        let (caller, proto::GetReportRequest { experiment_id, segment, attributes }) =
            open(request)?;
        let path = Segment::parse(&segment)?;
        let (state, now) =
            (admin::get(&self.engine, &caller, &experiment_id).await?, self.engine.now());
        let experiment = state.experiment();
        let unmatched =
            serve::unmatched_events(&self.engine, &state).await?.into_iter().map(|unmatched| {
                proto::UnmatchedEvent {
                    nearest: serve::nearest(&unmatched.event, experiment.events())
                        .unwrap_or_default()
                        .into(),
                    event: unmatched.event,
                    time: Some(unmatched.time.into()),
                }
            });
        let unmatched_events = unmatched.collect();
        let scope =
            Scope { segment: path, attributes: experiment.attributes.filter_by(&attributes)? };
        let report = move || state.analyse(&scope, now, Report::of);
        let report = self.engine.compute(report).await?;
        Ok(Response::new(proto::Report {
            experiment_id,
            segment,
            unmatched_events,
            ..report.into()
        }))
    }

    async fn list_segments(
        &self,
        request: Request<proto::ListSegmentsRequest>,
    ) -> Reply<proto::ListSegmentsResponse> {
        let (caller, request) = open(request)?;
        let (top, order) = (Segment::parse(&request.segment)?, wire::segment_order(request.order)?);
        let size = page_size(request.page_size, 100, 1_000)?;
        let start = cursor::<u32>(&request.page_token)?.unwrap_or(0) as usize;
        let (state, now) =
            (admin::get(&self.engine, &caller, &request.experiment_id).await?, self.engine.now());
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
        let (caller, request) = open(request)?;
        let (size, from) =
            (page_size(request.page_size, 10_000, 10_000)?, cursor(&request.page_token)?);
        let state = admin::get(&self.engine, &caller, &request.experiment_id).await?;
        let (rows, next) = self.engine.compute(move || state.export(from, size)).await?;
        let rows = rows.into_iter().map(Into::into).collect();
        Ok(Response::new(proto::ExportCountsResponse { rows, next_page_token: token(next) }))
    }

    async fn import_counts(
        &self,
        request: Request<proto::ImportCountsRequest>,
    ) -> Reply<proto::ImportCountsResponse> {
        let (
            caller,
            proto::ImportCountsRequest { experiment_id, import_id, rows, replace, validate_only },
        ) = open(request)?;
        let rows = wire::each_of("rows", rows)?;
        let imported = admin::import(
            &self.engine,
            &caller,
            &experiment_id,
            import_id,
            rows,
            replace,
            validate_only,
        )
        .await?;
        Ok(Response::new(proto::ImportCountsResponse {
            duplicate: imported.is_repeat,
            replaced_exposure_count: imported.replaced.exposures as i64,
            replaced_conversion_count: imported.replaced.conversions as i64,
        }))
    }

    async fn get_assignments(
        &self,
        request: Request<proto::GetAssignmentsRequest>,
    ) -> Reply<proto::GetAssignmentsResponse> {
        let (caller, request) = open(request)?;
        let found = serve::look_up(&self.engine, &caller, &request.unit_id).await?.into_iter();
        let assignments =
            found.map(|(experiment, choice)| wire::show_assignment(&experiment, choice)).collect();
        Ok(Response::new(proto::GetAssignmentsResponse { assignments }))
    }

    async fn list_events(
        &self,
        request: Request<proto::ListEventsRequest>,
    ) -> Reply<proto::ListEventsResponse> {
        let (caller, request) = open(request)?;
        let (size, from) =
            (page_size(request.page_size, 10_000, 10_000)?, cursor(&request.page_token)?);
        let page =
            admin::list_events(&self.engine, &caller, &request.experiment_id, from, size).await?;
        Ok(Response::new(proto::ListEventsResponse {
            next_page_token: token(page.has_more.then_some(&page.end)),
            resume_token: token(Some(&page.end)),
            events: page
                .events
                .into_iter()
                .map(|event| wire::show_event(&page.experiment, event))
                .collect(),
        }))
    }

    async fn forget_unit(
        &self,
        request: Request<proto::ForgetUnitRequest>,
    ) -> Reply<proto::ForgetUnitResponse> {
        let assignment_count =
            serve::forget(&self.engine, &request.get_ref().unit_id).await? as i64;
        Ok(Response::new(proto::ForgetUnitResponse { assignment_count }))
    }

    async fn create_key(&self, request: Request<proto::CreateKeyRequest>) -> Reply<proto::Key> {
        let (maker, request) = open(request)?;
        let holder = Caller::try_from(required("key", request.key)?)?;
        let secret = keys::generate(holder.role);
        let key = admin::create_key(&self.engine, holder, &secret).await?;
        tracing::info!("{} has made the key \"{}\"", maker.name, key.caller.name);
        Ok(Response::new(proto::Key { secret, ..key.into() }))
    }

    async fn list_keys(
        &self,
        _: Request<proto::ListKeysRequest>,
    ) -> Reply<proto::ListKeysResponse> {
        let keys = admin::list_keys(&self.engine).await?.into_iter().map(Into::into).collect();
        Ok(Response::new(proto::ListKeysResponse { keys }))
    }

    async fn revoke_key(&self, request: Request<proto::RevokeKeyRequest>) -> Reply<()> {
        let (caller, proto::RevokeKeyRequest { name }) = open(request)?;
        admin::revoke_key(&self.engine, name.clone()).await?;
        tracing::info!("{} has revoked the key \"{name}\"", caller.name);
        Ok(Response::new(()))
    }
}
