//! Signing in. A session is a cookie that is signed with the key it came from, so it is good on
//! every node, and ends when that key is withdrawn.

use std::sync::Arc;

use axum::Form;
use axum::extract::{FromRequestParts, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use constant_time_eq::constant_time_eq;
use cookie::{Cookie, SameSite};
use maud::{Markup, html};
use serde::Deserialize;

use super::Dashboard;
use super::layout::{self, Failure};
use crate::api::keys::{self, Role};
use crate::experiment::{Error, Span};

const SESSION_LASTS: Span = Span::days(7);
const INVITATION_LASTS: Span = Span::hours(1);
const ROLES: [Role; 2] = [Role::Admin, Role::Viewer];

#[derive(Clone)]
pub struct Session {
    pub role: Role,
    /// What each of its forms must send back, which no other site can know.
    token: String,
}

fn seal(key: &str, purpose: &str, text: &str) -> String {
    blake3::keyed_hash(&blake3::derive_key(purpose, key.as_bytes()), text.as_bytes())
        .to_hex()
        .to_string()
}

impl Session {
    fn new(role: Role, key: &str, claim: &str) -> Self {
        Self { role, token: seal(key, "banditd dashboard forms", claim) }
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    pub fn token_field(&self) -> Markup {
        html! { input type="hidden" name="token" value=(self.token); }
    }

    pub fn require_admin(&self) -> Result<(), Error> {
        self.is_admin().then_some(()).ok_or_else(|| {
            Error::Denied("a viewer can only look; sign in with the admin key".into())
        })
    }

    pub fn require_token(&self, token: &str) -> Result<(), Error> {
        let stale = || {
            Error::Denied(
                "this form did not come from your session; reload the page, and try again".into(),
            )
        };
        constant_time_eq(token.as_bytes(), self.token.as_bytes()).then_some(()).ok_or_else(stale)
    }
}

impl Dashboard {
    pub fn one_time_path(&self) -> String {
        let token = keys::random_text();
        *self.invitation.lock() = Some((token.clone(), self.engine.now() + INVITATION_LASTS));
        format!("/sign-in?invitation={token}")
    }

    /// Cookies know no ports, so each deployment on a host has a name of its own.
    fn cookie_name(&self) -> String {
        format!(
            "banditd_{:.8}",
            seal(self.keys.of(Role::Browser).next().unwrap_or_default(), "banditd cookie name", "")
        )
    }

    fn session(&self, headers: &HeaderMap) -> Option<Session> {
        let text = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        if let Some(key) =
            text(header::AUTHORIZATION).find_map(|value| value.strip_prefix("Bearer "))
        {
            let role = self.keys.role(key.as_bytes()).filter(|role| ROLES.contains(role));
            return role.map(|role| Session::new(role, key, ""));
        }
        let name = self.cookie_name();
        let cookie = text(header::COOKIE)
            .flat_map(Cookie::split_parse)
            .flatten()
            .find(|cookie| cookie.name() == name)?;
        let (claim, tag) = cookie.value().rsplit_once('.')?;
        claim
            .split('.')
            .next()?
            .parse()
            .ok()
            .filter(|&expires: &i64| self.engine.now().0 < expires)?;
        let mut keys =
            ROLES.into_iter().flat_map(|role| self.keys.of(role).map(move |key| (role, key)));
        let is_its = |(_, key): &(Role, &str)| {
            constant_time_eq(seal(key, "banditd sessions", claim).as_bytes(), tag.as_bytes())
        };
        keys.find(is_its).map(|(role, key)| Session::new(role, key, claim))
    }

    /// Starts a session for `key`, or without one ends it, and goes on to `next`.
    fn set_session(&self, key: Option<&str>, headers: &HeaderMap, next: &str) -> Response {
        let claim = format!("{}.{}", (self.engine.now() + SESSION_LASTS).0, keys::random_text());
        let value = key.map(|key| format!("{claim}.{}", seal(key, "banditd sessions", &claim)));
        let is_https = headers
            .get(header::ORIGIN)
            .is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let cookie = Cookie::build((self.cookie_name(), value.unwrap_or_default()))
            .path("/")
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(self.serves_tls || is_https)
            .max_age(cookie::time::Duration::milliseconds(key.map_or(0, |_| SESSION_LASTS.0)));
        let is_ours =
            next.starts_with("/experiment?") && next.bytes().all(|byte| byte.is_ascii_graphic());
        ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(if is_ours { next } else { "/" }))
            .into_response()
    }
}

impl FromRequestParts<Arc<Dashboard>> for Session {
    type Rejection = Response;

    async fn from_request_parts(
        request: &mut Parts,
        dashboard: &Arc<Dashboard>,
    ) -> Result<Self, Response> {
        dashboard
            .session(&request.headers)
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
                label { "Admin or viewer key" input type="password" name="key" required autofocus autocomplete="current-password"; }
                p.hint { code { "banditd keys" } " prints them on the server's machine." }
                button.primary { "Sign in" }
            }
        }
    };
    (StatusCode::UNAUTHORIZED, layout::page("Sign in", None, &form)).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    key: String,
    next: String,
    token: String,
    invitation: String,
}

pub async fn sign_in(
    State(dashboard): State<Arc<Dashboard>>,
    headers: HeaderMap,
    Form(form): Form<Fields>,
) -> Response {
    let key = form.key.trim();
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
        ask("/", Some("Sign in from this page, not from another site."))
    } else if dashboard.keys.role(key.as_bytes()).is_some_and(|role| ROLES.contains(&role)) {
        dashboard.set_session(Some(key), &headers, &form.next)
    } else {
        ask(&form.next, Some("That is neither the admin key nor the viewer key."))
    }
}

pub async fn accept_invitation(
    State(dashboard): State<Arc<Dashboard>>,
    headers: HeaderMap,
    Query(link): Query<Fields>,
) -> Response {
    let now = dashboard.engine.now();
    let fits = |(token, lapses): &mut (String, _)| {
        constant_time_eq(token.as_bytes(), link.invitation.as_bytes()) && now < *lapses
    };
    if dashboard.invitation.lock().take_if(fits).is_some() {
        dashboard.set_session(dashboard.keys.of(Role::Admin).next(), &headers, "/")
    } else if link.invitation.is_empty() || dashboard.session(&headers).is_some() {
        Redirect::to("/").into_response()
    } else {
        ask("/", Some("That link has been used, or has lapsed."))
    }
}

pub async fn sign_out(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    headers: HeaderMap,
    Form(form): Form<Fields>,
) -> Result<Response, Failure> {
    session.require_token(&form.token)?;
    Ok(dashboard.set_session(None, &headers, "/"))
}
