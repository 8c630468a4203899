//! The business rules that an estimate goes through to become a bid.

use serde::{Deserialize, Deserializer};
use wildmatch::WildMatch;

use super::keyword::in_english;
use super::view::AccountView;
use super::{Keyword, Target};
use crate::base::{Error, Result, require};
use crate::table::folded;

const MOST_RULES: usize = 1_000;

/// Targets and limits for the keywords that match all of its patterns.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// What bids call it. By default it has its number.
    pub name: Option<String>,
    /// Patterns, in any case, in which `*` is any text and `?` any one character.
    pub account: Option<String>,
    /// See `account`.
    pub campaign: Option<String>,
    /// See `account`.
    pub ad_group: Option<String>,
    /// See `account`.
    pub keyword: Option<String>,
    /// `exact`, `phrase` or `broad`.
    pub match_type: Option<String>,
    /// The cost of one conversion.
    pub target_cpa: Option<f64>,
    /// The conversion value for each unit of cost.
    #[serde(default, deserialize_with = "share")]
    pub target_roas: Option<f64>,
    /// The floor.
    pub min_bid: Option<f64>,
    /// The ceiling.
    pub max_bid: Option<f64>,
    /// The largest change from the current bid, as a share of that.
    #[serde(default, deserialize_with = "share")]
    pub max_change: Option<f64>,
}

/// A number, or text such as `"30%"`.
fn share<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<Option<f64>, D::Error> {
    let value = toml::Value::deserialize(from)?;
    let percent = || Some(value.as_str()?.strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0);
    let number = value.as_float().or(value.as_integer().map(|whole| whole as f64)).or_else(percent);
    number.map(Some).ok_or_else(|| {
        serde::de::Error::custom("expected a number such as 0.3, or text such as \"30%\"")
    })
}

/// What all bids together may cost.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// For one day.
    pub daily: f64,
    /// How many days the report covers.
    pub days: f64,
}

/// All the rules. For each setting, the last rule that matches a keyword and has it wins.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    /// What holds where no rule says otherwise. Its patterns are not looked at.
    #[serde(skip)]
    pub defaults: Rule,
    /// In order.
    pub rules: Vec<Rule>,
    /// Without one, nothing is lowered to save money.
    #[serde(skip)]
    pub budget: Option<Budget>,
}

/// What holds for one keyword. Each limit comes with its rule's index.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    pub target: Option<Target>,
    pub min_bid: Option<(f64, Option<usize>)>,
    pub max_bid: Option<(f64, Option<usize>)>,
    pub max_change: Option<(f64, Option<usize>)>,
}

impl Rule {
    fn validate(&self) -> Result<()> {
        for (field, value) in [
            ("target_cpa", self.target_cpa),
            ("target_roas", self.target_roas),
            ("min_bid", self.min_bid),
            ("max_bid", self.max_bid),
        ] {
            require(value.is_none_or(|value| value > 0.0 && value.is_finite()), field, || {
                "must be a positive number".into()
            })?;
        }
        require(self.target_roas.is_none_or(|ratio| ratio < 100.0), "target_roas", || {
            "must be a ratio below 100, such as 3 or \"300%\"".into()
        })?;
        require(self.max_change.is_none_or(|share| share >= 0.0), "max_change", || {
            "must not be negative".into()
        })?;
        require(
            self.max_change.is_none_or(|share| share < 5.0 || share.is_infinite()),
            "max_change",
            || "must be a share below 5, such as 0.3 or 30%, or inf for no limit".into(),
        )?;
        require(self.target_cpa.is_none() || self.target_roas.is_none(), "target_roas", || {
            "cannot go with target_cpa".into()
        })?;
        require(
            self.min_bid.zip(self.max_bid).is_none_or(|(min, max)| min <= max),
            "min_bid",
            || "is above max_bid".into(),
        )
    }

    fn apply(&self, index: Option<usize>, terms: &mut Terms) {
        let own = |limit: Option<f64>| limit.map(|limit| (limit, index));
        *terms = Terms {
            target: self
                .target_cpa
                .map(Target::Cpa)
                .or(self.target_roas.map(Target::Roas))
                .or(terms.target),
            min_bid: own(self.min_bid).or(terms.min_bid),
            max_bid: own(self.max_bid).or(terms.max_bid),
            max_change: own(self.max_change).or(terms.max_change),
        };
    }
}

