//! A signed-in visitor of the dashboard.

use constant_time_eq::constant_time_eq;
use maud::{Markup, html};

use crate::api::keys::Role;
use crate::base::{Error, Timestamp};

#[derive(Clone)]
pub struct Session {
    pub role: Role,
    /// The random id in its cookie, and when that expires. `None` if each request brings the key.
    pub cookie: Option<(String, Timestamp)>,
    /// What each of its forms must send back, which no other site can know.
    token: String,
}

/// A keyed hash of `text`.
pub fn sign(key: &str, purpose: &str, text: &str) -> String {
    blake3::keyed_hash(&blake3::derive_key(purpose, key.as_bytes()), text.as_bytes())
        .to_hex()
        .to_string()
}

impl Session {
    pub fn new(role: Role, key: &str, cookie: Option<(String, Timestamp)>) -> Self {
        let id = cookie.as_ref().map_or("", |cookie| &cookie.0);
        Self { role, token: sign(key, "banditd dashboard forms", id), cookie }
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
