//! Every key of the store, and the type of the record under it.

use std::marker::PhantomData;

use smallvec::SmallVec;

use super::{Checkpoint, Lease, Notice, UnmatchedEvent};
use crate::attribution::{
    Assignment, AssignmentKey, AttributionState, Impression, Link, Ranking, UnitHash, VisitorEvent,
};
use crate::base::{NamedKey, Shard, Timestamp, Uid};
use crate::counts::Count;
use crate::experiment::{Experiment, Revision};
use crate::store::Offsets;

/// The records of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Collection {
    Meta,
    Definitions,
    Checkpoints,
    Imports,
    Assignments,
    AttributionStates,
    Links,
    /// Only the embedded store keeps its log as records.
    Log,
    Revisions,
    /// Webhooks that are to be sent.
    Outbox,
    /// What webhooks last said of each experiment.
    Announcements,
    UnmatchedEvents,
    /// Writing one appends it: the store gives it the next offset among those of its experiment and shard.
    VisitorEvents,
    /// The units whose events are still to be deleted.
    Forgotten,
    Rankings,
}

impl Collection {
    pub const ALL: [Self; 15] = [
        Self::Meta,
        Self::Definitions,
        Self::Checkpoints,
        Self::Imports,
        Self::Assignments,
        Self::AttributionStates,
        Self::Links,
        Self::Log,
        Self::Revisions,
        Self::Outbox,
        Self::Announcements,
        Self::UnmatchedEvents,
        Self::VisitorEvents,
        Self::Forgotten,
        Self::Rankings,
    ];

    /// What it is called on disk, in Redis and in backups.
    pub fn name(self) -> &'static str {
        match self {
            Self::Meta => "meta",
            Self::Definitions => "definitions",
            Self::Checkpoints => "checkpoints",
            Self::Imports => "imports",
            Self::Assignments => "assignments",
            Self::AttributionStates => "claims",
            Self::Links => "links",
            Self::Log => "log",
            Self::Revisions => "revisions",
            Self::Outbox => "outbox",
            Self::Announcements => "announcements",
            Self::UnmatchedEvents => "unmatched",
            Self::VisitorEvents => "events",
            Self::Forgotten => "forgotten",
            Self::Rankings => "rankings",
        }
    }

    /// Whether it grows with the visitors, and so is divided among the shards.
    pub fn is_sharded(self) -> bool {
        matches!(self, Self::Assignments | Self::AttributionStates | Self::Links | Self::Rankings)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub collection: Collection,
    /// Those of visitors' records fit inline.
    pub bytes: SmallVec<[u8; 40]>,
}

impl Key {
    /// The unit that an assignment or a link is for.
    pub fn unit(&self) -> Option<UnitHash> {
        self.bytes.first_chunk().copied().map(UnitHash)
    }

    /// The experiment that a checkpoint, an import, a revision or the like is for.
    pub fn uid(&self) -> Option<Uid> {
        self.bytes.first_chunk().map(|bytes| Uid(u64::from_be_bytes(*bytes)))
    }

    /// The inverse of [`assignment`].
    pub fn assignment(&self) -> Option<AssignmentKey> {
        let (unit, rest) = self.bytes.split_first_chunk()?;
        let (uid, segment) = rest.split_first_chunk()?;
        let (unit, experiment) = (UnitHash(*unit), Uid(u64::from_be_bytes(*uid)));
        Some(AssignmentKey { unit, experiment, segment: segment.try_into().ok() })
    }

    /// The place of a visitor's event among those of its experiment and shard.
    pub fn event_offset(&self) -> Option<u64> {
        self.bytes
            .last_chunk()
            .filter(|_| self.collection == Collection::VisitorEvents)
            .map(|bytes| u64::from_be_bytes(*bytes))
    }

    pub fn shard(&self) -> Shard {
        if self.collection == Collection::VisitorEvents {
            return self
                .bytes
                .get(size_of::<Uid>())
                .map_or(Shard::CATALOG, |&shard| Shard(usize::from(shard) % Shard::COUNT));
        }
        // This is the last byte of a unit's hash, or of an impression's nonce.
        match self.bytes.get(UnitHash::BYTES - 1) {
            Some(&byte) if self.collection.is_sharded() => Shard::of(byte.into()),
            _ => Shard::CATALOG,
        }
    }

    /// Whether it is one of the deployment's own records that a backup holds.
    pub fn is_backed_up_meta(&self) -> bool {
        *self == secret().raw || self.is_sign_out() || self.starts_with(&layer("").raw)
    }

    pub fn is_sign_out(&self) -> bool {
        self.starts_with(&sign_out("").raw)
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.collection == prefix.collection && self.bytes.starts_with(&prefix.bytes)
    }
}

/// Keys, each with its record's bytes.
pub type Records = Vec<(Key, Vec<u8>)>;

/// The key of a record of type `R`.
pub struct TypedKey<R> {
    pub raw: Key,
    record: PhantomData<fn() -> R>,
}

impl<R> Clone for TypedKey<R> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), record: PhantomData }
    }
}

fn key<R>(collection: Collection, parts: &[&[u8]]) -> TypedKey<R> {
    let mut bytes = SmallVec::new();
    parts.iter().for_each(|part| bytes.extend_from_slice(part));
    TypedKey { raw: Key { collection, bytes }, record: PhantomData }
}

fn meta<R>(name: &str) -> TypedKey<R> {
    key(Collection::Meta, &[name.as_bytes()])
}

pub fn definition(id: &str) -> TypedKey<Experiment> {
    key(Collection::Definitions, &[id.as_bytes()])
}