impl Rules {
    /// Reads a TOML file of `[[rules]]`.
    ///
    /// # Errors
    ///
    /// Names the line of a misspelt key or an impossible value.
    pub fn parse(text: &str) -> Result<Self> {
        let file = crate::experiment::TomlFile(text);
        let rules: Self = file.read()?;
        rules.validate().map_err(|error| file.locate(error)).map(|()| rules)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        require(self.rules.len() <= MOST_RULES, "rules", || {
            format!("the limit is {MOST_RULES} of them")
        })?;
        let is_positive =
            |Budget { daily, days }| daily > 0.0 && days > 0.0 && (daily * days).is_finite();
        require(self.budget.is_none_or(is_positive), "daily_budget", || {
            "and its days must be positive numbers".into()
        })?;
        self.defaults.validate()?;
        self.rules.iter().enumerate().try_for_each(|(i, rule)| {
            rule.validate().map_err(|error| error.within(format_args!("rules[{i}]")))
        })
    }

    /// Whether a bid rests on the conversions' value.
    pub fn needs_value(&self) -> bool {
        self.rules.iter().chain([&self.defaults]).any(|rule| rule.target_roas.is_some())
    }

    pub(super) fn name(&self, index: usize) -> String {
        self.rules[index].name.clone().unwrap_or_else(|| format!("rule {}", index + 1))
    }

    /// Each keyword's terms, and how many keywords each rule matches.
    pub(super) fn terms(
        &self,
        account: AccountView<'_>,
        target: Option<Target>,
    ) -> Result<(Vec<Terms>, Vec<usize>)> {
        self.validate()?;
        let mut usual = Terms { target, ..Terms::default() };
        self.defaults.apply(None, &mut usual);
        let (mut terms, mut matched) = (vec![usual; account.keywords.len()], Vec::new());
        let fold = |keyword: &Keyword| <[&str; 2]>::from(keyword.criterion()).map(folded);
        let own: Vec<_> =
            account.keywords.iter().filter(|_| !self.rules.is_empty()).map(fold).collect();
        for (index, rule) in self.rules.iter().enumerate() {
            let pattern =
                |text: &Option<String>| text.as_deref().map(|text| WildMatch::new(&folded(text)));
            let (mut in_groups, mut in_names) = (
                vec![true; account.groups.len()],
                vec![
                    (0, pattern(&rule.keyword)),
                    (
                        1,
                        pattern(&rule.match_type.as_deref().map(|text| {
                            if text.contains(['*', '?']) { text } else { in_english(text) }.into()
                        })),
                    ),
                ],
            );
            for (level, field, text) in [
                ("Account", "account", &rule.account),
                ("Campaign", "campaign", &rule.campaign),
                ("Ad group", "ad_group", &rule.ad_group),
            ] {
                let Some(pattern) = pattern(text) else { continue };
                match account.levels.iter().position(|name| name.eq_ignore_ascii_case(level)) {
                    Some(depth) => in_groups
                        .iter_mut()
                        .zip(account.groups)
                        .for_each(|(is_in, path)| *is_in &= pattern.matches(&folded(&path[depth]))),
                    None if account.kind == level => in_names.push((0, Some(pattern))),
                    None => {
                        return Err(Error::invalid(
                            "file",
                            format!(
                                "has no column {level:?}, which the {field} of {} needs",
                                self.name(index)
                            ),
                        ));
                    }
                }
            }
            let is_match = |&i: &usize| {
                in_groups[account.keywords[i].group]
                    && in_names.iter().all(|(part, pattern)| {
                        pattern.as_ref().is_none_or(|pattern| pattern.matches(&own[i][*part]))
                    })
            };
            matched.push(
                (0..terms.len())
                    .filter(is_match)
                    .map(|i| rule.apply(Some(index), &mut terms[i]))
                    .count(),
            );
        }
        Ok((terms, matched))
    }
}
