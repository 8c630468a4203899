//! Visitors who arrived together and had the same candidates, and so can be compared.

use super::{Count, DelayBucket, Tally, Withdrawn};
use crate::base::{Span, Timestamp, VariantNo};
use crate::experiment::CandidateSet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Period {
    /// Stays the same when other periods come or go. Segments' cells refer to it.
    pub number: u32,
    pub start: Timestamp,
    /// The start of the last period that was merged into this one.
    pub through: Timestamp,
    pub last_exposure: Timestamp,
    pub candidates: CandidateSet,
    /// Ordered by variant.
    pub tallies: Vec<(VariantNo, Tally)>,
    /// The conversions whose delay is known, ordered by variant and delay.
    pub delays: Vec<((VariantNo, DelayBucket), u64)>,
    /// The parts of the tallies that were in rankings, ordered by variant and slot.
    pub slots: Vec<((VariantNo, u8), Tally)>,
    /// How much better than usual each variant's visitors suited it, by their attributes. Ordered by
    /// variant. The model of attributes sets it, and it is not stored.
    pub offsets: Vec<(VariantNo, f64)>,
}

/// Adds `amount` to the entry for `key` in an ordered list, and returns that entry.
pub(super) fn add_to<K: Ord + Copy, V: std::ops::AddAssign>(
    list: &mut Vec<(K, V)>,
    key: K,
    amount: V,
) -> &mut V {
    let found = list.binary_search_by_key(&key, |entry| entry.0);
    match found {
        Ok(index) => list[index].1 += amount,
        Err(index) => list.insert(index, (key, amount)),
    }
    let (Ok(index) | Err(index)) = found;
    &mut list[index].1
}

impl Period {
    /// The start of the one period that holds all counts imported without a time.
    pub const UNDATED: Timestamp = Timestamp(-1);

    pub fn total(&self) -> Tally {
        self.tallies.iter().map(|(_, tally)| *tally).sum()
    }

    /// When the last of its visitors can no longer convert.
    pub fn closes(&self, window: Span) -> Timestamp {
        if self.start == Self::UNDATED { Self::UNDATED } else { self.last_exposure + window }
    }

    /// The weight of its counts: 1 when they are new, and half as much after each `half_life`.
    pub fn freshness(&self, half_life: Option<Span>, now: Timestamp) -> f64 {
        let Some(half_life) = half_life else { return 1.0 };
        let start = if self.start == Self::UNDATED { self.last_exposure } else { self.start };
        let age = ((now - start).0 + (now - self.last_exposure).0).max(0) as f64 / 2.0;
        let weight = (-age / half_life.0 as f64).exp2();
        if weight < 1e-15 { 0.0 } else { weight }
    }

    /// The same period with nothing in it.
    pub(super) fn emptied(&self) -> Self {
        Self {
            tallies: Vec::new(),
            delays: Vec::new(),
            slots: Vec::new(),
            offsets: Vec::new(),
            ..*self
        }
    }

    pub fn offset(&self, variant: VariantNo) -> f64 {
        self.offsets
            .binary_search_by_key(&variant, |entry| entry.0)
            .map_or(1.0, |index| self.offsets[index].1)
    }

    /// Its tallies, ordered by variant and slot. Slot 0 has what was in no ranking.
    pub fn by_slot(&self) -> impl Iterator<Item = (VariantNo, u8, Tally)> {
        self.tallies.iter().flat_map(|&(variant, tally)| {
            let first = self.slots.partition_point(|entry| entry.0.0 < variant);
            let ranked = self.slots[first..]
                .iter()
                .take_while(move |entry| entry.0.0 == variant)
                .map(move |&((_, slot), own)| (variant, slot, own));
            let rest = tally.without(ranked.clone().map(|entry| entry.2).sum());
            (rest.exposures > 0 || ranked.clone().next().is_none())
                .then_some((variant, 0, rest))
                .into_iter()
                .chain(ranked)
        })
    }

    pub fn add_tally(&mut self, variant: VariantNo, slot: u8, tally: Tally, withdrawn: Withdrawn) {
        add_to(&mut self.tallies, variant, tally).withdraw(withdrawn);
        if slot > 0 {
            add_to(&mut self.slots, (variant, slot), tally).withdraw(withdrawn);
        }
    }

    pub(super) fn add(&mut self, count: &Count) {
        self.last_exposure = self.last_exposure.max(count.time);
        self.add_tally(count.variant, count.slot, count.tally, count.withdrawn);
        if let Some(delay) = count.delay {
            add_to(&mut self.delays, (count.variant, delay), count.tally.conversions);
        }
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.last_exposure = self.last_exposure.max(other.last_exposure);
        other
            .tallies
            .iter()
            .for_each(|&(variant, tally)| _ = add_to(&mut self.tallies, variant, tally));
        other.slots.iter().for_each(|&(key, tally)| _ = add_to(&mut self.slots, key, tally));
        other.delays.iter().for_each(|&(key, count)| _ = add_to(&mut self.delays, key, count));
    }
}
