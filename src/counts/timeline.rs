//! Counts by period and variant.

use rustc_hash::FxHashMap;

use super::Tally;
use crate::base::{Segment, Span, Timestamp, VariantNo};

/// An addition to an experiment's counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Count {
    /// The start of the period, or [`Period::UNDATED`].
    pub period: Timestamp,
    /// When the latest of these exposures took place.
    pub time: Timestamp,
    pub variant: VariantNo,
    pub segment: Segment,
    pub tally: Tally,
}

/// Visitors who arrived together, and so can be compared.
#[derive(Clone, Debug, PartialEq)]
pub struct Period {
    /// Stays the same when other periods come or go. Segments' cells refer to it.
    pub number: u32,
    pub start: Timestamp,
    /// The start of the last period that was merged into this one.
    pub through: Timestamp,
    pub last_exposure: Timestamp,
    /// Ordered by variant.
    pub tallies: Vec<(VariantNo, Tally)>,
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

    pub(super) fn absorb(&mut self, later: Self) {
        self.through = later.through;
        self.last_exposure = self.last_exposure.max(later.last_exposure);
        later.tallies.into_iter().for_each(|(variant, tally)| self.add(variant, tally));
    }

    pub(super) fn add(&mut self, variant: VariantNo, tally: Tally) {
        match self.tallies.binary_search_by_key(&variant, |entry| entry.0) {
            Ok(index) => self.tallies[index].1 += tally,
            Err(index) => self.tallies.insert(index, (variant, tally)),
        }
    }
}

/// The counts of an experiment, or of one segment of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// Ordered by start.
    pub periods: Vec<Period>,
    /// How many periods there have ever been, which numbers the next one.
    pub periods_made: u32,
}

impl Timeline {
    /// Adds `count` to its period, or to the one that its period was merged into. Returns the
    /// number of that period.
    pub fn add(&mut self, count: &Count) -> u32 {
        let index = self.periods.partition_point(|period| period.through < count.period);
        if self.periods.get(index).is_none_or(|period| count.period < period.start) {
            let (number, start) = (self.periods_made, count.period);
            let (last_exposure, tallies) = (count.time, Vec::new());
            self.periods
                .insert(index, Period { number, start, through: start, last_exposure, tallies });
            self.periods_made = number.wrapping_add(1);
        }
        let period = &mut self.periods[index];
        period.last_exposure = period.last_exposure.max(count.time);
        period.add(count.variant, count.tally);
        period.number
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

    /// The same periods with nothing in them.
    pub fn emptied(&self) -> Self {
        let periods = self.periods.iter().map(|period| Period { tallies: Vec::new(), ..*period });
        Self { periods: periods.collect(), periods_made: self.periods_made }
    }

    /// The index of each period, by its number.
    pub(super) fn indexes(&self) -> FxHashMap<u32, usize> {
        self.periods.iter().enumerate().map(|(index, period)| (period.number, index)).collect()
    }

    /// The next moment after `now` at which a period's windows have all closed.
    pub fn next_closing(&self, window: Span, now: Timestamp) -> Option<Timestamp> {
        self.periods.iter().map(|period| period.closes(window)).filter(|&time| time > now).min()
    }
}
