//! Reading a file of counts, with a row for each variant and time or for each user.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::columns::{ColumnNames, Layout, VALUES};
use super::users::Users;
use crate::base::{Error, Result, Segment, require};
use crate::counts::{ImportRow, Tally};
use crate::experiment::{CandidateSet, Experiment};
use crate::table::names::EXPOSURES;
use crate::table::{Dates, Numbers, Row, Table, folded, survey};

pub struct CountsFile {
    pub rows: Vec<ImportRow>,
    /// Where no experiment says whether there is a value goal, and the file does: the largest value.
    pub max_value: Option<f64>,
    /// What was read and what was left out, in sentences.
    pub summary: String,
}

/// With an `experiment`, each row is checked as the server will, so that a refusal names its line.
/// Without one, the file must be of one experiment and one metric, and its segments are not known.
pub fn read(
    text: &str,
    names: &ColumnNames,
    experiment: Option<&Experiment>,
) -> Result<CountsFile> {
    let (table, mut layout) = names.find(text)?;
    // A server's own export leaves labels blank on purpose, and has the variant first.
    let outer = [
        layout.experiment,
        layout.time.filter(|&time| time < layout.variant && layout.exposures.is_some()),
    ];
    let labels = outer
        .into_iter()
        .flatten()
        .filter(|&column| column < layout.variant)
        .chain([layout.variant])
        .collect();
    let whole: Vec<usize> = layout.exposures.into_iter().chain(layout.conversions).collect();
    let (mut table, numbers) =
        survey(table.with_columns(labels, layout.counts()), &whole, names.format.decimal)?;
    for (name, value) in &names.filters {
        table.keep_only(table.require_or(&[name], "--where")?, value);
    }
    pick_one(&mut table, layout.experiment, experiment.map(|experiment| experiment.id.as_str()))?;
    if experiment.is_none() {
        pick_one(&mut table, layout.metric.take(), None)?;
        layout.segment.clear();
    }
    if experiment.is_none() && layout.exposures.is_some() && layout.values[0].is_some() {
        table.require(VALUES[1])?;
    }
    let dates = layout.time.map(|column| Dates::learn(&table, column)).transpose()?;
    let known = experiment.iter().flat_map(|experiment| experiment.variants.iter());
    let mut reader = Reader {
        table: &table,
        layout: &layout,
        numbers,
        dates,
        experiment,
        variants: known.map(|variant| variant.id.to_string()).collect(),
        spellings: FxHashMap::default(),
    };
    let file = if layout.exposures.is_some() {
        reader.read_sums()?
    } else {
        reader.read_users(names.value.is_some())?
    };
    require(!file.rows.is_empty(), "file", || format!("has no rows of counts. {}", file.summary))?;
    Ok(file)
}

/// Keeps the rows that have `wanted` in `column`, if it has more than one value.
fn pick_one(table: &mut Table<'_>, column: Option<usize>, wanted: Option<&str>) -> Result<()> {
    let (Some(column), mut values) = (column, IndexSet::new()) else { return Ok(()) };
    table.each(|row| {
        values.insert(folded(row.text(column)));
        Ok(())
    })?;
    match wanted.filter(|wanted| values.contains(&folded(wanted))) {
        Some(wanted) => table.keep_only(column, wanted),
        None if values.len() > 1 => {
            let (name, some) = (table.name(column), values.iter().take(5).collect::<Vec<_>>());
            return Err(Error::invalid(
                format!("column {name:?}"),
                format!(
                    "has several values, such as {some:.40?}; pick one with --where \"{name}=VALUE\", where VALUE may be empty"
                ),
            ));
        }
        None => {}
    }
    Ok(())
}

struct Reader<'a> {
    table: &'a Table<'a>,
    layout: &'a Layout,
    numbers: Numbers,
    dates: Option<Dates>,
    experiment: Option<&'a Experiment>,
    /// The variants so far, and which of them each spelling stands for.
    variants: Vec<String>,
    spellings: FxHashMap<String, usize>,
}

