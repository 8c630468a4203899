//! The policies that can be evaluated.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::{Error, Result, require};
use crate::table::{Decimal, Numbers, Table, folded, names};

const SHARE: &[&str] = &["share", "weight", "probability"];

/// A rule for choosing.
#[derive(Clone, Debug)]
pub enum Policy {
    /// This variant for everyone.
    Always(String),
    /// An even split among the variants of the log.
    Even,
    /// Shares that depend on the context.
    Table(ShareTable),
}

/// Each variant's share, by the values of some columns of the log.
#[derive(Clone, Debug)]
pub struct ShareTable {
    columns: Vec<String>,
    /// Values that are empty match any.
    rules: FxHashMap<Vec<String>, Vec<(String, f64)>>,
    /// Which columns each kind of rule names, the most specific first.
    patterns: Vec<Vec<bool>>,
}

impl Policy {
    /// `context` has the log's columns with their values.
    pub(super) fn shares<'a>(
        &'a self,
        context: &[(&str, &str)],
        variants: impl ExactSizeIterator<Item = &'a str>,
    ) -> Vec<(&'a str, f64)> {
        let even = 1.0 / variants.len() as f64;
        match self {
            Self::Always(variant) => vec![(variant, 1.0)],
            Self::Even => variants.map(|variant| (variant, even)).collect(),
            Self::Table(table) => table.shares(context),
        }
    }
}

impl ShareTable {
    /// Reads a table with the columns `variant_id` and `share`. Every other column is one of the log's.
    ///
    /// # Errors
    ///
    /// Names a missing column, or the line of a bad value.
    pub fn parse(text: &str, decimal: Option<Decimal>) -> Result<Self> {
        let table = Table::find(text, &[names::VARIANT, SHARE])?;
        let (variant, share) = (table.require(names::VARIANT)?, table.require(SHARE)?);
        let others: Vec<usize> = (0..table.width())
            .filter(|&column| ![variant, share].contains(&column) && !table.name(column).is_empty())
            .collect();
        let table = table.with_columns(vec![variant], vec![share]);
        let (numbers, mut rules) =
            (Numbers::learn(&table, &[], decimal)?, FxHashMap::<_, Vec<_>>::default());
        table.each(|row| {
            let values: Vec<String> =
                others.iter().map(|&column| folded(row.text(column))).collect();
            rules
                .entry(values)
                .or_default()
                .push((row.text(variant).to_owned(), numbers.read_share(row, share)?));
            Ok(())
        })?;
        require(!rules.is_empty(), "file", || "has no rows below its header".into())?;
        for (values, shares) in &mut rules {
            let total: f64 = shares.iter().map(|share| share.1).sum();
            if total == 0.0 {
                return Err(Error::invalid(
                    "share",
                    format!("is 0 in all the rows for {values:?}"),
                ));
            }
            shares.iter_mut().for_each(|share| share.1 /= total);
        }
        let mut patterns: Vec<Vec<bool>> = rules
            .keys()
            .map(|values| values.iter().map(|value| !value.is_empty()).collect())
            .collect();
        patterns.sort_by_cached_key(|named| {
            std::cmp::Reverse((named.iter().filter(|&&is_named| is_named).count(), named.clone()))
        });
        patterns.dedup();
        Ok(Self {
            columns: others.iter().map(|&column| table.name(column).into()).collect(),
            rules,
            patterns,
        })
    }

    /// The columns that the log must have.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The values of its rows that are not among those that `log_values` gives for their column.
    pub(super) fn unknown_values(
        &self,
        log_values: impl Fn(&str) -> FxHashSet<String>,
    ) -> BTreeSet<String> {
        let unknown = |(index, column): (usize, &String)| {
            let (known, column) = (log_values(column), column.clone());
            let own = self.rules.keys().map(move |values| &values[index]);
            own.filter(move |value| !value.is_empty() && !known.contains(*value))
                .map(move |value| format!("{column}={value}"))
        };
        self.columns.iter().enumerate().flat_map(unknown).collect()
    }

    /// None if no rule matches, which the estimators take for a choice that the log never made.
    fn shares(&self, context: &[(&str, &str)]) -> Vec<(&str, f64)> {
        let value = |column: &String| {
            context
                .iter()
                .find(|entry| entry.0 == column)
                .map_or(String::new(), |entry| folded(entry.1))
        };
        let rule = self.patterns.iter().find_map(|pattern| {
            let values =
                self.columns.iter().zip(pattern).map(|(column, &is_named)| {
                    if is_named { value(column) } else { String::new() }
                });
            self.rules.get(&values.collect::<Vec<_>>())
        });
        rule.into_iter().flatten().map(|(variant, share)| (variant.as_str(), *share)).collect()
    }
}
