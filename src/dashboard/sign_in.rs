//! Signing in and out.

use std::sync::Arc;

use axum::Form;
use axum::extract::{FromRequestParts, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use constant_time_eq::constant_time_eq;
use maud::html;
use serde::Deserialize;

use super::Dashboard;
use super::context::ROLES;
use super::layout::{self, Failure};
use super::session::Session;
use crate::base::Role;

impl FromRequestParts<Arc<Dashboard>> for Session {
    type Rejection = Response;

    async fn from_request_parts(
        request: &mut Parts,
        dashboard: &Arc<Dashboard>,
    ) -> Result<Self, Response> {
        let session = dashboard.session(&request.headers).await;
        session
            .map_err(|error| Failure::from(error).into_response())?
            .ok_or_else(|| ask(request.uri.path_and_query().map_or("/", |p| p.as_str()), None))
    }
}

fn ask(next: &str, problem: Option<&str>) -> Response {
    let form = html! {
        section.narrow {
            h1 { "Sign in" }
            @if let Some(problem) = problem { p.problem role="alert" { (problem) } }
            form.stack method="post" action="/sign-in" {
                input type="hidden" name="next" value=(next);
                label { "Admin, editor or viewer key" input type="password" name="key" required autofocus autocomplete="current-password"; }
                p.hint { code { "banditd keys" } " prints them on the server's machine." }
                button.primary { "Sign in" }
            }
        }
    };
    (StatusCode::UNAUTHORIZED, layout::page("Sign in", None, &form)).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignInForm {
    key: String,
    next: String,
    token: String,
    invitation: String,
}

pub async fn sign_in(
    State(dashboard): State<Arc<Dashboard>>,
    headers: HeaderMap,
    Form(form): Form<SignInForm>,
) -> Response {
    let key = form.key.trim();
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
        ask("/", Some("Sign in from this page, not from another site."))
    } else if let Some((_, secret)) =
        dashboard.keys.with_secret(key).filter(|(caller, _)| ROLES.contains(&caller.role))
    {
        dashboard.set_session(Some(&secret), &headers, &form.next)
    } else {
        ask(&form.next, Some("That is no admin's, editor's or viewer's key."))
    }
}

pub async fn accept_invitation(
    State(dashboard): State<Arc<Dashboard>>,
    headers: HeaderMap,
    Query(link): Query<SignInForm>,
) -> Response {
    let now = dashboard.engine.now();
    let fits = |(token, lapses): &mut (String, _)| {
        constant_time_eq(token.as_bytes(), link.invitation.as_bytes()) && now < *lapses
    };
    if dashboard.invitation.lock().take_if(fits).is_some() {
        dashboard.set_session(dashboard.keys.of(Role::Admin).next(), &headers, "/")
    } else if link.invitation.is_empty() || matches!(dashboard.session(&headers).await, Ok(Some(_)))
    {
        Redirect::to("/").into_response()
    } else {
        ask("/", Some("That link has been used, or has lapsed."))
    }
}

pub async fn sign_out(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    headers: HeaderMap,
    Form(form): Form<SignInForm>,
) -> Result<Response, Failure> {
    session.require_token(&form.token)?;
    if let Some((id, expires)) = &session.cookie {
        dashboard.engine.sign_out(id, *expires).await?;
    }
    Ok(dashboard.set_session(None, &headers, "/"))
}