impl Reader<'_> {
    fn variant(&mut self, spelling: &str) -> String {
        let index = self.spellings.get(spelling).copied().unwrap_or_else(|| {
            let alike = || self.variants.iter().position(|id| folded(id) == folded(spelling));
            let index = self
                .variants
                .iter()
                .position(|id| id == spelling)
                .or_else(alike)
                .unwrap_or(self.variants.len());
            self.variants.extend((index == self.variants.len()).then(|| spelling.into()));
            *self.spellings.entry(spelling.into()).or_insert(index)
        });
        self.variants[index].clone()
    }

    /// Whom the row is about. Its tally is empty.
    fn labels(&mut self, row: &Row<'_>) -> Result<ImportRow> {
        let layout = self.layout;
        let mut parts: Vec<&str> = layout.segment.iter().map(|&column| row.text(column)).collect();
        parts.truncate(parts.iter().rposition(|part| !part.is_empty()).map_or(0, |last| last + 1));
        let number = |column: Option<usize>, most: u32| match column
            .map(|column| (column, self.numbers.read_whole(row, column)))
        {
            Some((column, Ok(number))) if number > most.into() => {
                Err(row.refuse(column, format!("may be at most {most}")))
            }
            Some((_, number)) => number.map(|number| number as u32),
            None => Ok(0),
        };
        let (candidates, slot) = (
            CandidateSet(number(layout.candidate_set, u32::MAX)?),
            number(layout.slot, u8::MAX.into())? as u8,
        );
        if matches!(row.text(layout.variant), "" | "NULL") {
            return Err(row.refuse(layout.variant, "is empty"));
        }
        Ok(ImportRow {
            variant_id: self.variant(row.text(layout.variant)),
            metric_id: layout.metric.map_or("", |column| row.text(column)).into(),
            segment: Segment::parse(&parts).map_err(|error| at(row, &error))?,
            time: self.dates.as_ref().map_or(Ok(None), |dates| dates.read(row))?,
            candidates,
            slot,
            tally: Tally::default(),
        })
    }

    /// Returns the most that one of its visitors can be worth, if its metric is a value.
    fn check(&self, row: &Row<'_>, counts: &ImportRow, has_values: bool) -> Result<Option<f64>> {
        let Some(experiment) = self.experiment else {
            return Tally::of(counts.tally.conversions, counts.tally.exposures)
                .validate(None)
                .map(|()| None)
                .map_err(|error| at(row, &error));
        };
        let max_value =
            experiment.max_value(counts.metric(experiment).map_err(|error| at(row, &error))?);
        if max_value.is_some() && !has_values {
            let missing = usize::from(self.layout.values[0].is_some());
            self.table.require_or(
                if self.layout.exposures.is_some() { VALUES[missing] } else { &["value"] },
                ["--value", ""][missing],
            )?;
        }
        counts
            .count(experiment, crate::server::Clock::default().now())
            .map(|_| max_value)
            .map_err(|error| at(row, &error))
    }

    fn read_sums(&mut self) -> Result<CountsFile> {
        let (table, layout) = (self.table, self.layout);
        let known = [
            layout.time,
            layout.metric,
            layout.slot,
            layout.candidate_set,
            layout.experiment,
            Some(layout.variant),
        ];
        let known: Vec<usize> = known
            .into_iter()
            .flatten()
            .chain(layout.counts())
            .chain(layout.segment.clone())
            .collect();
        let others: Vec<usize> = (0..table.width())
            .filter(|column| !known.contains(column) && !table.name(*column).is_empty())
            .collect();
        let (mut rows, mut firsts) = (Vec::new(), FxHashMap::default());
        let reading = table.each(|row| {
            let whole = |column: Option<usize>| {
                column.map_or(Ok(0), |column| self.numbers.read_whole(row, column))
            };
            let value = |column: Option<usize>| {
                column
                    .filter(|_| self.experiment.is_some() || layout.values[0].is_some())
                    .map_or(Ok(0.0), |column| self.numbers.read(row, column))
            };
            let tally = Tally {
                exposures: whole(layout.exposures)?,
                conversions: whole(layout.conversions)?,
                value: value(layout.values[0])?,
                value_square: value(layout.values[1])?,
            };
            let counts = ImportRow { tally, ..self.labels(row)? };
            self.check(row, &counts, !layout.values.contains(&None))?;
            if !others.is_empty() {
                let cells =
                    || others.iter().map(|&column| row.text(column).to_owned()).collect::<Vec<_>>();
                let first = firsts.entry(counts.identity()).or_insert_with(cells);
                let differing = others
                    .iter()
                    .zip(&*first)
                    .filter(|&(&column, cell)| row.text(column) != cell)
                    .map(|found| *found.0);
                require_addable(row, differing.collect(), &layout.added_up)?;
            }
            rows.push(counts);
            Ok(())
        })?;
        // The largest value is not known, but is at least this.
        let least_largest = rows
            .iter()
            .filter(|row| row.tally.value > 0.0)
            .map(|row| row.tally.value_square / row.tally.value * (1.0 + 1e-9));
        Ok(CountsFile {
            max_value: least_largest.reduce(f64::max),
            rows,
            summary: reading.to_string(),
        })
    }

    fn read_users(&mut self, is_value_named: bool) -> Result<CountsFile> {
        let (table, layout, mut users) = (self.table, self.layout, Users::default());
        let judges_value =
            self.experiment.is_none() && (is_value_named || layout.conversions.is_none());
        let reading = table.each(|row| {
            let read = |column: Option<usize>| {
                column.map(|column| self.numbers.read_flag_or_number(row, column)).transpose()
            };
            let (converted, value) = (read(layout.conversions)?, read(layout.values[0])?);
            // Without ids, only a column of yes or no shows that the rows are users.
            let is_flag = |column| {
                folded(table.name(column)) == "converted"
                    || row.text(column).starts_with(char::is_alphabetic)
            };
            if layout.unit.is_none()
                && (converted > Some(1.0) || !layout.conversions.is_some_and(is_flag))
            {
                table.require_or(EXPOSURES, "--exposures, or for a row for each user, --unit")?;
            }
            let counts = self.labels(row)?;
            let max_value =
                self.check(row, &counts, value.is_some())?.or(judges_value.then_some(f64::MAX));
            let order = (converted.or(value) > Some(0.0)).then(|| value.unwrap_or(0.0));
            users.add(
                layout.unit.map_or(Ok(""), |column| user_id(row, column))?,
                counts,
                order,
                max_value,
            );
            Ok(())
        })?;
        let (summary, max_value) =
            (format!("{reading} {}", users.summary()), judges_value.then(|| users.largest_value()));
        Ok(CountsFile { rows: users.into_rows(), max_value, summary })
    }
}

