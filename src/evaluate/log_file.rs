//! Reading a log: a row for each choice, or the file that `banditd events` writes.

use std::io::Read;

use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use super::Log;
use crate::base::{Error, Result, Timestamp, require};
use crate::table::{Dates, Decimal, Numbers, Row, Table, names};

const PROPENSITY: &[&str] = &["propensity", "propensity_score", "pscore", "probability"];
const VARIANT: &[&str] = &["variant_id", "variant", "variation", "action", "item_id", "arm"];
const REWARD: &[&str] = &["reward", "click", "converted", "conversion"];
const SLOT: &[&str] = &["slot", "position"];
/// Pairs of context and variant.
const MOST_CELLS: usize = 5_000_000;

pub struct Options {
    /// The columns, besides the slot, that make up a context.
    pub columns: Vec<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// In a file of events. Empty for the goal.
    pub metric: String,
    pub decimal: Option<Decimal>,
}

/// Where the parts of a choice are in a file's rows.
struct Layout {
    variant: usize,
    propensity: usize,
    /// Each column of the context. One that the file lacks is among the `attributes`.
    context: Vec<Result<usize, String>>,
    attributes: Option<usize>,
    dates: Option<Dates>,
    numbers: Numbers,
}

/// Also returns how many choices were left out for having no propensity.
pub fn read(head: &str, whole: &mut dyn Read, options: &Options) -> Result<(Log, u64)> {
    let table = Table::find(head, &[VARIANT, PROPENSITY])?;
    let (variant, propensity, attributes) =
        (table.require(VARIANT)?, table.require(PROPENSITY)?, table.column(&["attributes"]));
    let is_events = table.column(&["impression_id"]).is_some() && table.column(REWARD).is_none();
    require(is_events || options.metric.is_empty(), "file", || {
        "is not one of `banditd events`, so it has no --metric".into()
    })?;
    let rewards = if is_events {
        vec![table.require(&["conversion_count"])?, table.require(&["counted_value"])?]
    } else {
        vec![table.require(REWARD)?]
    };
    let locate = |name: &String| match table
        .require(if name == SLOT[0] { SLOT.to_vec() } else { vec![name.as_str()] }.as_slice())
    {
        Err(_) if attributes.is_some() => Ok(Err(name.clone())),
        found => found.map(Ok).map_err(|error| {
            Error::invalid(
                "--policy",
                format!("has the column {name:?}, which the log lacks: {error}"),
            )
        }),
    };
    let mut columns = options.columns.clone();
    columns.extend(
        table
            .column(SLOT)
            .map(|_| SLOT[0].to_owned())
            .filter(|slot| !options.columns.contains(slot)),
    );
    let context = columns.iter().map(locate).collect::<Result<_>>()?;
    let time = options.since.or(options.until).map(|_| table.require(names::TIME)).transpose()?;

    let table = table.with_columns(vec![variant], [&[propensity], &rewards[..]].concat());
    let dates = time.map(|column| Dates::learn(&table, column)).transpose()?;
    let layout = Layout {
        variant,
        propensity,
        context,
        attributes,
        dates,
        numbers: Numbers::learn(&table, &[], options.decimal)?,
    };
    let mut log = Log::with_columns(columns);
    let skipped = match rewards[..] {
        [conversions, value] => {
            read_events(&table, whole, &layout, [conversions, value], options, &mut log)?
        }
        _ => table
            .stream(whole, |row| {
                if let Some((place, propensity)) = layout.choice(row, options, &mut log)? {
                    log.add_at(
                        place,
                        propensity,
                        layout.numbers.read_flag_or_number(row, rewards[0])?,
                    );
                }
                Ok(())
            })
            .map(|_| 0)?,
    };
    require(log.summary().0 > 0, "file", || {
        format!(
            "has no choice with a propensity{}",
            if time.is_some() { " between --since and --until" } else { "" }
        )
    })
    .map(|()| (log, skipped))
}

impl Layout {
    /// Its place in the log and its propensity, unless it is outside the wanted time.
    fn choice(
        &self,
        row: &Row<'_>,
        options: &Options,
        log: &mut Log,
    ) -> Result<Option<((usize, usize), f64)>> {
        if let Some(dates) = &self.dates {
            let time = dates.read(row)?;
            if time < options.since
                || options.until.is_some_and(|until| time.is_none_or(|time| time >= until))
            {
                return Ok(None);
            }
        }
        let (variant, propensity) =
            (row.text(self.variant), self.numbers.read_share(row, self.propensity)?);
        if variant.is_empty() {
            return Err(row.refuse(self.variant, "is empty"));
        } else if !(1e-100..=1.0 + 1e-9).contains(&propensity) {
            return Err(row.refuse(
                self.propensity,
                if row.text(self.propensity).is_empty() {
                    "is empty".into()
                } else {
                    format!("must be above 0 and at most 1, not {propensity}")
                },
            ));
        }
        let attributes = self.attributes.filter(|&column| {
            self.context.iter().any(Result::is_err) && !row.text(column).is_empty()
        });
        let parse = |column| {
            serde_json::from_str::<Map<String, Value>>(row.text(column))
                .map_err(|_| row.refuse(column, "is no JSON object"))
        };
        let attributes = attributes.map(parse).transpose()?;
        let context = self.context.iter().map(|column| match column {
            Ok(column) => row.text(*column),
            Err(name) => {
                attributes.as_ref().and_then(|all| all.get(name)?.as_str()).unwrap_or_default()
            }
        });
        let place = log.place(context, variant);
        match log.size() <= MOST_CELLS {
            true => Ok(Some((place, propensity))),
            false => Err(Error::invalid(
                "file",
                "has more than 5,000,000 pairs of context and variant, which is the limit",
            )),
        }
    }
}

/// One exposure with its rewards and refunds.
#[derive(Default)]
struct Joined {
    choice: Option<((usize, usize), f64)>,
    /// Its conversions, and its value.
    amounts: [f64; 2],
}

/// The reward is the value if any has been counted, and otherwise the conversion.
fn read_events(
    table: &Table<'_>,
    whole: &mut dyn Read,
    layout: &Layout,
    amounts: [usize; 2],
    options: &Options,
    log: &mut Log,
) -> Result<u64> {
    let [kind, impression, metric] = [
        table.require(&["type"])?,
        table.require(&["impression_id"])?,
        table.require(&["metric_id"])?,
    ];
    let (mut joined, mut skipped, mut has_metric) =
        (FxHashMap::<u64, Joined>::default(), 0, options.metric.is_empty());
    table.stream(whole, |row| {
        let id = xxhash_rust::xxh3::xxh3_64(row.text(impression).as_bytes());
        if row.text(kind) != "exposure" {
            if row.text(metric) == options.metric {
                has_metric = true;
                for (sum, column) in joined.entry(id).or_default().amounts.iter_mut().zip(amounts) {
                    *sum += layout.numbers.read_signed(row, column)?;
                }
            }
        } else if row.text(layout.propensity).is_empty() {
            skipped += 1;
        } else {
            joined.entry(id).or_default().choice = layout.choice(row, options, log)?;
        }
        Ok(())
    })?;
    require(has_metric, "file", || format!("has no reward in the metric {:?}", options.metric))?;
    let which = usize::from(joined.values().any(|found| found.amounts[1] > 0.0));
    for Joined { choice, amounts } in joined.into_values() {
        choice
            .into_iter()
            .for_each(|(place, propensity)| log.add_at(place, propensity, amounts[which].max(0.0)));
    }
    Ok(skipped)
}
