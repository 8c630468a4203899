//! Telling which of a keyword's rows is the latest, in a report by day.

use std::cmp::Ordering;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::base::{Result, Timestamp};
use crate::table::{Dates, Row, Table};

/// Most reports give every row today's bid and status, so dates are read only where those differ.
pub struct Days<'a> {
    table: &'a Table<'a>,
    column: Option<usize>,
    dates: Option<Dates>,
    /// Each distinct cell, with its time once that has been read.
    cells: IndexMap<String, Option<Timestamp>, FxBuildHasher>,
    /// For each keyword, the cells of the rows that have agreed with its bid and status.
    agreeing: Vec<smallvec::SmallVec<[u32; 4]>>,
}

impl<'a> Days<'a> {
    pub fn new(table: &'a Table<'a>, column: Option<usize>) -> Self {
        Self { table, column, dates: None, cells: IndexMap::default(), agreeing: Vec::new() }
    }

    /// How `row` compares with the earlier rows of the keyword at `place`, if it `differs` from them.
    pub fn compare(&mut self, place: usize, row: &Row<'_>, differs: bool) -> Result<Ordering> {
        let Some(column) = self.column else { return Ok(Ordering::Equal) };
        let own = self
            .cells
            .get_index_of(row.text(column))
            .unwrap_or_else(|| self.cells.insert_full(row.text(column).into(), None).0)
            as u32;
        self.agreeing.resize_with(self.agreeing.len().max(place + 1), Default::default);
        let others = &mut self.agreeing[place];
        if !differs || others.iter().all(|&other| other == own) {
            others.extend((others.last() != Some(&own)).then_some(own));
            return Ok(Ordering::Equal);
        }
        let dates = match &mut self.dates {
            Some(dates) => dates,
            none => none.insert(Dates::learn(self.table, column)?),
        };
        let mut dated = |index: u32| {
            let Some((cell, time)) = self.cells.get_index_mut(index as usize) else {
                return Ok((None, index));
            };
            if time.is_none() {
                *time = dates.read_as_of(row, cell)?;
            }
            Result::Ok((*time, index))
        };
        let (latest, own) = (
            others
                .drain(..)
                .try_fold((None, 0), |latest, other| dated(other).map(|other| other.max(latest)))?,
            dated(own)?,
        );
        others.push(latest.max(own).1);
        Ok(own.0.cmp(&latest.0))
    }
}
