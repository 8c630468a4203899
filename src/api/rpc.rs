//! Serving the gRPC services over gRPC, gRPC-Web and Connect.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use metrics::Histogram;
use prost::Message;
use prost_reflect::{MessageDescriptor, MethodDescriptor};
use rustc_hash::FxHashMap;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::codegen::BoxFuture;
use tonic::{Code, Status};
use tower::{Layer, Service as _, service_fn};

use super::connect::{self, Encoding, MalformedItems};
use super::packing::{Framing, frame, too_large};
use super::proto::backup_service_server::BackupServiceServer;
use super::proto::decision_service_server::DecisionServiceServer;
use super::proto::experiment_service_server::ExperimentServiceServer;
use super::{Api, Request, Response, access, bounds, json, respond};
use crate::base::{Error, Result, Role, limits};

/// Who an endpoint is for. With `--admin-listen` each has a port of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Visitors,
    Operators,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Service {
    Decisions,
    Experiments,
    Backups,
}

pub struct Method {
    descriptor: MethodDescriptor,
    service: Service,
    /// The type of its items, if it takes a batch.
    item: Option<MessageDescriptor>,
    roles: &'static [Role],
    needs_full_reach: bool,
    /// By status code.
    durations: [OnceLock<Histogram>; 17],
}

impl Method {
    /// `None` if it is not in the table of access.
    fn new(descriptor: MethodDescriptor) -> Option<Self> {
        let service = match descriptor.parent_service().name() {
            "DecisionService" => Service::Decisions,
            "ExperimentService" => Service::Experiments,
            "BackupService" => Service::Backups,
            _ => return None,
        };
        let roles = access::roles(descriptor.full_name())?;
        let item = descriptor
            .input()
            .get_field_by_name("requests")
            .and_then(|list| list.kind().as_message().cloned());
        Some(Self {
            needs_full_reach: access::needs_full_reach(descriptor.name()),
            descriptor,
            service,
            item,
            roles,
            durations: Default::default(),
        })
    }

    /// The request as a plain gRPC frame. A call for decisions may have `most` values.
    fn to_frame(
        &self,
        protocol: Protocol,
        message: &[u8],
        most: usize,
    ) -> Result<(Bytes, MalformedItems)> {
        let most = if self.service == Service::Decisions { most } else { usize::MAX };
        let (message, malformed) = match (protocol, &self.item) {
            (Protocol::Connect(Encoding::Json), Some(item)) => {
                let items = bounds::split_batch(message)?;
                bounds::check_json(message, most)?;
                connect::parse_batch(item, &items)
            }
            (Protocol::Connect(Encoding::Json), None) => {
                bounds::check_json(message, most)?;
                let mut parsed = json::parse(self.descriptor.input(), message)?;
                if self.service == Service::Experiments {
                    json::mark_float_payloads(&mut parsed, message);
                }
                (parsed.encode_to_vec(), MalformedItems::default())
            }
            (_, item) => {
                bounds::check_proto(message, item.is_some(), most)?;
                return Ok((frame(message), MalformedItems::default()));
            }
        };
        Ok((frame(&message), malformed))
    }

    fn path(&self) -> String {
        format!("/{}/{}", self.descriptor.parent_service().full_name(), self.descriptor.name())
    }

    pub fn audience(&self) -> Audience {
        if self.service == Service::Decisions { Audience::Visitors } else { Audience::Operators }
    }
}

#[derive(Clone, Copy)]
enum Protocol {
    Grpc,
    Web(Framing),
    Connect(Encoding),
}

impl Protocol {
    /// All else is JSON, since `curl -d` and `sendBeacon` name other types for it.
    fn of(request: &Request) -> Self {
        match request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes) {
            name if name.starts_with(b"application/grpc-web-text") => Self::Web(Framing::Text),
            name if name.starts_with(b"application/grpc-web") => Self::Web(Framing::Grpc),
            name if name.starts_with(b"application/grpc") => Self::Grpc,
            b"application/proto" => Self::Connect(Encoding::Proto),
            _ => Self::Connect(Encoding::Json),
        }
    }

    fn framing(self) -> Framing {
        match self {
            Self::Grpc => Framing::Grpc,
            Self::Web(framing) => framing,
            Self::Connect(_) => Framing::None,
        }
    }

    fn refuse(self, status: Status) -> Response {
        let content_type = match self {
            Self::Connect(_) => return connect::refusal(&status),
            Self::Grpc => "application/grpc",
            Self::Web(_) => "application/grpc-web+proto",
        };
        let mut response: Response = status.into_http();
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}

pub struct Rpc {
    api: Arc<Api>,
    methods: FxHashMap<String, Arc<Method>>,
    decisions: DecisionServiceServer<Api>,
    experiments: ExperimentServiceServer<Api>,
    backups: BackupServiceServer<Arc<Api>>,
}

