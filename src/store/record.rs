//! Keys, and the bytes that are stored under them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::experiment::{Error, Result, Ticket, Uid};

/// The version of all that is stored. It leads every record, and marks the store as a whole.
pub const FORMAT: u8 = 1;

/// Backups hold these numbers, so a new table goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Table {
    Meta,
    Definitions,
    Checkpoints,
    Imports,
    Assignments,
    Claims,
    Links,
    /// The embedded store's own.
    Log,
}

impl Table {
    pub const ALL: [Self; 8] = [
        Self::Meta,
        Self::Definitions,
        Self::Checkpoints,
        Self::Imports,
        Self::Assignments,
        Self::Claims,
        Self::Links,
        Self::Log,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Meta => "meta",
            Self::Definitions => "definitions",
            Self::Checkpoints => "checkpoints",
            Self::Imports => "imports",
            Self::Assignments => "assignments",
            Self::Claims => "claims",
            Self::Links => "links",
            Self::Log => "log",
        }
    }

    /// Whether it grows with the visitors, and so is spread over the shards.
    pub fn is_spread(self) -> bool {
        matches!(self, Self::Assignments | Self::Claims | Self::Links)
    }
}

/// A part of the store. A transaction is atomic within each shard that it touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard(pub(super) usize);

impl Shard {
    const SPREAD: usize = 16;
    pub(super) const COUNT: usize = Self::SPREAD + 1;
    /// Holds all that is not spread.
    pub const CATALOG: Self = Self(0);

    pub fn of_nonce(nonce: u64) -> Self {
        Self(1 + (nonce % Self::SPREAD as u64) as usize)
    }

    /// A nonce whose claim lives in this shard.
    pub fn nonce(self, random: u64) -> u64 {
        random - random % Self::SPREAD as u64 + self.0 as u64 - 1
    }
}

/// A keyed hash of a unit's id. The id itself is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unit(pub [u8; Self::BYTES]);

impl Unit {
    pub const BYTES: usize = 16;

    pub fn shard(self) -> Shard {
        Shard::of_nonce(self.0[Self::BYTES - 1].into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub table: Table,
    pub bytes: Vec<u8>,
}

impl Key {
    fn new(table: Table, parts: &[&[u8]]) -> Self {
        Self { table, bytes: parts.concat() }
    }

    pub fn meta(name: &str) -> Self {
        Self::new(Table::Meta, &[name.as_bytes()])
    }

    pub fn definition(id: &str) -> Self {
        Self::new(Table::Definitions, &[id.as_bytes()])
    }

    pub fn checkpoint(uid: Uid) -> Self {
        Self::new(Table::Checkpoints, &[&uid.0.to_be_bytes()])
    }

    pub fn import(uid: Uid, import_id: &str) -> Self {
        let digest = blake3::hash(import_id.as_bytes());
        Self::new(Table::Imports, &[&uid.0.to_be_bytes(), digest.as_bytes()])
    }

    /// `place` tells apart the assignments of a unit that has one in each segment.
    pub fn assignment(unit: Unit, uid: Uid, place: &[u8]) -> Self {
        Self::new(Table::Assignments, &[&unit.0, &uid.0.to_be_bytes(), place])
    }

    /// What the keys of all of a unit's assignments start with.
    pub(super) fn assignments(unit: Unit) -> Self {
        Self::new(Table::Assignments, &[&unit.0])
    }

    /// The time leads, so that the claims being written lie together.
    pub fn claim(ticket: &Ticket) -> Self {
        Self::new(Table::Claims, &[&ticket.issued().0.to_be_bytes(), &ticket.nonce.to_be_bytes()])
    }

    pub fn link(unit: Unit) -> Self {
        Self::new(Table::Links, &[&unit.0])
    }

    /// The key of the same assignment for another unit.
    pub fn for_unit(&self, unit: Unit) -> Self {
        Self::new(self.table, &[&unit.0, &self.bytes[Unit::BYTES..]])
    }

    /// The unit that an assignment or a link is for.
    pub fn unit(&self) -> Option<Unit> {
        self.bytes.first_chunk().copied().map(Unit)
    }

    /// The experiment that a checkpoint or an import is for.
    pub fn uid(&self) -> Option<Uid> {
        self.bytes.first_chunk().map(|bytes| Uid(u64::from_be_bytes(*bytes)))
    }

    pub fn shard(&self) -> Shard {
        // The last byte of a unit, or of a claim's nonce.
        match self.bytes.get(Unit::BYTES - 1) {
            Some(&byte) if self.table.is_spread() => Shard::of_nonce(byte.into()),
            _ => Shard::CATALOG,
        }
    }

    pub(super) fn starts_with(&self, prefix: &Self) -> bool {
        self.table == prefix.table && self.bytes.starts_with(&prefix.bytes)
    }
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(64);
    bytes.push(FORMAT);
    postcard::to_extend(value, bytes).map_err(damaged)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(body(bytes)?).map_err(damaged)
}

pub(super) fn body(bytes: &[u8]) -> Result<&[u8]> {
    bytes.strip_prefix(&[FORMAT]).ok_or_else(|| damaged("it is in a newer format"))
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("a stored record cannot be read: {cause}"))
}
