//! Reading a keyword report.

use std::collections::HashMap;

use crate::experiment::{Result, require};
use crate::table::{Decimal, Numbers, Row, Table, folded};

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

/// One keyword's totals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keyword {
    /// Its place in [`Account::groups`].
    pub group: usize,
    /// The keyword itself.
    pub text: String,
    /// Empty if the report has none.
    pub match_type: String,
    /// In the order of [`Account::id_names`].
    pub ids: Vec<String>,
    /// Trials.
    pub clicks: f64,
    /// Successes, which may be fractions and may exceed the clicks.
    pub conversions: f64,
    /// What the conversions were worth together.
    pub value: f64,
}

fn names<'a>(given: &'a Option<String>, usual: &[&'a str]) -> Vec<&'a str> {
    given.as_deref().map_or_else(|| usual.to_vec(), |name| vec![name])
}

/// Where things are in one file.
struct Layout {
    /// With the name that each is written under.
    levels: Vec<(usize, String)>,
    name: Option<(usize, String)>,
    /// Whether `name` is the keyword column.
    is_keyword: bool,
    match_type: Option<usize>,
    ids: Vec<(usize, (&'static str, &'static str))>,
    /// Clicks, conversions, and value if it is needed.
    counts: Vec<usize>,
}

impl Layout {
    fn of(table: &Table<'_>, columns: &Columns) -> Result<Self> {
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

impl Account {
    /// Reads a report as its platform exports it. Rows of one keyword, as by device or day, are added up.
    ///
    /// # Errors
    ///
    /// Names a missing column and those found, or the line and column of a cell that is no number.
    pub fn read(text: &str, columns: &Columns) -> Result<Self> {
        let required = [names(&columns.trials, CLICKS), names(&columns.successes, CONVERSIONS)];
        let table = Table::find(text, &[&required[0], &required[1]])?;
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
        self.keywords
            .iter()
            .fold((0.0, 0.0), |sum, keyword| (sum.0 + keyword.clicks, sum.1 + keyword.conversions))
    }
}
