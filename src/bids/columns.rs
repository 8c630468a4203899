//! Finding the columns of a keyword report.

use crate::base::{Result, require};
use crate::table::{Decimal, Table};

const CLICKS: &[&str] = &["Clicks", "Interactions"];
const CONVERSIONS: &[&str] =
    &["Conversions", "Conv.", "ConversionsQualified", "All conv.", "All conversions"];
const VALUE: &[&str] = &[
    "Conv. value",
    "Conversion value",
    "Conversions value",
    "Total conv. value",
    "Revenue",
    "Value",
];
const KEYWORD: &[&str] = &["Keyword", "Search keyword", "Keyword text"];
const MATCH_TYPE: &[&str] = &[
    "Match type",
    "BidMatchType",
    "Search keyword match type",
    "Keyword match type",
    "Criterion type",
];
const LEVELS: [&[&str]; 3] =
    [&["Account", "Account name"], &["Campaign", "Campaign name"], &["Ad group", "Ad group name"]];
/// With the name that each has in the JSON.
const IDS: [(&str, &[&str]); 3] = [
    ("campaignId", &["Campaign ID"]),
    ("adGroupId", &["Ad group ID"]),
    ("keywordId", &["Keyword ID", "Criterion ID"]),
];

/// Which columns to read. Those that are not named are found by the names that Google Ads and
/// Microsoft Ads give them.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Columns {
    /// The columns that group the rows, widest first [default: account, campaign, ad group]
    #[arg(long, value_name = "COL,COL", value_delimiter = ',')]
    pub levels: Option<Vec<String>>,
    /// The column that names each row [default: keyword]
    #[arg(long, value_name = "COL")]
    pub name: Option<String>,
    /// The column of trials [default: clicks]
    #[arg(long, value_name = "COL")]
    pub trials: Option<String>,
    /// The column of successes [default: conversions]
    #[arg(long, value_name = "COL")]
    pub successes: Option<String>,
    /// The column of the successes' total value, for --target-roas [default: conv. value]
    #[arg(long, value_name = "COL")]
    pub value: Option<String>,
    /// The file's decimal mark, where its numbers leave that open
    #[arg(long)]
    pub decimal: Option<Decimal>,
    /// Whether to read the value column, which must then be there.
    #[arg(skip)]
    pub needs_value: bool,
}

impl Columns {
    /// Finds the table by its columns of trials and of successes.
    pub(super) fn find_table<'a>(&self, text: &'a str) -> Result<Table<'a>> {
        Table::find(text, &[&names(&self.trials, CLICKS), &names(&self.successes, CONVERSIONS)])
    }
}

fn names<'a>(given: &'a Option<String>, usual: &[&'a str]) -> Vec<&'a str> {
    given.as_deref().map_or_else(|| usual.to_vec(), |name| vec![name])
}

/// Where things are in one file.
pub struct Layout {
    /// With the name that each is written under.
    pub levels: Vec<(usize, String)>,
    pub name: Option<(usize, String)>,
    /// Whether `name` is the keyword column.
    pub is_keyword: bool,
    pub match_type: Option<usize>,
    pub ids: Vec<(usize, (&'static str, &'static str))>,
    /// Clicks, conversions, and value if it is needed.
    pub counts: Vec<usize>,
}

impl Layout {
    pub fn of(table: &Table<'_>, columns: &Columns) -> Result<Self> {
        let mut counts = vec![
            table.require(&names(&columns.trials, CLICKS))?,
            table.require(&names(&columns.successes, CONVERSIONS))?,
        ];
        counts.extend(
            columns
                .needs_value
                .then(|| table.require(&names(&columns.value, VALUE)))
                .transpose()?,
        );
        let usual = |names: &[&str]| Some((table.column(names)?, names[0].to_owned()));
        let given = |name: &String| {
            table.require(&[name]).map(|column| (column, table.name(column).to_owned()))
        };
        let mut levels: Vec<_> = match &columns.levels {
            Some(levels) => levels.iter().map(given).collect::<Result<_>>()?,
            None => LEVELS.into_iter().filter_map(usual).collect(),
        };
        let is_free = |name: &(usize, String)| {
            !counts.contains(&name.0) && levels.iter().all(|level| level.0 != name.0)
        };
        let first =
            (columns.trials.is_some() || levels.is_empty()).then(|| (0, table.name(0).to_owned()));
        let name = columns.name.as_ref().map(given).transpose()?.or_else(|| usual(KEYWORD));
        let name = name
            .or_else(|| usual(LEVELS[2]).into_iter().chain(first).find(is_free))
            .or_else(|| levels.pop());
        levels.retain(|level| name.as_ref().is_none_or(|name| name.0 != level.0));
        require(levels.len() <= 3, "--levels", || {
            "names more than the limit of three columns".into()
        })?;
        // Where keywords are added up into something wider, their own columns no longer apply.
        let is_keyword = name.as_ref().is_some_and(|name| Some(name.0) == table.column(KEYWORD));
        let applies = |depth: usize| {
            let column = LEVELS.get(depth + 1).and_then(|names| table.column(names));
            is_keyword || levels.iter().chain(&name).any(|used| Some(used.0) == column)
        };
        let ids = IDS.iter().enumerate().filter(|(depth, _)| applies(*depth));
        let ids = ids
            .filter_map(|(_, (name, names))| Some((table.column(names)?, (*name, names[0]))))
            .collect();
        Ok(Self {
            match_type: table.column(MATCH_TYPE).filter(|_| is_keyword),
            is_keyword,
            levels,
            name,
            ids,
            counts,
        })
    }
}
