//! The keys that a server accepts, and where the built-in ones come from.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use constant_time_eq::constant_time_eq;

use crate::base::{Caller, NamedKey, Result, Role, require};
use crate::engine::NamedKeys;

/// The keys that the environment sets for `role`.
pub fn from_environment(role: Role) -> Vec<String> {
    let list = std::env::var(role.variable()).unwrap_or_default();
    list.split(',').map(str::trim).filter(|key| !key.is_empty()).map(Into::into).collect()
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
#[derive(Clone)]
pub struct Keys {
    built_in: Vec<(Role, String)>,
    named: NamedKeys,
}

impl Keys {
    pub fn new(keys: Vec<(Role, String)>, named: NamedKeys) -> Result<Self> {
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
        Ok(Self { built_in: keys, named })
    }

    fn built_in_role(&self, key: &[u8]) -> Option<Role> {
        let found = self.built_in.iter().find(|(_, known)| constant_time_eq(known.as_bytes(), key));
        found.map(|(role, _)| *role)
    }

    pub fn caller(&self, key: &[u8]) -> Option<Caller> {
        match self.built_in_role(key) {
            Some(role) => Some(Caller::of(role)),
            None => self.named.load().get(&NamedKey::digest_of(key)).map(|key| key.caller.clone()),
        }
    }

    /// Every key's caller, with a text that lasts just as long as that key and that no stranger knows.
    pub fn with_secrets(&self) -> Vec<(Caller, String)> {
        let (built_in, named) = (
            self.built_in.iter().map(|(role, key)| (Caller::of(*role), key.clone())),
            self.named.load(),
        );
        built_in
            .chain(
                named.values().map(|key| (key.caller.clone(), URL_SAFE_NO_PAD.encode(key.digest))),
            )
            .collect()
    }

    /// The same for one key.
    pub fn with_secret(&self, key: &str) -> Option<(Caller, String)> {
        let secret = if self.built_in_role(key.as_bytes()).is_some() {
            key.into()
        } else {
            URL_SAFE_NO_PAD.encode(NamedKey::digest_of(key.as_bytes()))
        };
        Some((self.caller(key.as_bytes())?, secret))
    }

    /// The built-in keys of `role`.
    pub fn of(&self, role: Role) -> impl Iterator<Item = &str> {
        self.built_in.iter().filter(move |key| key.0 == role).map(|key| key.1.as_str())
    }
}
