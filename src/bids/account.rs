//! An account, read from a keyword report, and its fit.

use std::cmp::Ordering;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::columns::Layout;
use super::days::Days;
use super::keyword::{in_english, is_negative, unmarked};
use super::listing::Listing;
use super::view::AccountView;
use super::{
    Columns, Currency, Estimate, Keyword, Options, Platform, Rules, Status, Target, fit, output,
    page, pricing, upload,
};
use crate::base::{Result, require};
use crate::figures::counted;
use crate::stats::Beta;
use crate::table::{Numbers, Reading, Row, fold_into, survey};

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
    /// Whose report it is.
    pub platform: Platform,
    /// That of its first row.
    pub currency: Currency,
    /// Whether other rows have another.
    pub has_several_currencies: bool,
    /// What was read of the report, and what was skipped.
    pub reading: Reading,
}

impl Account {
    /// Reads a report as its platform exports it. Rows of one keyword, as by device or day, are added up.
    ///
    /// # Errors
    ///
    /// Names a missing column and those found, or the line and column of a cell that is no number.
    pub fn read(text: &str, columns: &Columns) -> Result<Self> {
        let table = columns.find_table(text)?;
        let layout = Layout::of(&table, columns)?;
        let Layout { levels, name, ids, counts, .. } = &layout;
        let labels =
            levels.iter().chain(name).map(|label| label.0).chain(layout.match_type).collect();
        let figures = counts.iter().copied().chain(layout.current_bid).chain(layout.cost).collect();
        let (table, numbers) =
            survey(table.with_columns(labels, figures), &counts[..1], columns.decimal)?;
        let mut account = Self {
            levels: levels.iter().map(|level| level.1.clone()).collect(),
            kind: name.as_ref().map_or("Row", |name| &name.1).into(),
            id_names: ids.iter().map(|id| id.1).collect(),
            platform: layout.platform,
            ..Self::default()
        };
        let (mut places, mut days) = (Places::default(), Days::new(&table, layout.day));
        account.reading = table.each(|row| {
            if let Some((column, _)) =
                name.as_ref().filter(|name| levels.is_empty() && row.text(name.0).is_empty())
            {
                return Err(row.refuse(
                    *column,
                    "is empty; name the row, or if it is a total, call it Total",
                ));
            }
            let place = account.place_of(row, &layout, &mut places);
            account.add(place, row, &layout, &numbers, &mut days)
        })?;
        Ok(account)
    }

    /// The index of the row's keyword, which is added if it is new.
    fn place_of(
        &mut self,
        row: &Row<'_>,
        layout: &Layout,
        Places { groups, keywords, key }: &mut Places,
    ) -> usize {
        key.clear();
        layout.levels.iter().for_each(|level| key.extend([row.text(level.0), "\0"]));
        let group = *groups.entry(xxh3_128(key.as_bytes())).or_insert_with(|| {
            self.groups.push(layout.levels.iter().map(|level| row.text(level.0).into()).collect());
            self.groups.len() - 1
        });
        let number = layout.name.is_none().then(|| (self.keywords.len() + 1).to_string());
        let text = layout
            .name
            .as_ref()
            .map(|name| row.text(name.0))
            .or(number.as_deref())
            .unwrap_or_default();
        let (bare, marked) = if layout.is_keyword { unmarked(text) } else { (text, None) };
        let stated = layout.match_type.map_or("", |column| row.text(column));
        let match_type = if layout.is_marked { marked.unwrap_or("Broad") } else { stated };
        key.clear();
        for part in layout.levels.iter().map(|level| row.text(level.0)).chain([
            in_english(match_type),
            marked.filter(|_| match_type.is_empty()).unwrap_or_default(),
        ]) {
            fold_into(key, part);
            key.push('\0');
        }
        // Another kind of row may be named by an id, in which case matters.
        if layout.is_keyword {
            fold_into(key, bare)
        } else {
            key.push_str(text)
        }
        layout.ids.iter().for_each(|id| key.extend(["\0", row.text(id.0)]));
        *keywords.entry(xxh3_128(key.as_bytes())).or_insert_with(|| {
            let ids = layout.ids.iter().map(|id| row.text(id.0).into()).collect();
            self.keywords.push(Keyword {
                group,
                text: text.into(),
                match_type: match_type.into(),
                ids,
                status: Status::Removed,
                ..Keyword::default()
            });
            self.keywords.len() - 1
        })
    }