fn user_id<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str> {
    match row.text(column) {
        "NULL" | "null" | "NaN" | "N/A" | "NA" => Ok(""),
        id if id.contains("E+") && id.replace(',', ".").parse::<f64>().is_ok() => Err(row.refuse(
            column,
            format!("{id:?} has lost digits in a spreadsheet; export the ids as text"),
        )),
        id => Ok(id),
    }
}

fn at(row: &Row<'_>, error: &Error) -> Error {
    Error::invalid(format!("line {}", row.line()), error.to_string())
}

/// Rows of the same visitors may differ in a rate or the like, but not in what they are about.
fn require_addable(row: &Row<'_>, differing: Vec<usize>, added_up: &[usize]) -> Result<()> {
    let is_figure = |column: &usize| {
        let cell = row.text(*column);
        cell.matches(['.', ',', '%']).count() > 0
            && cell.matches('.').count() < 2
            && !cell.contains(char::is_alphabetic)
    };
    let is_number = |column: &usize| row.text(*column).parse::<u64>().is_ok();
    let labels = || differing.iter().filter(|column| !is_figure(column));
    let is_allowed = differing.iter().any(|column| added_up.contains(column));
    match labels().find(|column| !added_up.contains(column) && !is_number(column)).or_else(|| labels().next().filter(|_| !is_allowed)) {
        Some(&column) => Err(row.refuse(column, "tells this row from an earlier one that it would be added to; pick rows with --where COLUMN=VALUE, name a column of dates with --time, or allow it with --add-up COLUMN")),
        None => Ok(()),
    }
}
