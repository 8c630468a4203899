//! Finding the rows that add up others, whatever they are called, and the labels of a pivot table.

use super::{Decimal, Numbers, Outline, Row, RowKind, Table, cell};
use crate::base::{Result, require};

/// A row that only its place suggests to be a total must have at least this many trials.
const SMALLEST_UNNAMED_TOTAL: f64 = 50.0;
/// A platform adds up to this many more totals at the end, such as that of the account.
const TRAILING_ROWS: usize = 20;

/// The first two counts of a row, or of many.
type Sum = [f64; 2];

/// A row that is, or may be, a total.
struct Candidate {
    number: u64,
    /// How many rows of data come before it.
    place: usize,
    counts: Sum,
    is_sure: bool,
}

/// Reads the whole table to learn its numbers, its totals and its groups. `whole` is as for [`Numbers::learn`].
pub fn survey<'a>(
    table: Table<'a>,
    whole: &[usize],
    decimal: Option<Decimal>,
) -> Result<(Table<'a>, Numbers)> {
    let numbers = Numbers::learn(&table, whole, decimal)?;
    let (mut rows, mut pivot) =
        (Rows { sums: vec![[0.0; 2]], ..Rows::default() }, Pivot::new(&table));
    table.scan(table.text.as_bytes(), |row, kind| {
        if kind != RowKind::Blank
            && row.number() > table.header.position().map_or(0, csv::Position::record)
        {
            // A cell that is no number is reported when the rows are read.
            let counts = || {
                [0, 1].map(|index| {
                    table
                        .counts
                        .get(index)
                        .and_then(|&column| numbers.read(row, column).ok())
                        .unwrap_or(0.0)
                })
            };
            let is_candidate = kind != RowKind::Note && rows.add(row, counts(), kind);
            pivot.add(row, kind == RowKind::Data && !is_candidate);
        }
        Ok(())
    })?;
    let outline = Outline { totals: rows.totals()?, carried: pivot.carried() };
    Ok((Table { outline, ..table }, numbers))
}

#[derive(Default)]
struct Rows {
    /// Of the first so many rows of data.
    sums: Vec<Sum>,
    candidates: Vec<Candidate>,
    /// The numbers of the first row of data, and of the last few, each with its first label.
    first: Option<u64>,
    last: std::collections::VecDeque<(u64, String)>,
}

impl Rows {
    /// Returns whether it is a candidate.
    fn add(&mut self, row: &Row<'_>, counts: Sum, kind: RowKind) -> bool {
        let (labels, place) = (&row.table.labels, self.sums.len() - 1);
        let lacks_name =
            labels.len() > 1 && labels.last().is_some_and(|&column| row.text(column).is_empty());
        if kind == RowKind::Total
            || lacks_name
            || labels.iter().any(|&column| cell::is_total(row.raw(column)))
        {
            self.candidates.push(Candidate {
                number: row.number(),
                place,
                counts,
                is_sure: kind == RowKind::Total,
            });
            return true;
        }
        self.sums.push([0, 1].map(|i| self.sums[place][i] + counts[i]));
        self.first.get_or_insert(row.number());
        let mut label = if self.last.len() == TRAILING_ROWS {
            self.last.pop_front().unwrap_or_default().1
        } else {
            String::new()
        };
        labels.first().map_or("", |&column| row.text(column)).clone_into(&mut label);
        self.last.push_back((row.number(), label));
        false
    }

    fn sum(&self, from: usize, to: usize) -> Sum {
        [0, 1].map(|i| self.sums[to][i] - self.sums[from][i])
    }

    /// Fractional conversions are rounded in each row.
    fn adds_up(&self, from: usize, to: usize, counts: Sum) -> bool {
        let sum = self.sum(from, to);
        from < to
            && (sum[0] - counts[0]).abs() < 0.01
            && (sum[1] - counts[1]).abs() <= 0.006 * (to - from + 1) as f64
    }

