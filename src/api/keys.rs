//! The four roles, and the keys that give them.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use constant_time_eq::constant_time_eq;
use serde::{Deserialize, Serialize};

use crate::base::{Result, require};

/// What a key may do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Everything
    Admin,
    /// Read experiments, reports, the dashboard and metrics
    Viewer,
    /// Choose, expose, reward and link units
    Server,
    /// Choose, expose and reward, as far as an experiment's browser_access allows
    Browser,
}

impl Role {
    pub(crate) const ALL: [Self; 4] = [Self::Admin, Self::Viewer, Self::Server, Self::Browser];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Viewer => "viewer",
            Self::Server => "server",
            Self::Browser => "browser",
        }
    }

    pub(crate) fn variable(self) -> String {
        format!("BANDITD_{}_KEY", self.name().to_uppercase())
    }

    /// The keys that the environment sets for this role.
    pub(crate) fn keys_from_environment(self) -> Vec<String> {
        let list = std::env::var(self.variable()).unwrap_or_default();
        list.split(',').map(str::trim).filter(|key| !key.is_empty()).map(Into::into).collect()
    }
}

/// One generated key for each role that has one.
pub type Generated = BTreeMap<Role, String>;

pub fn generate(role: Role) -> String {
    format!("{}_{}", role.name(), random_text())
}

/// Text that nobody can guess.
pub fn random_text() -> String {
    URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>())
}

const FILE: &str = "keys.json";

/// The generated keys that a server with this data directory last ran with.
pub fn read(directory: &Path) -> std::io::Result<Generated> {
    Ok(serde_json::from_slice(&std::fs::read(directory.join(FILE))?)?)
}

pub fn write(directory: &Path, keys: &Generated) -> std::io::Result<()> {
    // A temporary file is made readable by its owner alone.
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    serde_json::to_writer_pretty(&mut file, keys)?;
    file.as_file().sync_all()?;
    Ok(file.persist(directory.join(FILE)).map(drop)?)
}

/// The keys that a server accepts.
#[derive(Clone, Debug)]
pub struct Keys(Vec<(Role, String)>);

impl Keys {
    pub fn new(keys: Vec<(Role, String)>) -> Result<Self> {
        for (role, key) in &keys {
            let variable = role.variable();
            require(key.bytes().all(|byte| byte.is_ascii_graphic()), &variable, || {
                "a key may hold only ASCII letters, digits and punctuation".into()
            })?;
            require(
                keys.iter().all(|other| other.1 != *key || other.0 == *role),
                &variable,
                || "shares a key with another role; give each role keys of its own".into(),
            )?;
        }
        Ok(Self(keys))
    }

    pub fn role(&self, key: &[u8]) -> Option<Role> {
        self.0
            .iter()
            .find(|(_, known)| constant_time_eq(known.as_bytes(), key))
            .map(|found| found.0)
    }

    pub fn of(&self, role: Role) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |key| key.0 == role).map(|key| key.1.as_str())
    }
}
