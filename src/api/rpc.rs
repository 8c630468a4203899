//! Serving the gRPC services over gRPC, gRPC-Web and Connect.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};

use prost::Message;
use prost_reflect::MethodDescriptor;
use rustc_hash::FxHashMap;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;

use tonic::{Code, Status};
use tower::{Layer, Service as _, service_fn};

use super::admission::Permit;
use super::calls::{Call, Parser, Unparsed};
use super::connect::{self, Encoding};
use super::metrics::Durations;
use super::packing::{FRAME_HEADER, Framing, complete, frame};
use super::proto::backup_service_server::BackupServiceServer;

use super::proto::experiment_service_server::ExperimentServiceServer;
use super::{Api, Request, Response, access, json, respond, status, stream};
use crate::base::{Error, Result, Role, limits};

const BINARY_WEB: HeaderValue = HeaderValue::from_static("application/grpc-web+proto");

/// Who an endpoint is for. With `--admin-listen` each has a port of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Visitors,
    Operators,
}

#[derive(Clone, Copy)]
enum Service {
    Decisions(Parser),
    Stream,
    Experiments,
    Backups,
}

pub struct Method {
    descriptor: MethodDescriptor,
    service: Service,
    roles: &'static [Role],
    needs_full_reach: bool,
    durations: Durations,
}

impl Method {
    /// `None` if it is not in the table of access.
    fn new(descriptor: MethodDescriptor) -> Option<Self> {
        let service = match (descriptor.parent_service().name(), descriptor.name()) {
            ("DecisionService", "Stream") => Service::Stream,
            ("DecisionService", name) => Service::Decisions(Call::parser(name)?),
            ("ExperimentService", _) => Service::Experiments,
            ("BackupService", _) => Service::Backups,
            _ => return None,
        };
        Some(Self {
            roles: access::roles(descriptor.full_name())?,
            needs_full_reach: access::needs_full_reach(descriptor.name()),
            durations: Durations::of(descriptor.name()),
            descriptor,
            service,
        })
    }

    /// The request as a plain gRPC frame.
    fn to_frame(&self, encoding: Encoding, message: &[u8]) -> Result<Bytes> {
        if encoding == Encoding::Proto {
            return Ok(frame(message));
        }
        let mut parsed = json::parse(self.descriptor.input(), message)?;
        json::mark_float_payloads(&mut parsed, message);
        Ok(frame(&parsed.encode_to_vec()))
    }

    fn path(&self) -> String {
        format!("/{}/{}", self.descriptor.parent_service().full_name(), self.descriptor.name())
    }

