//! Units, which are visitors with an id, and the links between several ids of one visitor.

use crate::base::{Shard, Timestamp};

#[derive(Clone, Copy)]
pub struct Unit<'a> {
    pub id: &'a str,
    pub hash: UnitHash,
}

/// A keyed hash of a unit's id. The id itself is stored only where events are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnitHash(pub [u8; Self::BYTES]);

impl UnitHash {
    pub const BYTES: usize = 16;

    /// The shard that holds its assignments and its link.
    pub fn shard(self) -> Shard {
        Shard::of(self.0[Self::BYTES - 1].into())
    }

    /// A number from 0 to 1 that is fixed for each `purpose`, and unrelated between purposes.
    pub(super) fn bucket(self, purpose: &[&[u8]]) -> f64 {
        let hash = blake3::hash(&[&self.0[..], &purpose.concat()].concat());
        f64::from(u32::from_le_bytes(std::array::from_fn(|i| hash.as_bytes()[i]))) / 2f64.powi(32)
    }
}

/// Among linked ids, the one with the lowest hash is the root, and holds all the assignments.
/// A link always points to a lower hash, so no race between nodes can make a loop.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    To(UnitHash),
    Root { aliases: Vec<UnitHash>, since: Timestamp },
}
