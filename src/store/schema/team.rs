//! The records of who did what and who may: revisions, webhooks and named keys.

use super::format::{too_new, unreadable};
use super::migration::FromV1;
use super::{Record, v2};
use crate::base::{Caller, NamedKey, Result, Role, Timestamp};
use crate::experiment::{Experiment, Revision};

/// A webhook that is to be sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// Lets a receiver know it when it comes again.
    pub id: u64,
    pub time: Timestamp,
    /// JSON.
    pub body: String,
}

impl FromV1 for v2::Revision {}
impl FromV1 for v2::Notice {}
impl FromV1 for v2::NamedKeys {}

impl Record for Revision {
    type Message = v2::Revision;

    fn to_message(&self) -> v2::Revision {
        let (actor, action) = (self.actor.clone(), self.action.clone());
        v2::Revision {
            time: self.time.0,
            actor,
            action,
            definition: Some(self.experiment.to_message()),
        }
    }

    fn from_message(
        v2::Revision { time, actor, action, definition }: v2::Revision,
    ) -> Result<Self> {
        Ok(Self {
            time: Timestamp(time),
            actor,
            action,
            experiment: Experiment::from_message(definition.unwrap_or_default())?,
        })
    }
}

impl Record for Notice {
    type Message = v2::Notice;

    fn to_message(&self) -> v2::Notice {
        v2::Notice { id: self.id, time: self.time.0, body: self.body.clone() }
    }

    fn from_message(v2::Notice { id, time, body }: v2::Notice) -> Result<Self> {
        Ok(Self { id, time: Timestamp(time), body })
    }
}

impl Record for Vec<NamedKey> {
    type Message = v2::NamedKeys;

    fn to_message(&self) -> v2::NamedKeys {
        let write = |NamedKey { caller, digest, created }: &NamedKey| v2::NamedKey {
            name: caller.name.to_string(),
            role: caller.role.name().into(),
            prefix: caller.prefix.to_string(),
            digest: digest.into(),
            created: created.0,
        };
        v2::NamedKeys { keys: self.iter().map(write).collect() }
    }

    fn from_message(stored: v2::NamedKeys) -> Result<Self> {
        let read = |v2::NamedKey { name, role, prefix, digest, created }| {
            let role =
                Role::BUILT_IN.into_iter().chain([Role::Editor]).find(|known| known.name() == role);
            let caller = Caller {
                name: name.into(),
                role: role.ok_or_else(too_new)?,
                prefix: prefix.into(),
            };
            Ok(NamedKey {
                caller,
                digest: digest[..].try_into().map_err(unreadable)?,
                created: Timestamp(created),
            })
        };
        stored.keys.into_iter().map(read).collect()
    }
}
