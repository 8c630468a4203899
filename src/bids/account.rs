//! An account, read from a keyword report, and its fit.

use std::collections::HashMap;
use std::io::{self, Write};

use super::columns::Layout;
use super::view::AccountView;
use super::{Columns, Estimate, Keyword, Options, fit, output, page};
use crate::base::Result;
use crate::stats::Beta;
use crate::table::{Numbers, Row, folded};

/// Keywords in groups.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    /// The name of each level, widest first; at most three.
    pub levels: Vec<String>,
    /// What the rows are, such as `Keyword`.
    pub kind: String,
    /// The path of each group, with a part for each level.
    pub groups: Vec<Vec<String>>,
    /// The names of the platform's ids that each keyword has: for programs, and as a column.
    pub id_names: Vec<(&'static str, &'static str)>,
    /// In the order in which they first appear.
    pub keywords: Vec<Keyword>,
}

impl Account {
    /// Reads a report as its platform exports it. Rows of one keyword, as by device or day, are added up.
    ///
    /// # Errors
    ///
    /// Names a missing column and those found, or the line and column of a cell that is no number.
    pub fn read(text: &str, columns: &Columns) -> Result<Self> {
        let table = columns.find_table(text)?;
        let Layout { levels, name, is_keyword, match_type, ids, counts } =
            Layout::of(&table, columns)?;
        let labels = levels.iter().chain(&name).map(|label| label.0).chain(match_type).collect();
        let table = table.with_columns(labels, counts.clone());
        let numbers = Numbers::learn(&table, &counts[..1], columns.decimal)?;

        let (mut groups, mut places) = (HashMap::new(), HashMap::new());
        let mut account = Self {
            levels: levels.iter().map(|level| level.1.clone()).collect(),
            kind: name.as_ref().map_or("Row", |name| &name.1).into(),
            id_names: ids.iter().map(|id| id.1).collect(),
            ..Self::default()
        };
        for (number, row) in (1..).zip(table.rows()) {
            let row: Row<'_> = row?;
            if let Some((column, _)) =
                name.as_ref().filter(|name| levels.is_empty() && row.text(name.0).is_empty())
            {
                return Err(row.refuse(
                    *column,
                    "is empty; name the row, or if it is a total, call it Total",
                ));
            }
            let text = |column: usize| row.text(column).to_owned();
            let path: Vec<String> = levels.iter().map(|level| text(level.0)).collect();
            let group = *groups.entry(path).or_insert_with_key(|path| {
                account.groups.push(path.clone());
                account.groups.len() - 1
            });
            let keyword = Keyword {
                group,
                text: name.as_ref().map_or_else(|| format!("{number}"), |name| text(name.0)),
                match_type: match_type.map(text).unwrap_or_default(),
                ids: ids.iter().map(|id| text(id.0)).collect(),
                ..Keyword::default()
            };
            let names =
                account.groups[group].iter().chain([&keyword.match_type]).map(|name| folded(name));
            // Another kind of row may be named by an id, in which case matters.
            let own = if is_keyword { folded(&keyword.text) } else { keyword.text.clone() };
            let identity =
                names.chain([own]).chain(keyword.ids.clone()).collect::<Vec<_>>().join("\0");
            let place = *places.entry(identity).or_insert(account.keywords.len());
            account.keywords.extend((place == account.keywords.len()).then_some(keyword));
            let Keyword { clicks, conversions, value, .. } = &mut account.keywords[place];
            for (sum, &column) in [clicks, conversions, value].into_iter().zip(&counts) {
                *sum += numbers.read(&row, column)?;
            }
        }
        Ok(account)
    }

    /// The clicks and the conversions of all keywords.
    pub fn totals(&self) -> (f64, f64) {
        self.view().totals()
    }

    /// Estimates every keyword's rate, on all cores.
    ///
    /// # Errors
    ///
    /// Says so if there is nothing to learn from, or names an option or a count that is out of range.
    pub fn fit(&self, options: &Options) -> Result<Fit> {
        let (keywords, groups) = fit::fit(self.view(), options)?;
        Ok(Fit { keywords, groups })
    }

    fn view(&self) -> AccountView<'_> {
        let Self { levels, kind, groups, id_names, keywords } = self;
        AccountView { levels, kind, groups, id_names, keywords }
    }
}

/// The result of [`Account::fit`].
#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    /// In the order of [`Account::keywords`].
    pub keywords: Vec<Estimate>,
    /// For each of [`Account::groups`], the rate of a keyword that has had no clicks.
    pub groups: Vec<Beta>,
}

impl Fit {
    /// Writes `{totals, keywords}`.
    ///
    /// # Errors
    ///
    /// Those of `to`.
    pub fn write_json(&self, account: &Account, to: impl Write) -> io::Result<()> {
        output::write_json(account.view(), &self.keywords, to)
    }

    /// Writes a CSV that Excel opens as it is, with the columns that Google Ads Editor imports bids by.
    ///
    /// # Errors
    ///
    /// Those of `to`.
    pub fn write_csv(&self, account: &Account, to: impl Write) -> io::Result<()> {
        output::write_csv(account.view(), &self.keywords, to)
    }

    /// A page with the plots, and the keywords and groups that have the most clicks.
    pub fn html(&self, account: &Account) -> String {
        page::html(account.view(), &self.keywords, &self.groups)
    }

    /// See [`output::table`].
    pub(crate) fn table(&self, account: &Account, most: usize) -> (Vec<Vec<String>>, usize) {
        output::table(account.view(), &self.keywords, most)
    }
}
