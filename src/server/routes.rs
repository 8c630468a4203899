//! Which path leads where.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use http_body_util::Full;

use tonic::body::Body;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::api::{
    Api, Audience, Purpose, Request, Response, Rpc, StandardServices, access, http_status, ofrep,
    respond,
};
use crate::base::{Error, Result};
use crate::dashboard::Dashboard;

const SDK: &str = include_str!("../../clients/js/banditd.js");
const FLAGS: &str = "/ofrep/v1/evaluate/flags";
const FORM_BYTES: usize = 256 << 10;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
pub const TEXT: &str = "text/plain; charset=utf-8";

pub type Answer = tonic::codegen::BoxFuture<Response, Infallible>;

pub struct Routes {
    pub api: Arc<Api>,
    pub rpc: Rpc,
    pub standard: StandardServices,
    pub dashboard: Arc<Dashboard>,
    pub pages: axum::Router,
    pub cors: CorsLayer,
}

/// For the decision endpoints alone, and never with cookies.
pub fn cors(origins: &[HeaderValue]) -> CorsLayer {
    let exposed = ["etag", "grpc-status", "grpc-message", "grpc-status-details-bin"];
    CorsLayer::new()
        .allow_origin(if origins.is_empty() { AllowOrigin::any() } else { origins.to_vec().into() })
        .allow_methods([Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(exposed.map(HeaderName::from_static))
        .max_age(Duration::from_secs(7_200))
}

impl Routes {
    /// `audiences` are those that the request's port is for.
    pub fn answer(
        self: Arc<Self>,
        request: Request,
        peer: IpAddr,
        audiences: &'static [Audience],
    ) -> Answer {
        let path = request.uri().path();
        let is_for_pages = request.headers().contains_key(header::ORIGIN)
            && (path.starts_with("/banditd.v1.DecisionService/") || path.starts_with(FLAGS));
        if !is_for_pages {
            return self.route(request, peer, audiences);
        }
        let route = service_fn(|request| self.clone().route(request, peer, audiences));
        Box::pin(self.cors.layer(route).call(request))
    }

    fn route(
        self: Arc<Self>,
        request: Request,
        peer: IpAddr,
        audiences: &'static [Audience],
    ) -> Answer {
        let method = self.rpc.method(request.uri().path());
        match method.filter(|method| audiences.contains(&method.audience())).cloned() {
            Some(method) => {
                Box::pin(async move { Ok(self.rpc.call(&method, request, peer).await) })
            }
            None if request.method() == Method::POST
                && audiences.contains(&Audience::Visitors)
                && flag_in(request.uri().path()).is_some() =>
            {
                Box::pin(async move {
                    let uri = request.uri().clone();
                    Ok(ofrep::evaluate(&self.api, flag_in(uri.path()).flatten(), request, peer)
                        .await)
                })
            }
            None => {
                Box::pin(async move { Ok(self.route_the_rest(request, peer, audiences).await) })
            }
        }
    }

    async fn route_the_rest(
        &self,
        request: Request,
        peer: IpAddr,
        audiences: &[Audience],
    ) -> Response {
        let [for_visitors, for_operators] =
            [Audience::Visitors, Audience::Operators].map(|audience| audiences.contains(&audience));
        let path = request.uri().path().to_owned();
        match path.as_str() {
            "/healthz" => respond(StatusCode::OK, TEXT, "ok\n"),
            "/readyz" => match self.unreadiness() {
                None => respond(StatusCode::OK, TEXT, "ok\n"),
                Some(why) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{why}\n")),
            },
            "/sdk.js" if for_visitors => sdk(),

            "/metrics" if for_operators => Box::pin(self.metrics(request, peer)).await,
            _ if StandardServices::serves(&path) => {
                self.standard.call(&self.api.admission, request, peer).await
            }
            _ if for_operators && !path.starts_with("/banditd.") => {
                Box::pin(self.page(request, peer)).await.unwrap_or_else(plain_refusal)
            }
            _ => Rpc::not_found(&request),
        }
    }

    pub fn unreadiness(&self) -> Option<&'static str> {
        if self.api.draining.is_cancelled() {
            return Some("shutting down");
        }
        self.api.engine.unreadiness()
    }

    async fn page(&self, mut request: Request, peer: IpAddr) -> Result<Response> {
        let mut reservation = self.api.admission.reserve(Purpose::Page, &request, peer)?;
        let form = reservation.read(&mut request, FORM_BYTES, |_| Ok(())).await?;
        let page = self.pages.clone().oneshot(request.map(|_| Full::new(form)));
        Ok(match tokio::time::timeout(PAGE_TIMEOUT, page).await {
            Ok(Ok(response)) => response.map(Body::new),
            Err(_) => respond(StatusCode::REQUEST_TIMEOUT, TEXT, "That took too long.\n"),
        })
    }

    async fn metrics(&self, request: Request, peer: IpAddr) -> Response {
        let scrape = async move {
            self.api
                .admission
                .identify(&request, peer, access::METRICS)?
                .caller
                .require_full_reach()?;
            self.api.metrics.scrape(&self.api.engine).await
        };
        match scrape.await {
            Ok(text) => respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text),
            Err(error) => plain_refusal(error),
        }
    }
}

/// If `path` is one of OFREP's, the flag that it names, or none for all flags.
fn flag_in(path: &str) -> Option<Option<&str>> {
    let rest = path.strip_prefix(FLAGS)?;
    if rest.is_empty() { Some(None) } else { rest.strip_prefix('/').map(Some) }
}

fn plain_refusal(error: Error) -> Response {
    respond(http_status(&error), TEXT, format!("{error}\n"))
}

pub fn sdk() -> Response {
    let mut response = respond(StatusCode::OK, "text/javascript; charset=utf-8", SDK);
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    // While the server is down, a cached copy still keeps conversions for later.
    let caching = "public, max-age=3600, stale-while-revalidate=604800, stale-if-error=604800";
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static(caching));
    response
}
