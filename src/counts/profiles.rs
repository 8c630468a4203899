//! Counts by the visitors' attributes, in bounded room.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::compaction::Moves;
use super::{Count, Tally};
use crate::base::{AttributeNo, Attributes, VariantNo, limits};

/// A profile has a column for each attribute, then one for the first part of the segment, and one for the slot.
pub const BRANCH: usize = limits::ATTRIBUTES;
pub const SLOT: usize = BRANCH + 1;
pub const COLUMNS: usize = SLOT + 1;

/// The number of a visitor's value in each column. It is 0 where the value is missing.
pub type Profile = [u8; COLUMNS];
pub type Cells = FxHashMap<(Profile, VariantNo), Tally>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dictionary(pub Vec<Column>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Column {
    /// `None` if the column is free, or is that of the segment.
    pub attribute: Option<AttributeNo>,
    /// From number 1.
    pub values: IndexSet<SmallVec<[u8; 16]>, FxBuildHasher>,
}

impl Dictionary {
    pub fn column(&self, attribute: AttributeNo) -> Option<usize> {
        self.0.iter().position(|column| column.attribute == Some(attribute))
    }

    pub fn number(&self, column: usize, value: &[u8]) -> Option<u8> {
        self.0.get(column)?.values.get_index_of(value).map(|index| index as u8 + 1)
    }

    /// A value that it lacks counts as missing.
    pub fn profile(&self, attributes: &Attributes) -> Profile {
        let mut profile = Profile::default();
        for (attribute, value) in attributes.iter() {
            if let Some(column) = self.column(attribute) {
                profile[column] = self.number(column, value).unwrap_or(0);
            }
        }
        profile
    }

    /// `profile` without the values that have come since this copy was made.
    pub fn known(&self, profile: &Profile) -> Profile {
        std::array::from_fn(|column| {
            if self.0.get(column).is_none_or(|own| usize::from(profile[column]) <= own.values.len())
            {
                profile[column]
            } else {
                0
            }
        })
    }

    /// Empty for number 0.
    pub fn value(&self, column: usize, number: u8) -> String {
        let value = usize::from(number)
            .checked_sub(1)
            .and_then(|index| self.0[column].values.get_index(index));
        value.map(|value| String::from_utf8_lossy(value).into_owned()).unwrap_or_default()
    }

    /// The value's number, which it is given if there is room.
    fn enter(&mut self, column: usize, value: &[u8]) -> u8 {
        self.number(column, value).unwrap_or_else(|| {
            let values = &mut self.0[column].values;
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
    pub(super) fn declare(&mut self, declared: &[AttributeNo]) {
        let columns = &mut self.dictionary.0;
        columns.resize(BRANCH + 1, Column::default());
        let is_gone =
            |column: &usize| columns[*column].attribute.is_some_and(|own| !declared.contains(&own));
        let gone: Vec<usize> = (0..BRANCH).filter(is_gone).collect();
        gone.iter().for_each(|&column| columns[column] = Column::default());
        for &attribute in declared {
            if columns.iter().all(|column| column.attribute != Some(attribute))
                && let Some(free) =
                    columns[..BRANCH].iter_mut().find(|column| column.attribute.is_none())
            {
                free.attribute = Some(attribute);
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
        for (attribute, value) in count.attributes.iter() {
            if let Some(column) = self.dictionary.column(attribute) {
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