impl Rpc {
    pub fn new(api: Arc<Api>) -> Self {
        let methods = json::methods().filter_map(Method::new);
        Self {
            methods: methods.map(|method| (method.path(), Arc::new(method))).collect(),
            decisions: DecisionServiceServer::from_arc(api.clone()).accept_compressed(Gzip),
            experiments: ExperimentServiceServer::from_arc(api.clone()).accept_compressed(Gzip),
            backups: BackupServiceServer::new(api.clone()),
            api,
        }
    }

    pub fn method(&self, path: &str) -> Option<&Arc<Method>> {
        self.methods.get(path)
    }

    pub fn refuse(request: &Request, refusal: Error) -> Response {
        Protocol::of(request).refuse(refusal.into())
    }

    pub fn not_found(request: &Request) -> Response {
        match Protocol::of(request) {
            Protocol::Connect(_) => {
                respond(StatusCode::NOT_FOUND, "text/plain", "Nothing is here.\n")
            }
            grpc => grpc.refuse(Status::unimplemented("this port has no such method")),
        }
    }

    pub async fn call(&self, method: &Arc<Method>, request: Request, peer: IpAddr) -> Response {
        let (began, protocol) = (Instant::now(), Protocol::of(&request));
        if request.method() != http::Method::POST {
            let mut response = respond(StatusCode::METHOD_NOT_ALLOWED, "text/plain", "Use POST.\n");
            response.headers_mut().insert(http::header::ALLOW, HeaderValue::from_static("POST"));
            return response;
        }
        let (code, response) = match self.answer(method, protocol, request, peer).await {
            Ok(response) => (Code::Ok, response),
            Err(status) => (status.code(), protocol.refuse(status)),
        };
        let register = || self.api.metrics.request_duration(method.descriptor.name(), code);
        method.durations[code as usize].get_or_init(register).record(began.elapsed());
        response
    }

    async fn answer(
        &self,
        method: &Arc<Method>,
        protocol: Protocol,
        mut request: Request,
        peer: IpAddr,
    ) -> Result<Response, Status> {
        let Api { admission, engine, .. } = &*self.api;
        let streams = method.descriptor.is_client_streaming();
        let admitted = async {
            let mut permit = admission.admit(&request, peer, method.roles)?;
            if method.needs_full_reach {
                permit.identity.caller.require_full_reach()?;
            }
            if !streams {
                let (method, most) = (method.clone(), permit.identity.most_values());
                let parse = move |message: Bytes| method.to_frame(protocol, &message, most);
                let (frame, malformed) =
                    permit.parse(engine, &mut request, protocol.framing(), parse).await?;
                *request.body_mut() = Body::new(Full::new(frame));
                if !malformed.0.is_empty() {
                    request.extensions_mut().insert(malformed);
                }
            }
            Result::Ok(permit)
        };
        let permit = match admitted.await {
            Ok(permit) => permit,
            Err(refusal) => {
                return Err(Box::pin(admission.turn_away(request, refusal)).await.into());
            }
        };
        request.extensions_mut().insert(permit.identity.clone());
        // The translations are boxed, so that a gRPC call does not carry their state.
        let Ok(response) = match protocol {
            Protocol::Grpc => self.dispatch(method, request).await,
            Protocol::Web(_) => {
                let binary = HeaderValue::from_static("application/grpc-web+proto");
                request.headers_mut().extend((!streams).then_some((CONTENT_TYPE, binary)));
                let grpc = service_fn(|request| self.dispatch(method, request));
                Box::pin(tonic_web::GrpcWebLayer::new().layer(grpc).call(request)).await
            }
            Protocol::Connect(_) if streams || method.descriptor.is_server_streaming() => {
                return Err(Status::unimplemented("this method streams, and so needs gRPC"));
            }
            Protocol::Connect(encoding) => {
                request.headers_mut().clear();
                let Ok(response) = self.dispatch(method, request).await;
                return Box::pin(connect::from_grpc(
                    &method.descriptor,
                    encoding,
                    refusal_of(response)?,
                ))
                .await;
            }
        };
        refusal_of(response)
    }

    /// tonic's servers are always ready.
    fn dispatch(&self, method: &Method, request: Request) -> BoxFuture<Response, Infallible> {
        match method.service {
            Service::Decisions => self.decisions.clone().call(request),
            Service::Experiments => self.experiments.clone().call(request),
            Service::Backups => self.backups.clone().call(request),
        }
    }
}

/// Turns a response that carries an error status into that status. An error from tonic's codec is
/// replaced by one of ours, which names the cause.
fn refusal_of(response: Response) -> Result<Response, Status> {
    match Status::from_header_map(response.headers()) {
        None => Ok(response),
        Some(status) if !status.details().is_empty() => Err(status),
        Some(status) => Err(match status.code() {
            Code::OutOfRange | Code::ResourceExhausted => too_large(limits::REQUEST_BYTES).into(),
            Code::Internal => Error::invalid("request", status.message()).into(),
            _ => status,
        }),
    }
}
