//! An experiment's list of variants.

use std::collections::{HashMap, HashSet};

use rustc_hash::FxHashMap;

use super::{Variant, VariantDraft};
use crate::base::{Id, Timestamp, VariantNo, limits};

/// The variants in the user's order, with indexes. A *position* is an index into this list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variants {
    list: Vec<Variant>,
    made: u32,
    live: Vec<usize>,
    largest_payload: usize,
    by_id: HashMap<Id, usize>,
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
        let payloads = list.iter().filter_map(|variant| variant.payload.as_ref());
        Self {
            largest_payload: payloads.map(|payload| payload.to_string().len()).max().unwrap_or(0),
            live: positions().filter(|(_, v)| v.is_live()).map(|(position, _)| position).collect(),
            by_id: positions().map(|(position, v)| (v.id.clone(), position)).collect(),
            by_number: positions().map(|(position, v)| (v.number, position)).collect(),
            list,
            made,
        }
    }

    /// The list that `drafts` describe. Variants that they leave out are retired.
    pub(super) fn revised(&self, drafts: Vec<VariantDraft>, now: Timestamp) -> Self {
        let listed: HashSet<Id> = drafts.iter().map(|draft| draft.id.clone()).collect();
        let unlisted = (self.iter().filter(|variant| !listed.contains(&variant.id)))
            .map(|variant| VariantDraft { retired: true, ..variant.draft() });
        let added = (self.made > 0).then_some(now);
        let (mut list, mut made) = (Vec::new(), self.made);
        for VariantDraft { id, payload, prior, retired } in drafts.into_iter().chain(unlisted) {
            let known = self.position_of(id.as_str()).map(|k| &self[k]);
            let (number, added) =
                known.map_or((VariantNo(made), added), |known| (known.number, known.added));
            made += u32::from(known.is_none());
            list.push(Variant {
                number,
                id,
                payload: payload.filter(|_| !retired),
                prior,
                added,
                retired: retired.then(|| known.and_then(|known| known.retired).unwrap_or(now)),
            });
        }
        Self::new(list, made).within_limit()
    }

    /// Without the variants that were retired longest ago, if there are too many retired ones.
    fn within_limit(self) -> Self {
        let forgotten: HashSet<usize> =
            self.retired().into_iter().skip(limits::RETIRED_VARIANTS).collect();
        if forgotten.is_empty() {
            return self;
        }
        let kept = self.list.into_iter().enumerate().filter(|(k, _)| !forgotten.contains(k));
        Self::new(kept.map(|(_, variant)| variant).collect(), self.made)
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
