//! The parts that stored data is divided into. A transaction is atomic within each shard.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard(pub usize);

impl Shard {
    /// How many shards hold visitors' records.
    const FOR_VISITORS: u64 = 16;
    pub const COUNT: usize = Self::FOR_VISITORS as usize + 1;
    /// Holds everything that does not belong to one visitor.
    pub const CATALOG: Self = Self(0);

    /// The visitors' shard that a random number falls into.
    pub fn of(random: u64) -> Self {
        Self(1 + (random % Self::FOR_VISITORS) as usize)
    }

    /// Changes the lowest bits of `random` so that it falls into this shard.
    pub fn nonce(self, random: u64) -> u64 {
        random - random % Self::FOR_VISITORS + self.0 as u64 - 1
    }
}
