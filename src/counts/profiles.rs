//! Counts by the visitors' attributes, in bounded room.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::compaction::Moves;
use super::{Count, Tally};
use crate::base::{Attributes, Id, VariantNo, limits};

/// A profile has a column for each attribute, then one for the first part of the segment, and one for the slot.
pub const BRANCH: usize = limits::ATTRIBUTES;
pub const SLOT: usize = BRANCH + 1;
pub const COLUMNS: usize = SLOT + 1;

/// The number of a visitor's value in each column. It is 0 where the value is missing.
pub type Profile = [u8; COLUMNS];
pub type Cells = FxHashMap<(Profile, VariantNo), Tally>;

/// Each column's name, and its values from number 1.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dictionary(pub Vec<(Vec<u8>, Values)>);

type Values = IndexSet<Vec<u8>, FxBuildHasher>;

impl Dictionary {
    pub fn column(&self, name: &[u8]) -> Option<usize> {
        self.0.iter().take(BRANCH).position(|column| column.0 == name)
    }

    /// The column of a visitor's attribute number `index`. Mostly it is the column of that number.
    fn column_of(&self, index: usize, name: &[u8]) -> Option<usize> {
        let is_there = index < BRANCH && self.0.get(index).is_some_and(|column| column.0 == name);
        if is_there { Some(index) } else { self.column(name) }
    }

    pub fn number(&self, column: usize, value: &[u8]) -> Option<u8> {
        self.0.get(column)?.1.get_index_of(value).map(|index| index as u8 + 1)
    }

    /// A value that it lacks counts as missing.
    pub fn profile(&self, attributes: &Attributes) -> Profile {
        let mut profile = Profile::default();
        for (index, (name, value)) in attributes.iter().enumerate() {
            if let Some(column) = self.column_of(index, name) {
                profile[column] = self.number(column, value).unwrap_or(0);
            }
        }
        profile
    }

    /// `profile` without the values that have come since this copy was made.
    pub fn known(&self, profile: &Profile) -> Profile {
        std::array::from_fn(|column| {
            if self.0.get(column).is_none_or(|own| usize::from(profile[column]) <= own.1.len()) {
                profile[column]
            } else {
                0
            }
        })
    }

    pub fn name(&self, column: usize) -> String {
        String::from_utf8_lossy(&self.0[column].0).into_owned()
    }

    /// Empty for number 0.
    pub fn value(&self, column: usize, number: u8) -> String {
        let value =
            usize::from(number).checked_sub(1).and_then(|index| self.0[column].1.get_index(index));
        value.map(|value| String::from_utf8_lossy(value).into_owned()).unwrap_or_default()
    }

    /// The value's number, which it is given if there is room.
    fn enter(&mut self, column: usize, value: &[u8]) -> u8 {
        self.number(column, value).unwrap_or_else(|| {
            let values = &mut self.0[column].1;
            if values.len() < limits::ATTRIBUTE_VALUES {
                values.insert_full(value.into()).0 as u8 + 1
            } else {
                0
            }
        })
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Profiles {
    pub dictionary: Dictionary,
    /// By the number of their period.
    pub periods: BTreeMap<u32, Cells>,
    /// The exposures that each period has had, also in the cells that have been dropped.
    pub exposures: BTreeMap<u32, u64>,
}

impl Profiles {
    pub fn exposures_in(&self, period: u32) -> u64 {
        self.exposures.get(&period).copied().unwrap_or(0)
    }

    /// Gives each of the `declared` attributes a column. Those of the others are emptied.
    pub(super) fn declare(&mut self, declared: &[Id]) {
        let columns = &mut self.dictionary.0;
        columns.resize(BRANCH + 1, Default::default());
        let is_declared = |name: &[u8]| {
            name.is_empty() || declared.iter().any(|id| id.as_str().as_bytes() == name)
        };
        let gone: Vec<usize> =
            (0..BRANCH).filter(|&column| !is_declared(&columns[column].0)).collect();
        gone.iter().for_each(|&column| columns[column] = Default::default());
        for name in declared.iter().map(|id| id.as_str().as_bytes()) {
            if let (None, Some(free)) = (self.dictionary.column(name), self.dictionary.column(b""))
            {
                self.dictionary.0[free].0 = name.into();
            }
        }
        for cells in self.periods.values_mut().filter(|_| !gone.is_empty()) {
            for ((mut profile, variant), tally) in std::mem::take(cells) {
                gone.iter().for_each(|&column| profile[column] = 0);
                *cells.entry((profile, variant)).or_default() += tally;
            }
        }
    }

    /// A conversion whose cell has been dropped is left out with it.
    pub(super) fn add(&mut self, count: &Count, period: u32) {
        let mut profile = Profile::default();
        for (index, (name, value)) in count.attributes.iter().enumerate() {
            if let Some(column) = self.dictionary.column_of(index, name) {
                profile[column] = self.dictionary.enter(column, value);
            }
        }
        profile[BRANCH] =
            count.segment.branch().map_or(0, |branch| self.dictionary.enter(BRANCH, branch));
        profile[SLOT] = count.slot;
        let exposures = self.exposures.entry(period).or_default();
        *exposures = (*exposures + count.tally.exposures).saturating_sub(count.withdrawn.exposures);
        let (cells, key) = (self.periods.entry(period).or_default(), (profile, count.variant));
        let cell = if count.tally.exposures > 0 {
            Some(cells.entry(key).or_default())
        } else {
            cells.get_mut(&key)
        };
        if let Some(cell) = cell {
            *cell += count.tally;
            cell.withdraw(count.withdrawn);
        }
    }

    /// Drops half the cells of the largest period at random, until the rest fit. Every period thus keeps a fair sample.
    pub(super) fn thin(&mut self, current: u32) {
        while self.periods.values().map(Cells::len).sum::<usize>() > limits::PROFILE_CELLS {
            let past = self
                .periods
                .iter_mut()
                .filter(|(number, cells)| **number != current && !cells.is_empty());
            let Some((number, cells)) = past.max_by_key(|(_, cells)| cells.len()) else { return };
            let salt = (number, cells.len());
            cells.retain(|key, _| {
                FxBuildHasher.hash_one((salt, key)).count_ones() % 2 == 0 && salt.1 > 1
            });
            cells.shrink_to_fit();
        }
    }

    pub(super) fn merge(&mut self, moves: &Moves) {
        for (from, to) in moves {
            *self.exposures.entry(*to).or_default() += self.exposures.remove(from).unwrap_or(0);
            for (key, tally) in self.periods.remove(from).unwrap_or_default() {
                *self.periods.entry(*to).or_default().entry(key).or_default() += tally;
            }
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(VariantNo) -> bool) {
        self.periods.values_mut().for_each(|cells| cells.retain(|key, _| keep(key.1)));
        self.periods.retain(|_, cells| !cells.is_empty());
        self.exposures.retain(|number, _| self.periods.contains_key(number));
    }
}
