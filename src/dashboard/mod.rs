//! The pages for people. They are rendered here, with every value escaped, and work without scripts.

mod actions;
mod charts;
mod experiment;
mod layout;
mod list;
mod segments;
mod session;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use parking_lot::Mutex;

use crate::api::keys::Keys;
use crate::engine::Engine;
use crate::experiment::Timestamp;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub struct Dashboard {
    engine: Arc<Engine>,
    keys: Keys,
    serves_tls: bool,
    /// The token of the link that signs in once, and when it lapses.
    invitation: Mutex<Option<(String, Timestamp)>>,
}

impl Dashboard {
    pub fn new(engine: Arc<Engine>, keys: Keys, serves_tls: bool) -> Self {
        Self { engine, keys, serves_tls, invitation: Mutex::default() }
    }

    pub fn router(self: Arc<Self>) -> Router {
        let asset = |kind, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
        Router::new()
            .route("/", get(list::page))
            .route("/experiment", get(experiment::page).post(actions::change))
            .route("/new", get(actions::new).post(actions::create))
            .route("/sign-in", get(session::accept_invitation).post(session::sign_in))
            .route("/sign-out", post(session::sign_out))
            .route("/assets/dashboard.css", asset("text/css", include_str!("assets/dashboard.css")))
            .route(
                "/assets/dashboard.js",
                asset("text/javascript", include_str!("assets/dashboard.js")),
            )
            .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .fallback(async || (StatusCode::NOT_FOUND, "Nothing is here.\n").into_response())
            .layer(DefaultBodyLimit::max(256 << 10))
            .layer(axum::middleware::map_response(protect))
            .with_state(self)
    }
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
