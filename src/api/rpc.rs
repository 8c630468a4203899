//! Serving the gRPC services over gRPC, gRPC-Web and Connect.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use metrics::Histogram;
use prost_reflect::MethodDescriptor;
use rustc_hash::FxHashMap;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::codegen::BoxFuture;
use tonic::{Code, Status};
use tower::{Layer, Service as _, service_fn};

use super::admission::{Reservation, too_large};
use super::connect::{self, Encoding, FRAME_HEADER};
use super::keys::Role;
use super::proto::backup_service_server::BackupServiceServer;
use super::proto::decision_service_server::DecisionServiceServer;
use super::proto::experiment_service_server::ExperimentServiceServer;
use super::{Api, Request, Response, access, json, respond};
use crate::base::{Error, Result, limits};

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

    roles: &'static [Role],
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
        Some(Self { descriptor, service, roles, durations: Default::default() })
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
    Web,
    Connect(Encoding),
}

impl Protocol {
    /// All else is JSON, since `curl -d` and `sendBeacon` name other types for it.
    fn of(request: &Request) -> Self {
        match request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes) {
            name if name.starts_with(b"application/grpc-web") => Self::Web,
            name if name.starts_with(b"application/grpc") => Self::Grpc,
            b"application/proto" => Self::Connect(Encoding::Proto),
            _ => Self::Connect(Encoding::Json),
        }
    }

    fn refuse(self, status: Status) -> Response {
        let content_type = match self {
            Self::Connect(_) => return connect::refusal(&status),
            Self::Grpc => "application/grpc",
            Self::Web => "application/grpc-web+proto",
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

    pub fn not_found(request: &Request) -> Response {
        match Protocol::of(request) {
            Protocol::Connect(_) => {
                respond(StatusCode::NOT_FOUND, "text/plain", "Nothing is here.\n")
            }
            grpc => grpc.refuse(Status::unimplemented("this port has no such method")),
        }
    }

    pub async fn call(&self, method: &Method, mut request: Request, peer: IpAddr) -> Response {
        let (began, protocol) = (Instant::now(), Protocol::of(&request));
        if request.method() != http::Method::POST {
            let mut response = respond(StatusCode::METHOD_NOT_ALLOWED, "text/plain", "Use POST.\n");
            response.headers_mut().insert(http::header::ALLOW, HeaderValue::from_static("POST"));
            return response;
        }
        let answer = async {
            let identity = self.api.admission.identify(&request, peer, method.roles)?;
            request.extensions_mut().insert(identity);
            let mut reservation = self.api.admission.reserve(identity)?;
            // The translations are boxed, so that a gRPC call does not carry their state.
            if let Protocol::Connect(encoding) = protocol {
                return Box::pin(self.connect(method, encoding, request, reservation)).await;
            } else if !method.descriptor.is_client_streaming() {
                let body = reservation.read(&mut request, FRAME_HEADER).await?;
                if request.headers().contains_key("grpc-encoding") {
                    // gzip packs no more than about a thousand bytes into one.
                    reservation.grow(limits::REQUEST_BYTES.min(1_000 * body.len()))?;
                }
                *request.body_mut() = Body::new(Full::new(body));
            }
            let Ok(response) = match protocol {
                Protocol::Web => {
                    let grpc = service_fn(|request| self.dispatch(method, request));
                    Box::pin(tonic_web::GrpcWebLayer::new().layer(grpc).call(request)).await
                }
                _ => self.dispatch(method, request).await,
            };
            refusal_of(response)
        };
        let (code, response) = match answer.await {
            Ok(response) => (Code::Ok, response),
            Err(status) => (status.code(), protocol.refuse(status)),
        };
        let register = || self.api.metrics.request_duration(method.descriptor.name(), code);
        method.durations[code as usize].get_or_init(register).record(began.elapsed());
        response
    }

    async fn connect(
        &self,
        method: &Method,
        encoding: Encoding,
        mut request: Request,
        mut reservation: Reservation<'_>,
    ) -> Result<Response, Status> {
        let body = reservation.read_plain(&mut request).await?;
        request.headers_mut().clear();
        *request.body_mut() =
            Body::new(Full::new(connect::to_grpc(&method.descriptor, encoding, &body)?));
        let Ok(response) = self.dispatch(method, request).await;
        connect::from_grpc(&method.descriptor, encoding, refusal_of(response)?).await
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
            Code::OutOfRange | Code::ResourceExhausted => too_large().into(),
            Code::Internal => Error::invalid("request", status.message()).into(),
            _ => status,
        }),
    }
}
