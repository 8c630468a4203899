//! The dashboard's paths, and the headers that protect its pages.

use std::sync::Arc;

use axum::Router;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use super::{Dashboard, actions, editing, experiment, history, keys, list, lookup, sign_in};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub fn router(dashboard: Arc<Dashboard>) -> Router {
    let asset = |kind, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(list::page))
        .route("/experiment", get(experiment::page).post(actions::change))
        .route("/new", get(editing::new).post(editing::save))
        .route("/edit", get(editing::edit).post(editing::save))
        .route("/history", get(history::page))
        .route("/keys", get(keys::page).post(keys::change))
        .route("/visitor", get(lookup::page).post(lookup::look_up))
        .route("/sign-in", get(sign_in::accept_invitation).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/dashboard.css", asset("text/css", include_str!("assets/dashboard.css")))
        .route(
            "/assets/dashboard.js",
            asset("text/javascript", include_str!("assets/dashboard.js")),
        )
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .fallback(async || (StatusCode::NOT_FOUND, "Nothing is here.\n").into_response())
        .layer(axum::middleware::map_response(protect))
        .with_state(dashboard)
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