pub fn checkpoint(uid: Uid) -> TypedKey<Checkpoint> {
    key(Collection::Checkpoints, &[&uid.0.to_be_bytes()])
}

pub fn revision(uid: Uid, number: u64) -> TypedKey<Revision> {
    key(Collection::Revisions, &[&uid.0.to_be_bytes(), &number.to_be_bytes()])
}

pub fn notice(number: u64) -> TypedKey<Notice> {
    key(Collection::Outbox, &[&number.to_be_bytes()])
}

pub fn announcement(uid: Uid) -> TypedKey<String> {
    key(Collection::Announcements, &[&uid.0.to_be_bytes()])
}

/// The latest first.
pub fn unmatched_events(uid: Uid) -> TypedKey<Vec<UnmatchedEvent>> {
    key(Collection::UnmatchedEvents, &[&uid.0.to_be_bytes()])
}

/// The digest of the rows of an import.
pub fn import(uid: Uid, import_id: &str) -> TypedKey<[u8; 32]> {
    key(Collection::Imports, &[&uid.0.to_be_bytes(), blake3::hash(import_id.as_bytes()).as_bytes()])
}

/// What has been imported for the time, the metric and the segment of `count`.
pub fn imported(uid: Uid, count: &Count) -> TypedKey<Vec<Count>> {
    let digest = blake3::hash(&[&[count.metric.0], count.segment.as_bytes()].concat());
    key(
        Collection::Imports,
        &[&uid.0.to_be_bytes(), &count.period.0.to_be_bytes(), &digest.as_bytes()[..16]],
    )
}

pub fn assignment(
    AssignmentKey { unit, experiment, segment }: AssignmentKey,
) -> TypedKey<Assignment> {
    let segment = segment.as_ref().map_or(&[][..], |digest| digest);
    key(Collection::Assignments, &[&unit.0, &experiment.0.to_be_bytes(), segment])
}

/// What the keys of all of a unit's assignments start with.
pub fn assignments(unit: UnitHash) -> Key {
    Key { collection: Collection::Assignments, bytes: SmallVec::from_slice(&unit.0) }
}

pub fn ranking(of: AssignmentKey) -> TypedKey<Ranking> {
    key(Collection::Rankings, &[&assignment(of).raw.bytes])
}

pub fn rankings(unit: UnitHash) -> Key {
    Key { collection: Collection::Rankings, bytes: SmallVec::from_slice(&unit.0) }
}

/// The time comes first, so that the states that are being written lie together on the disk.
pub fn attribution_state(impression: &Impression) -> TypedKey<AttributionState> {
    let (issued, nonce) = (impression.issued().0.to_be_bytes(), impression.nonce.to_be_bytes());
    key(Collection::AttributionStates, &[&issued, &nonce])
}

pub fn visitor_event(uid: Uid, shard: Shard, offset: u64) -> TypedKey<VisitorEvent> {
    key(Collection::VisitorEvents, &[&uid.0.to_be_bytes(), &[shard.0 as u8], &offset.to_be_bytes()])
}

/// When the unit was forgotten.
pub fn forgotten(unit: UnitHash) -> TypedKey<Timestamp> {
    key(Collection::Forgotten, &[&unit.0])
}

pub fn link(unit: UnitHash) -> TypedKey<Link> {
    key(Collection::Links, &[&unit.0])
}

/// The secret that signs decision ids and hashes units' ids.
pub fn secret() -> TypedKey<[u8; 32]> {
    meta("secret")
}

/// The API key that was generated for a role.
pub fn generated_key(role: &str) -> TypedKey<String> {
    meta(&format!("{role} key"))
}

/// When a session of the dashboard that has been ended would have expired.
pub fn sign_out(session: &str) -> TypedKey<Timestamp> {
    meta(&format!("signed out {session}"))
}

/// The ids of the experiments that may hold a slice of a layer, with spaces between them.
pub fn layer(name: &str) -> TypedKey<String> {
    meta(&format!("layer {name}"))
}

/// Ordered by name.
pub fn named_keys() -> TypedKey<Vec<NamedKey>> {
    meta("named keys")
}

/// Grows whenever those change.
pub fn named_keys_version() -> TypedKey<u64> {
    meta("named keys version")
}

/// How many notices there have ever been, which is the number of the next.
pub fn notice_count() -> TypedKey<u64> {
    meta("notices")
}

/// The number of the next notice for a receiver of webhooks, which is known by a digest of its URL.
pub fn receiver_cursor(receiver: &str) -> TypedKey<u64> {
    meta(&format!("receiver {receiver}"))
}

/// Held by the node that is sending to that receiver.
pub fn receiver_lease(receiver: &str) -> TypedKey<Lease> {
    meta(&format!("sending to {receiver}"))
}

pub fn experiment_count() -> TypedKey<u64> {
    meta("experiments")
}

/// Checkpoints hold every count that the log has up to here.
pub fn low_watermark() -> TypedKey<Offsets> {
    meta("floor")
}

/// What the low watermark will be once the checkpoints that are being written are complete.
pub fn next_low_watermark() -> TypedKey<Offsets> {
    meta("checkpointing")
}

/// When the next sweep is due. It is stored so that only one node sweeps, and a restart does not
/// put it off.
pub fn next_sweep() -> TypedKey<Timestamp> {
    meta("sweep")
}

/// Held while a backup is being restored.
pub fn restore_lease() -> TypedKey<Lease> {
    meta("restoring")
}

/// A random number that each restore changes.
pub fn last_restore() -> TypedKey<u64> {
    meta("restored")
}
