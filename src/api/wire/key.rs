//! Named keys.

use super::known;
use crate::api::proto;
use crate::base::{Caller, Error, NamedKey, Result, Role};

impl From<Role> for proto::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Admin => Self::Admin,
            Role::Editor => Self::Editor,
            Role::Viewer => Self::Viewer,
            Role::Server => Self::Server,
            Role::Browser => Self::Browser,
        }
    }
}

impl TryFrom<proto::Key> for Caller {
    type Error = Error;

    fn try_from(key: proto::Key) -> Result<Self> {
        let role = match known("role", key.role)? {
            proto::Role::Unspecified => return Err(Error::invalid("role", "is required")),
            proto::Role::Admin => Role::Admin,
            proto::Role::Editor => Role::Editor,
            proto::Role::Viewer => Role::Viewer,
            proto::Role::Server => Role::Server,
            proto::Role::Browser => Role::Browser,
        };
        Ok(Self { name: key.name.into(), role, prefix: key.experiment_prefix.into() })
    }
}

impl From<NamedKey> for proto::Key {
    fn from(NamedKey { caller, created, .. }: NamedKey) -> Self {
        Self {
            name: caller.name.into(),
            role: proto::Role::from(caller.role).into(),
            experiment_prefix: caller.prefix.into(),
            secret: String::new(),
            create_time: Some(created.into()),
        }
    }
}
