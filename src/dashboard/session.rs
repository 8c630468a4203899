//! A signed-in visitor of the dashboard.

use constant_time_eq::constant_time_eq;
use maud::{Markup, html};

use crate::base::{Caller, Error, Role, Timestamp};

#[derive(Clone)]
pub struct Session {
    pub caller: Caller,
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
    pub fn new(caller: Caller, key: &str, cookie: Option<(String, Timestamp)>) -> Self {
        let id = cookie.as_ref().map_or("", |cookie| &cookie.0);
        Self { caller, token: sign(key, "banditd dashboard forms", id), cookie }
    }

    pub fn can_edit(&self) -> bool {
        matches!(self.caller.role, Role::Admin | Role::Editor)
    }

    pub fn token_field(&self) -> Markup {
        html! { input type="hidden" name="token" value=(self.token); }
    }

    pub fn require_editor(&self) -> Result<(), Error> {
        self.can_edit().then_some(()).ok_or_else(|| {
            Error::Denied(
                "a viewer can only look; sign in with an editor's or an admin's key".into(),
            )
        })
    }

    pub fn require_admin(&self) -> Result<(), Error> {
        (self.caller.role == Role::Admin)
            .then_some(())
            .ok_or_else(|| Error::Denied("only an admin manages keys".into()))?;
        self.caller.require_full_reach()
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
