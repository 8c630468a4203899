//! Finding the columns of a keyword report.

use super::Platform;
use super::headings::*;
use crate::base::{Result, require};
use crate::table::{Decimal, Table};

/// Which columns to read. Those that are not named are found by the names that the ad platforms give them.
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
    /// The column of current bids [default: max. CPC]
    #[arg(long, value_name = "COL")]
    pub current_bid: Option<String>,
    /// Whether to read the value column, which must then be there.
    #[arg(skip)]
    pub needs_value: bool,
    /// Whether to read the cost column, if there is one.
    #[arg(skip)]
    pub needs_cost: bool,
}

impl Columns {
    /// Finds the table by its columns of trials and of successes.
    pub(super) fn find_table<'a>(&self, text: &'a str) -> Result<Table<'a>> {
        Table::locate(text, &[&names(&self.trials, CLICKS), &names(&self.successes, CONVERSIONS)])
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
    /// Whether only its marks show a keyword's match type, since the column has the search term's.
    pub is_marked: bool,
    pub platform: Platform,
    pub current_bid: Option<usize>,
    pub cost: Option<usize>,
    pub currency: Option<usize>,
    pub status: Option<usize>,
    pub day: Option<usize>,
    pub group_statuses: Vec<usize>,
    pub ids: Vec<(usize, (&'static str, &'static str))>,
    /// Clicks, conversions, and value if it is needed.
    pub counts: Vec<usize>,
}

impl Layout {
    pub fn of(table: &Table<'_>, columns: &Columns) -> Result<Self> {
        let mut counts = vec![
            table.require_or(&names(&columns.trials, CLICKS), "--trials")?,
            table
                .column(QUALIFIED_CONVERSIONS)
                .filter(|_| columns.successes.is_none())
                .map_or_else(
                    || table.require_or(&names(&columns.successes, CONVERSIONS), "--successes"),
                    Ok,
                )?,
        ];
        counts.extend(
            columns
                .needs_value
                .then(|| table.require_or(&names(&columns.value, VALUE), "--value"))
                .transpose()?,
        );
        let usual = |names: &[&str]| Some((table.column(names)?, names[0].to_owned()));
        let given = |name: &String, flag| {
            table.require_or(&[name], flag).map(|column| (column, table.name(column).to_owned()))
        };
        let mut levels: Vec<_> = match &columns.levels {
            Some(levels) => {
                levels.iter().map(|name| given(name, "--levels")).collect::<Result<_>>()?
            }
            None => LEVELS.into_iter().filter_map(usual).collect(),
        };
        let is_free = |name: &(usize, String)| {
            !counts.contains(&name.0) && levels.iter().all(|level| level.0 != name.0)
        };
        let first =
            (columns.trials.is_some() || levels.is_empty()).then(|| (0, table.name(0).to_owned()));
        let name = columns
            .name
            .as_ref()
            .map(|name| given(name, "--name"))
            .transpose()?
            .or_else(|| usual(KEYWORD))
            .or_else(|| usual(SEARCH_TERM));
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
        let own = |names: &[&str]| table.column(names).filter(|_| is_keyword);
        let is_marked = own(SEARCH_TERM).is_some()
            && own(KEYWORD_MATCH_TYPE).is_none()
            && table.column(OF_AMAZON).is_none();
        let is_microsoft = table.column(OF_MICROSOFT).is_some()
            || (0..table.width()).any(|column| table.name(column) == "CampaignName");
        let is_term = name.as_ref().is_some_and(|name| Some(name.0) == table.column(SEARCH_TERM));
        let has_own_bid = is_keyword || (table.column(KEYWORD).is_none() && !is_term);
        Ok(Self {
            match_type: own(KEYWORD_MATCH_TYPE).or(own(MATCH_TYPE).filter(|_| !is_marked)),
            is_marked,
            platform: if is_microsoft { Platform::Microsoft } else { Platform::Google },
            current_bid: match &columns.current_bid {
                Some(name) => Some(given(name, "--current-bid")?.0),
                None => table.column(BID).filter(|_| has_own_bid),
            },
            cost: table.column(COST).filter(|_| columns.needs_cost),
            currency: table.column(CURRENCY),
            day: table.column(DAY),
            status: table.column(KEYWORD_STATUS).filter(|_| has_own_bid),
            group_statuses: GROUP_STATUSES.iter().filter_map(|names| table.column(names)).collect(),
            is_keyword,
            levels,
            name,
            ids,
            counts,
        })
    }
}