    fn add(
        &mut self,
        place: usize,
        row: &Row<'_>,
        layout: &Layout,
        numbers: &Numbers,
        days: &mut Days<'_>,
    ) -> Result<()> {
        let Keyword { clicks, conversions, value, cost, current_bid, status, match_type, .. } =
            &mut self.keywords[place];
        for (sum, &column) in [clicks, conversions, value]
            .into_iter()
            .zip(&layout.counts)
            .chain([cost].into_iter().zip(&layout.cost))
        {
            *sum += numbers.read(row, column)?;
        }
        let of_group = |&column: &usize| match Status::of(row.text(column)) {
            Status::Paused => Status::GroupPaused,
            other => other,
        };
        let own = layout
            .group_statuses
            .iter()
            .map(of_group)
            .chain(layout.status.map(|column| Status::of(row.text(column))))
            .chain(is_negative(match_type).then_some(Status::Removed))
            .max()
            .unwrap_or_default();
        let bid = layout.current_bid.map_or(Ok(None), |column| numbers.read_price(row, column))?;
        match days.compare(place, row, (own, bid) != (*status, *current_bid))? {
            Ordering::Greater => (*status, *current_bid) = (own, bid.or(*current_bid)),
            // A keyword that was removed and added again has the state and the bid of the new one.
            Ordering::Equal if own <= *status => {
                (*status, *current_bid) = (own, bid.or(current_bid.filter(|_| own == *status)))
            }
            _ => {}
        }
        let shown = || {
            layout
                .current_bid
                .filter(|_| place < 100)
                .and_then(|column| Currency::shown_in(row.text(column)))
        };
        match layout
            .currency
            .map(|column| (column, row.text(column)))
            .filter(|found| !found.1.is_empty())
        {
            Some((_, code)) if self.currency.0.is_empty() => self.currency.0 = code.to_uppercase(),
            Some((_, code)) => {
                self.has_several_currencies |= !code.eq_ignore_ascii_case(&self.currency.0)
            }
            None => shown().into_iter().for_each(|code| self.currency.0 = code.into()),
        }
        Ok(())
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
        self.price(options, &Rules::default())
    }

    /// The same, with bids that keep to `rules`.
    ///
    /// # Errors
    ///
    /// As for [`Self::fit`], or names a rule that cannot be applied.
    pub fn price(&self, options: &Options, rules: &Rules) -> Result<Fit> {
        let (terms, matched) = rules.terms(self.view(), options.target)?;
        let has_bids = terms.iter().any(|terms| terms.target.is_some());
        require(!has_bids || !self.has_several_currencies, "file", || {
            "has several currencies, which one target cannot serve; export each by itself".into()
        })?;
        let (mut keywords, groups) = fit::fit(
            self.view(),
            options,
            terms.iter().any(|terms| matches!(terms.target, Some(Target::Roas(_)))),
        )?;
        let mut notes = Vec::from_iter(has_bids.then(|| options.formula(&self.currency)));
        let rule = |(index, &rows): (usize, &usize)| {
            format!("{:?} matches {}.", rules.name(index), counted(rows as u64, "row"))
        };
        notes.extend(matched.iter().enumerate().map(rule));
        notes.extend(pricing::price(self.view(), &mut keywords, &terms, rules)?);
        Ok(Fit { keywords, groups, notes })
    }

    fn view(&self) -> AccountView<'_> {
        let Self { levels, kind, groups, id_names, keywords, platform, currency, .. } = self;
        AccountView { levels, kind, groups, id_names, keywords, platform: *platform, currency }
    }
}

/// Where the groups and keywords that have been read are, by their names.
#[derive(Default)]
struct Places {
    groups: FxHashMap<u128, usize>,
    keywords: FxHashMap<u128, usize>,
    key: String,
}

/// The result of [`Account::fit`].
#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    /// In the order of [`Account::keywords`].
    pub keywords: Vec<Estimate>,
    /// For each of [`Account::groups`], the rate of a keyword that has had no clicks.
    pub groups: Vec<Beta>,
    /// Sentences on how the bids were made.
    pub notes: Vec<String>,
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

    /// Writes a CSV that Excel opens as it is, with the columns that the account's platform imports bids by.
    ///
    /// # Errors
    ///
    /// Those of `to`.
    pub fn write_csv(&self, account: &Account, to: impl Write) -> io::Result<()> {
        upload::write_csv(upload::rows(account.view(), &self.keywords), to)
    }

    /// The same as a workbook.
    ///
    /// # Errors
    ///
    /// Those of `to`, or that the rows are more than a sheet holds.
    pub fn write_xlsx(&self, account: &Account, to: impl Write) -> io::Result<()> {
        upload::write_xlsx(upload::rows(account.view(), &self.keywords), to)
    }

    /// A page with every keyword, the plots, and the groups that have the most clicks.
    pub fn html(&self, account: &Account) -> String {
        page::html(account.view(), &self.keywords, &self.groups, &self.notes)
    }

    /// A header, and the first `most` rows of that page.
    pub(crate) fn table(&self, account: &Account, most: usize) -> (Vec<String>, Vec<Vec<String>>) {
        let listing = Listing::of(account.view(), &self.keywords, most);
        (
            listing.columns.iter().map(|column| column.name.clone()).collect(),
            listing.texts().collect(),
        )
    }
}
