//! An experiment's list of variants.

use std::collections::HashSet;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Variant, VariantDraft};
use crate::base::{Id, Timestamp, VariantNo, limits};

/// The variants in the user's order, with indexes. A *position* is an index into this list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variants {
    list: Vec<Variant>,
    made: u32,
    live: Vec<usize>,
    live_digest: u64,
    is_weighted: bool,
    largest_payload: usize,
    by_id: FxHashMap<Id, usize>,
    by_number: FxHashMap<VariantNo, usize>,
}

impl std::ops::Deref for Variants {
    type Target = [Variant];

    fn deref(&self) -> &[Variant] {
        &self.list
    }
}

impl Variants {
    pub fn new(list: Vec<Variant>, made: u32) -> Self {
        let positions = || list.iter().enumerate();
        let live = || list.iter().filter(|variant| variant.is_live());
        let payloads = live().filter_map(|variant| variant.payload.as_ref());
        Self {
            live_digest: live().fold(0, |sum, variant| {
                FxBuildHasher
                    .hash_one((variant.number.0 + 1, variant.absences.last()))
                    .rotate_left(variant.number.0)
                    .wrapping_add(sum)
            }),
            is_weighted: live().zip(live().skip(1)).any(|(a, b)| a.weight != b.weight),
            largest_payload: payloads.map(|payload| payload.to_string().len()).max().unwrap_or(0),
            live: positions().filter(|(_, v)| v.is_live()).map(|(position, _)| position).collect(),
            by_id: positions().map(|(position, v)| (v.id.clone(), position)).collect(),
            by_number: positions().map(|(position, v)| (v.number, position)).collect(),
            list,
            made,
        }
    }

    /// The list that `drafts` describe, with the `control` before all other live ones. Variants that
    /// they leave out are retired, unless they have joined an experiment that `is_open`.
    pub(super) fn revised(
        &self,
        drafts: Vec<VariantDraft>,
        control: Option<&Id>,
        shown: &HashSet<VariantNo>,
        is_open: bool,
        now: Timestamp,
    ) -> Self {
        let listed: HashSet<Id> = drafts.iter().map(|draft| draft.id.clone()).collect();
        let unlisted =
            (self.iter().filter(|variant| !listed.contains(&variant.id))).map(|variant| {
                VariantDraft {
                    retired: !(is_open && variant.offered.is_some() && variant.is_live()),
                    ..variant.draft()
                }
            });
        let added = (self.made > 0).then_some(now);
        let (mut list, mut made) = (Vec::new(), self.made);
        for draft in drafts.into_iter().chain(unlisted) {
            let known = self.position_of(draft.id.as_str()).map(|k| self[k].clone());
            let is_new = known.is_none();
            let variant =
                known.unwrap_or_else(|| Variant::new(VariantNo(made), draft.id.clone(), added));
            made += u32::from(is_new);
            let was_shown = shown.contains(&variant.number);
            list.push(variant.revised(draft, is_new, was_shown, now));
        }
        if let Some(position) = list.iter().position(|variant| Some(&variant.id) == control) {
            list[..=position].rotate_right(1);
        }
        Self::new(list, made).within_limits()
    }

    /// The variants that were retired longest ago lose first their payloads, and then their places.
    pub(super) fn within_limits(mut self) -> Self {
        let retired = self.retired();
        retired.iter().skip(limits::RETIRED_PAYLOADS).for_each(|&k| self.list[k].payload = None);
        let forgotten: HashSet<usize> =
            retired.into_iter().skip(limits::RETIRED_VARIANTS).collect();
        if forgotten.is_empty() {
            return self;
        }
        let kept = self.list.into_iter().enumerate().filter(|(k, _)| !forgotten.contains(k));
        Self::new(kept.map(|(_, variant)| variant).collect(), self.made)
    }

    pub(super) fn only_live(&self) -> Self {
        Self::new(self.live.iter().map(|&k| self[k].clone()).collect(), self.made)
    }

    /// For a change that no index depends on.
    pub(super) fn edit(&mut self, position: usize, change: impl FnOnce(&mut Variant)) {
        change(&mut self.list[position]);
    }

    pub fn control(&self) -> &Variant {
        &self[self.live[0]]
    }

    /// Changes whenever a variant joins, leaves or returns, but by a rare chance.
    pub fn live_digest(&self) -> u64 {
        self.live_digest
    }

    /// Whether the live variants' weights differ.
    pub fn is_weighted(&self) -> bool {
        self.is_weighted
    }

    /// The weights of the variants at `positions`, ordered by variant. Empty if they are all equal.
    pub fn weights(&self, positions: &[usize]) -> Vec<(VariantNo, f64)> {
        if !self.is_weighted
            || positions.iter().all(|&k| self[k].weight == self[positions[0]].weight)
        {
            return Vec::new();
        }
        let mut weights: Vec<_> =
            positions.iter().map(|&k| (self[k].number, self[k].weight)).collect();
        weights.sort_unstable_by_key(|entry| entry.0);
        weights
    }

    /// How many variants there have ever been, which is also the number of the next one.
    pub fn made(&self) -> u32 {
        self.made
    }

    /// The positions of the live variants, ascending. There is always one, and the first is the control.
    pub fn live(&self) -> &[usize] {
        &self.live
    }

    /// In bytes of JSON.
    pub fn largest_payload(&self) -> usize {
        self.largest_payload
    }

    pub fn position_of(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    pub fn position(&self, number: VariantNo) -> Option<usize> {
        self.by_number.get(&number).copied()
    }

    /// The positions of the retired variants, the most recently retired first.
    pub fn retired(&self) -> Vec<usize> {
        let mut retired: Vec<usize> = (0..self.len()).filter(|&k| !self[k].is_live()).collect();
        retired.sort_by_key(|&k| std::cmp::Reverse((self[k].retired, self[k].number)));
        retired
    }
}
