//! Who is calling: a key's name, its role, and the experiments that it reaches.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Error, Result, Timestamp};

/// What a key may do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Everything
    Admin,
    /// Read and change experiments, but not delete them, back up, restore or manage keys
    Editor,
    /// Read experiments, reports, the dashboard and metrics
    Viewer,
    /// Choose, expose, reward and link units
    Server,
    /// Choose, expose and reward, as far as an experiment's browser_access allows
    Browser,
}

impl Role {
    /// Those that have a key from the start.
    pub(crate) const BUILT_IN: [Self; 4] = [Self::Admin, Self::Viewer, Self::Server, Self::Browser];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Editor => "editor",
            Self::Viewer => "viewer",
            Self::Server => "server",
            Self::Browser => "browser",
        }
    }

    pub(crate) fn variable(self) -> String {
        format!("BANDITD_{}_KEY", self.name().to_uppercase())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// What the history calls it.
    pub name: SmolStr,
    pub role: Role,
    /// It reaches the experiments whose ids start with this.
    pub prefix: SmolStr,
}

/// The actor of what the server does by itself.
pub static SERVER_ITSELF: Caller = Caller {
    name: SmolStr::new_static("banditd"),
    role: Role::Admin,
    prefix: SmolStr::new_static(""),
};

impl Caller {
    /// One with a built-in key.
    pub fn of(role: Role) -> Self {
        Self { name: SmolStr::new_static(role.name()), role, prefix: SmolStr::default() }
    }

    pub fn is_browser(&self) -> bool {
        self.role == Role::Browser
    }

    pub fn reaches(&self, experiment_id: &str) -> bool {
        experiment_id.starts_with(self.prefix.as_str())
    }

    pub fn require_reach(&self, experiment_id: &str) -> Result<()> {
        self.reaches(experiment_id).then_some(()).ok_or_else(|| {
            let Self { name, prefix, .. } = self;
            Error::Denied(format!(
                "the key \"{name}\" reaches only experiments whose ids start with \"{prefix}\""
            ))
        })
    }

    /// For what concerns all experiments.
    pub fn require_full_reach(&self) -> Result<()> {
        self.require_reach("")
    }
}

/// A key that was made while the server ran. Only a hash of its secret is kept.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedKey {
    pub caller: Caller,
    pub digest: [u8; 32],
    pub created: Timestamp,
}

impl NamedKey {
    /// A secret is random, so a fast hash hides it well enough.
    pub fn digest_of(secret: &[u8]) -> [u8; 32] {
        blake3::hash(secret).into()
    }
}
