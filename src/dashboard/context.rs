//! What every page works with, and its sessions. A session is a cookie that is signed with the key
//! it came from, so it is good on every node, and ends at a sign-out or when that key is withdrawn.

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Redirect, Response};
use constant_time_eq::constant_time_eq;
use cookie::{Cookie, SameSite};
use parking_lot::Mutex;

use super::session::{Session, sign};
use crate::api::keys::{self, Keys};
use crate::base::{Caller, Result, Role, Span, Timestamp};
use crate::engine::Engine;

const SESSION_LASTS: Span = Span::days(7);
const INVITATION_LASTS: Span = Span::hours(1);
/// The roles that can sign in.
pub(super) const ROLES: [Role; 3] = [Role::Admin, Role::Editor, Role::Viewer];

pub struct Dashboard {
    pub(super) engine: Arc<Engine>,
    pub(super) keys: Keys,
    serves_tls: bool,
    /// The token of the link that signs in once, and when it lapses.
    pub(super) invitation: Mutex<Option<(String, Timestamp)>>,
}

impl Dashboard {
    pub fn new(engine: Arc<Engine>, keys: Keys, serves_tls: bool) -> Self {
        Self { engine, keys, serves_tls, invitation: Mutex::default() }
    }

    pub fn one_time_path(&self) -> String {
        let token = keys::random_text();
        *self.invitation.lock() = Some((token.clone(), self.engine.now() + INVITATION_LASTS));
        format!("/sign-in?invitation={token}")
    }

    /// Browsers share cookies between ports, so each deployment on a host has its own name.
    fn cookie_name(&self) -> String {
        format!(
            "banditd_{:.8}",
            sign(self.keys.of(Role::Browser).next().unwrap_or_default(), "banditd cookie name", "")
        )
    }

    pub(super) async fn session(&self, headers: &HeaderMap) -> Result<Option<Session>> {
        let session = self.signed_session(headers);
        match session.as_ref().and_then(|session| session.cookie.as_ref()) {
            Some((id, _)) if self.engine.is_signed_out(id).await? => Ok(None),
            _ => Ok(session),
        }
    }

    fn signed_session(&self, headers: &HeaderMap) -> Option<Session> {
        let text = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        if let Some(key) =
            text(header::AUTHORIZATION).find_map(|value| value.strip_prefix("Bearer "))
        {
            let caller =
                self.keys.caller(key.as_bytes()).filter(|caller| ROLES.contains(&caller.role));
            return caller.map(|caller| Session::new(caller, key, None));
        }
        let name = self.cookie_name();
        let cookie = text(header::COOKIE)
            .flat_map(Cookie::split_parse)
            .flatten()
            .find(|cookie| cookie.name() == name)?;
        let (content, tag) = cookie.value().rsplit_once('.')?;
        let (expires, id) = content.split_once('.')?;
        let expires =
            expires.parse().ok().map(Timestamp).filter(|&time| self.engine.now() < time)?;
        let mut keys =
            self.keys.with_secrets().into_iter().filter(|(caller, _)| ROLES.contains(&caller.role));
        let is_its = |(_, key): &(Caller, String)| {
            constant_time_eq(sign(key, "banditd sessions", content).as_bytes(), tag.as_bytes())
        };
        keys.find(is_its)
            .map(|(caller, key)| Session::new(caller, &key, Some((id.into(), expires))))
    }

    /// Starts a session for `key`, or without one ends it, and goes on to `next`.
    pub(super) fn set_session(
        &self,
        key: Option<&str>,
        headers: &HeaderMap,
        next: &str,
    ) -> Response {
        let content = format!("{}.{}", (self.engine.now() + SESSION_LASTS).0, keys::random_text());
        let value = key.map(|key| format!("{content}.{}", sign(key, "banditd sessions", &content)));
        let is_https = headers
            .get(header::ORIGIN)
            .is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let cookie = Cookie::build((self.cookie_name(), value.unwrap_or_default()))
            .path("/")
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(self.serves_tls || is_https)
            .max_age(cookie::time::Duration::milliseconds(key.map_or(0, |_| SESSION_LASTS.0)));
        let is_ours = ["/experiment?", "/edit?", "/history?", "/keys", "/new", "/visitor"]
            .iter()
            .any(|page| next.starts_with(page))
            && next.bytes().all(|byte| byte.is_ascii_graphic());
        ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(if is_ours { next } else { "/" }))
            .into_response()
    }
}