    /// A total's rows lie next to it, and reach to another total or to an end of the table.
    fn totals(&self) -> Result<Vec<u64>> {
        let count = self.sums.len() - 1;
        let bounds: Vec<usize> = [0]
            .into_iter()
            .chain(self.candidates.iter().map(|row| row.place))
            .chain([count])
            .collect();
        let near = |trials: f64| {
            let first = bounds.partition_point(|&bound| self.sums[bound][0] < trials - 0.01);
            let end = bounds.partition_point(|&bound| self.sums[bound][0] <= trials + 0.01);
            bounds[first..end].first().into_iter().chain(bounds[first..end].last()).copied()
        };
        let is_total = |&&Candidate { place, counts, is_sure, .. }: &&Candidate| {
            is_sure
                || near(self.sums[place][0] - counts[0])
                    .any(|from| from < place && self.adds_up(from, place, counts))
                || near(self.sums[place][0] + counts[0])
                    .any(|to| to > place && self.adds_up(place, to, counts))
        };
        let found: Vec<&Candidate> = self.candidates.iter().filter(is_total).collect();
        let largest = found
            .iter()
            .map(|row| row.counts)
            .max_by(|a, b| a[0].total_cmp(&b[0]))
            .unwrap_or_default();
        let is_last = found.last().is_some_and(|row| row.place == count && row.counts == largest);
        let times = (2..=4).find(|&times| {
            is_last
                && found.len() == 1
                && self.adds_up(0, count, largest.map(|sum| sum * f64::from(times)))
        });
        require(times.is_none() || largest[0] < SMALLEST_UNNAMED_TOTAL, "file", || {
            format!(
                "has rows that add up to {} times its total, so some are subtotals; give a pivot table a column for each level",
                times.unwrap_or(0)
            )
        })?;
        let mut totals: Vec<u64> = found
            .iter()
            .map(|row| row.number)
            .chain(self.unnamed_totals().into_iter().filter(|_| found.is_empty()))
            .collect();
        totals.sort_unstable();
        Ok(totals)
    }

    /// The first or last row, if it is the sum of all others, and the rows after it that are called alike.
    fn unnamed_totals(&self) -> Vec<u64> {
        let count = self.sums.len() - 1;
        let is_sum_of = |row: usize, from: usize, to: usize| {
            let counts = self.sum(row, row + 1);
            let are_alike =
                || (from..to).all(|other| self.sum(other, other + 1) == self.sum(from, from + 1));
            counts[0] >= SMALLEST_UNNAMED_TOTAL
                && counts[1] > 0.0
                && self.adds_up(from, to, counts)
                && !are_alike()
        };
        let stem = |index: usize| self.last[index].1.split([':', '：']).next();
        let is_trailing = |&index: &usize| {
            let row = count - self.last.len() + index;
            is_sum_of(row, 0, row)
                && (index + 1..self.last.len()).all(|later| {
                    stem(later) == stem(index) && self.last[later].1 != self.last[index].1
                })
        };
        match (0..self.last.len()).find(is_trailing) {
            Some(index) => self.last.range(index..).map(|row| row.0).collect(),
            None => self.first.filter(|_| is_sum_of(0, 1, count)).into_iter().collect(),
        }
    }
}

/// For each label but the last: its latest value, and whether it has been written as a pivot table does.
struct Pivot(Vec<Level>);

struct Level {
    column: usize,
    latest: String,
    is_repeated: bool,
    is_left_out: bool,
}

impl Pivot {
    fn new(table: &Table<'_>) -> Self {
        let outer =
            table.labels.windows(2).take_while(|pair| pair[0] < pair[1]).map(|pair| &pair[0]);
        Self(
            outer
                .map(|&column| Level {
                    column,
                    latest: String::new(),
                    is_repeated: false,
                    is_left_out: false,
                })
                .collect(),
        )
    }

    fn add(&mut self, row: &Row<'_>, is_data: bool) {
        let mut is_outermost = true;
        for level in &mut self.0 {
            let cell = row.raw(level.column).trim();
            if !cell.is_empty() {
                level.is_repeated |= is_data && is_outermost && cell == level.latest;
                cell.clone_into(&mut level.latest);
                is_outermost = false;
            } else if is_data && is_outermost {
                level.is_left_out = true;
            }
        }
    }

    fn carried(self) -> Vec<usize> {
        self.0
            .iter()
            .take_while(|level| level.is_left_out && !level.is_repeated)
            .map(|level| level.column)
            .collect()
    }
}
