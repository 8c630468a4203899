//! Counts by period and variant.

use rustc_hash::FxHashMap;

use super::period::add_to;
use super::{Count, Excess, Period, Tally};
use crate::base::{Span, Timestamp, VariantNo, limits};
use crate::experiment::CandidateSet;

/// The counts of an experiment, or of one segment of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// Ordered by start. Those with the same start differ in their candidates, and make up a slice.
    pub periods: Vec<Period>,
    /// How many periods there have ever been, which numbers the next one.
    pub periods_made: u32,
    /// Ordered by variant. It is kept for the whole experiment only.
    pub excess: Vec<(VariantNo, Excess)>,
}

impl Timeline {
    /// Adds `count` to its period, or to the one that its period was merged into. Returns the
    /// number of that period.
    pub fn add(&mut self, count: &Count) -> u32 {
        if count.excess != Excess::default() {
            add_to(&mut self.excess, count.variant, count.excess);
        }
        let index = self.find_or_make(count);
        self.periods[index].add(count);
        self.periods[index].number
    }

    fn find_or_make(&mut self, count: &Count) -> usize {
        let first = self.periods.partition_point(|period| period.through < count.period);
        let size = self.periods[first..].iter().take_while(|p| p.start <= count.period).count();
        let slice = &self.periods[first..first + size];
        let find = |set| slice.iter().position(|period| period.candidates == set);
        let has_room = size < limits::CANDIDATE_SETS || find(count.candidates).is_some();
        let candidates = if has_room { count.candidates } else { CandidateSet::MIXED };
        if let Some(place) = find(candidates) {
            return first + place;
        }
        let (start, through) = slice
            .first()
            .map_or((count.period, count.period), |other| (other.start, other.through));
        let (number, last_exposure) = (self.periods_made, count.time);
        let offsets = self
            .periods
            .last()
            .filter(|_| first + size == self.periods.len())
            .map(|last| last.offsets.clone())
            .unwrap_or_default();
        let period = Period {
            number,
            start,
            through,
            last_exposure,
            candidates,
            offsets,
            ..Period::default()
        };
        self.periods.insert(first + size, period);
        self.periods_made = number.wrapping_add(1);
        first + size
    }

    /// The periods of each stretch of time.
    pub fn slices(&self) -> impl DoubleEndedIterator<Item = &[Period]> {
        self.periods.chunk_by(|a, b| a.start == b.start)
    }

    pub fn is_ranked(&self) -> bool {
        self.periods.iter().any(|period| !period.slots.is_empty())
    }

    pub fn total(&self) -> Tally {
        self.periods.iter().map(Period::total).sum()
    }

    pub fn tallies(&self) -> impl Iterator<Item = &(VariantNo, Tally)> {
        self.periods.iter().flat_map(|period| &period.tallies)
    }

    pub fn by_variant(&self) -> FxHashMap<VariantNo, Tally> {
        let mut totals = FxHashMap::<_, Tally>::default();
        self.tallies().for_each(|&(variant, tally)| *totals.entry(variant).or_default() += tally);
        totals
    }

    pub fn excess_of(&self, variant: VariantNo) -> Excess {
        let found = self.excess.binary_search_by_key(&variant, |entry| entry.0);
        found.map(|index| self.excess[index].1).unwrap_or_default()
    }

    /// The same periods with nothing in them.
    pub fn emptied(&self) -> Self {
        let periods = self.periods.iter().map(Period::emptied).collect();
        Self { periods, periods_made: self.periods_made, excess: Vec::new() }
    }

    /// Keeps the counts that `keep` picks by their variant and the start of their period.
    pub fn retain(&mut self, keep: impl Fn(VariantNo, Timestamp) -> bool) {
        for period in &mut self.periods {
            period.tallies.retain(|entry| keep(entry.0, period.start));
            period.slots.retain(|((variant, _), _)| keep(*variant, period.start));
            period.delays.retain(|((variant, _), _)| keep(*variant, period.start));
        }
        self.periods.retain(|period| !period.tallies.is_empty());
        self.excess.retain(|entry| keep(entry.0, Timestamp(i64::MAX)));
    }

    /// The index of each period, by its number.
    pub(super) fn indexes(&self) -> FxHashMap<u32, usize> {
        self.periods.iter().enumerate().map(|(index, period)| (period.number, index)).collect()
    }

    /// The next moment after `now` at which a period's windows have all closed.
    pub fn next_closing(&self, window: Span, now: Timestamp) -> Option<Timestamp> {
        self.periods.iter().map(|period| period.closes(window)).filter(|&time| time > now).min()
    }

    /// When the last visitor's window closes.
    pub fn last_closing(&self, window: Span) -> Option<Timestamp> {
        self.periods.iter().map(|period| period.closes(window)).max()
    }
}