    pub fn audience(&self) -> Audience {
        if matches!(self.service, Service::Decisions(_) | Service::Stream) {
            Audience::Visitors
        } else {
            Audience::Operators
        }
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

    fn encoding(self) -> Encoding {
        if let Self::Connect(encoding) = self { encoding } else { Encoding::Proto }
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

    experiments: ExperimentServiceServer<Api>,
    backups: BackupServiceServer<Arc<Api>>,
}

impl Rpc {
    pub fn new(api: Arc<Api>) -> Self {
        let methods = json::methods().filter_map(Method::new);
        Self {
            methods: methods.map(|method| (method.path(), Arc::new(method))).collect(),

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

        let answer = match method.service {
            Service::Decisions(parser) => {
                self.decide(method, parser, protocol, request, peer).await
            }
            _ => Box::pin(self.through_tonic(method, protocol, request, peer)).await,
        };
        let (code, response) = match answer {
            Ok(response) => (Code::Ok, response),
            Err(status) => (status.code(), protocol.refuse(status)),
        };
        method.durations.record(&self.api.metrics, code, began.elapsed());
        response
    }

    async fn admit(
        &self,
        method: &Method,
        request: &mut Request,
        peer: IpAddr,
    ) -> Result<Permit<'_>> {
        let identity = self.api.admission.identify(request, peer, method.roles)?;
        if method.needs_full_reach {
            identity.caller.require_full_reach()?;
        }
        self.api.admission.admit(identity).await
    }

    async fn decide(
        &self,
        method: &Method,
        parser: Parser,
        protocol: Protocol,
        mut request: Request,
        peer: IpAddr,
    ) -> Result<Response, Status> {
        let encoding = protocol.encoding();
        let admitted = async {
            let mut permit = self.admit(method, &mut request, peer).await?;
            let most_values = permit.identity.most_values();
            let parse = move |bytes| parser(Unparsed { bytes, encoding, most_values });
            let call =
                permit.parse(&self.api.engine, &mut request, protocol.framing(), parse).await?;
            Result::Ok((permit, call))
        };
        let (mut permit, call) = match admitted.await {
            Ok(admitted) => admitted,
            Err(refusal) => {
                return Err(Box::pin(self.api.admission.turn_away(request, refusal)).await.into());
            }
        };
        let answer = call.answer(&self.api, &mut permit.identity, encoding).await?;
        Ok(match protocol {
            Protocol::Connect(Encoding::Json) => {
                respond(StatusCode::OK, "application/json", answer)
            }
            Protocol::Connect(Encoding::Proto) => respond(
                StatusCode::OK,
                "application/proto",
                Bytes::from(answer).slice(FRAME_HEADER..),
            ),
            Protocol::Grpc => grpc_success(answer),
            Protocol::Web(_) => {
                request.headers_mut().insert(CONTENT_TYPE, BINARY_WEB);
                Box::pin(over_web(request, |_| std::future::ready(grpc_success(answer.clone()))))
                    .await
            }
        })
    }

    async fn through_tonic(
        &self,
        method: &Arc<Method>,
        protocol: Protocol,
        mut request: Request,
        peer: IpAddr,
    ) -> Result<Response, Status> {
        let Api { admission, engine, .. } = &*self.api;
        let streams = method.descriptor.is_client_streaming();
        let admitted = async {
            let mut permit = self.admit(method, &mut request, peer).await?;
            if !streams {
                let method = method.clone();
                let parse = move |message: Bytes| method.to_frame(protocol.encoding(), &message);
                let frame = permit.parse(engine, &mut request, protocol.framing(), parse).await?;
                *request.body_mut() = Body::new(Full::new(frame));
                if let Protocol::Web(_) = protocol {
                    request.headers_mut().insert(CONTENT_TYPE, BINARY_WEB);
                }
            }
            Result::Ok(permit)
        };
        let permit = match admitted.await {
            Ok(permit) => permit,
            Err(refusal) => return Err(admission.turn_away(request, refusal).await.into()),
        };
        request.extensions_mut().insert(permit.identity.caller.clone());
        refusal_of(match protocol {
            Protocol::Grpc => self.dispatch(method, request, peer).await,
            Protocol::Web(_) => {
                over_web(request, |request| self.dispatch(method, request, peer)).await
            }
            Protocol::Connect(_) if streams || method.descriptor.is_server_streaming() => {
                return Err(Status::unimplemented("this method streams, and so needs gRPC"));
            }
            Protocol::Connect(encoding) => {
                request.headers_mut().clear();
                let response = refusal_of(self.dispatch(method, request, peer).await)?;
                return connect::from_grpc(&method.descriptor, encoding, response).await;
            }
        })
    }

    /// tonic's servers are always ready.
    async fn dispatch(&self, method: &Method, request: Request, peer: IpAddr) -> Response {
        let Ok(response) = match method.service {
            Service::Experiments => self.experiments.clone().call(request).await,
            Service::Backups => self.backups.clone().call(request).await,
            Service::Stream | Service::Decisions(_) => Ok(stream::open(&self.api, request, peer)
                .await
                .unwrap_or_else(|refusal| Status::from(refusal).into_http())),
        };
        response
    }
}

/// `frame` has room for its header.
fn grpc_success(frame: Vec<u8>) -> Response {
    let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    let body = Full::new(complete(frame)).with_trailers(std::future::ready(Some(Ok(trailers))));
    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// Translates from gRPC-Web for `grpc`, and back.
async fn over_web<F: Future<Output = Response>>(
    request: Request,
    grpc: impl Fn(Request) -> F,
) -> Response {
    let grpc = service_fn(|request| grpc(request).map(Ok::<_, Infallible>));
    let Ok(response) = tonic_web::GrpcWebLayer::new().layer(grpc).call(request).await;
    // This drops the body's stated length, which leaves out the trailers that it has gained.
    response.map(|body| Body::new(body.map_frame(|frame| frame)))
}

/// Turns a response that carries an error status into that status.
fn refusal_of(response: Response) -> Result<Response, Status> {
    Status::from_header_map(response.headers())
        .map_or(Ok(response), |status| Err(status::with_cause(status, limits::REQUEST_BYTES)))
}
