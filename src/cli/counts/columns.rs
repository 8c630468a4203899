//! Finding the columns of a file of counts.

use crate::base::Result;
use crate::cli::output::{TableFormat, assignment};
use crate::table::Table;
use crate::table::names::{CONVERSIONS, EXPERIMENT, EXPOSURES, TIME, UNIT, VARIANT};

pub const SEGMENT: [&[&str]; 3] = [&["segment_1", "segment"], &["segment_2"], &["segment_3"]];
pub const VALUES: [&[&str]; 2] = [&["value_sum"], &["value_square_sum"]];
pub const METRIC: &[&str] = &["metric_id", "metric"];
pub const SLOT: &[&str] = &["slot"];
pub const CANDIDATE_SET: &[&str] = &["candidate_set"];
const USERS_VALUE: &[&str] = &["value", "revenue", "order_value", "amount"];

#[derive(clap::Args)]
#[command(next_help_heading = "Columns")]
pub struct ColumnNames {
    /// The column of variants
    #[arg(long, value_name = "COL")]
    variant: Option<String>,
    /// The column of exposures
    #[arg(long, value_name = "COL")]
    exposures: Option<String>,
    /// The column of conversions, or with a row for each user, of 0 and 1 or of true and false
    #[arg(long, value_name = "COL")]
    conversions: Option<String>,
    /// The column of values
    #[arg(long, value_name = "COL")]
    pub value: Option<String>,
    /// The column of dates or times
    #[arg(long, value_name = "COL")]
    time: Option<String>,
    /// The column of users' ids, in a file with a row for each user
    #[arg(long, value_name = "COL")]
    unit: Option<String>,
    /// Reads only the rows that have this value. Repeat it for several columns
    #[arg(long = "where", value_name = "COLUMN=VALUE", value_parser = assignment)]
    pub filters: Vec<(String, String)>,
    /// Adds up the rows that differ in this column, such as the device. Repeat it for several
    #[arg(long, value_name = "COL")]
    add_up: Vec<String>,
    #[command(flatten)]
    pub format: TableFormat,
}

/// Where things are in one file.
pub struct Layout {
    pub variant: usize,
    /// `None` if there is a row for each user.
    pub exposures: Option<usize>,
    pub conversions: Option<usize>,
    /// The sum and the sum of squares, or a user's own value.
    pub values: [Option<usize>; 2],
    pub time: Option<usize>,
    pub unit: Option<usize>,
    pub experiment: Option<usize>,
    pub metric: Option<usize>,
    pub segment: Vec<usize>,
    pub slot: Option<usize>,
    pub candidate_set: Option<usize>,
    pub added_up: Vec<usize>,
}

impl ColumnNames {
    pub fn find<'a>(&self, text: &'a str) -> Result<(Table<'a>, Layout)> {
        fn names<'n>(given: &'n Option<String>, usual: &[&'n str]) -> Vec<&'n str> {
            given.as_deref().map_or_else(|| usual.to_vec(), |name| vec![name])
        }
        let [variant, exposures, conversions, unit] = [
            (&self.variant, VARIANT),
            (&self.exposures, EXPOSURES),
            (&self.conversions, CONVERSIONS),
            (&self.unit, UNIT),
        ]
        .map(|(given, usual)| names(given, usual));
        let table =
            Table::locate(text, &[&variant, &[&exposures[..], &unit].concat(), &conversions])?;
        let optional = |given: &Option<String>, usual: &[&str], flag| match given {
            Some(name) => table.require_or(&[name], flag).map(Some),
            None => Ok(table.column(usual)),
        };
        let variant = table.require_or(&variant, "--variant")?;
        let unit = optional(&self.unit, UNIT, "--unit")?.filter(|_| self.exposures.is_none());
        let exposures =
            optional(&self.exposures, EXPOSURES, "--exposures")?.filter(|_| unit.is_none());
        let value = optional(
            &self.value,
            if exposures.is_some() { VALUES[0] } else { USERS_VALUE },
            "--value",
        )?;
        let is_value_enough = unit.is_some() && value.is_some() && self.conversions.is_none();
        let layout = Layout {
            variant,
            exposures,
            conversions: if is_value_enough {
                table.column(&conversions)
            } else {
                Some(table.require_or(&conversions, "--conversions")?)
            },
            values: [value, exposures.and(table.column(VALUES[1]))],
            time: optional(&self.time, TIME, "--time")?,
            unit,
            experiment: table.column(EXPERIMENT).filter(|&column| column != variant),
            metric: table.column(METRIC),
            segment: SEGMENT.iter().filter_map(|names| table.column(names)).collect(),
            slot: table.column(SLOT),
            candidate_set: table.column(CANDIDATE_SET),
            added_up: self
                .add_up
                .iter()
                .map(|name| table.require_or(&[name], "--add-up"))
                .collect::<Result<_>>()?,
        };
        Ok((table, layout))
    }
}

impl Layout {
    pub fn counts(&self) -> Vec<usize> {
        [self.exposures, self.conversions, self.values[0], self.values[1]]
            .into_iter()
            .flatten()
            .collect()
    }
}
