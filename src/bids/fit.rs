//! From an account's counts to a rate and a bid for each keyword.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::multilevel::{self, Binomial, Hierarchy, Mixture, OrderValue, Sales, Shrunk, Start};
use super::view::AccountView;
use super::{Currency, Keyword};
use crate::base::{Error, Result, require};
use crate::figures::percent;
use crate::stats::{Beta, Cdf};
use crate::table::folded;

/// A keyword is huge with this many clicks, if that is also this many times the median's.
const HUGE_CLICKS: f64 = 100.0;
const HUGE_MULTIPLE: f64 = 10.0;
/// A huge keyword is an outlier if its group's other keywords make so high a rate less likely than this.
const OUTLIER: f64 = 0.01;

/// How much keywords learn from each other.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Pooling {
    /// Not at all: each starts from this prior.
    None(Beta),
    /// As one group.
    Single,
    /// As one group whose rates are Beta(a + 1, b + 1), where a and b are exponential with this rate.
    Exponential(f64),
    /// Through every level of the account.
    #[default]
    Levels,
}

/// What a bid aims at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// The cost of one conversion.
    Cpa(f64),
    /// The conversion value for each item of cost: 4 is 400%.
    Roas(f64),
}

/// What to fit, and what to bid for.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How much keywords learn from each other.
    pub pooling: Pooling,
    /// The probability that a keyword's true rate exceeds the one that it is bid for.
    pub confidence: f64,
    /// Without one there are no bids.
    pub target: Option<Target>,
}

impl Default for Options {
    fn default() -> Self {
        Self { pooling: Pooling::Levels, confidence: 0.5, target: None }
    }
}

impl Options {
    fn estimate(
        &self,
        Shrunk { belief, own_weight }: Shrunk,
        value: Option<OrderValue>,
    ) -> Estimate {
        let cdf = Cdf::of(belief);
        let ((rate_low, rate_high), rate_at_confidence) =
            (cdf.interval(), cdf.quantile(1.0 - self.confidence));
        let value_at_confidence = value.map(|value| {
            // The doubt about the value widens the rate, far from 1 so that it has room to.
            let (own, added, room) = (belief.relative_variance(), value.relative_variance, 1e-3);
            let widened = Beta::with_moments(belief.mean() * room, own + added + own * added);
            Cdf::of(widened).quantile(1.0 - self.confidence) / room * value.mean
        });
        Estimate {
            rate: belief.mean(),
            rate_low,
            rate_high,
            rate_at_confidence,
            own_data_weight: own_weight,
            value_per_click: value.map(|value| belief.mean() * value.mean),
            value_at_confidence,
            ..Estimate::default()
        }
    }

    pub(super) fn formula(&self, currency: &Currency) -> String {
        let (confidence, unit) = (
            percent(self.confidence),
            Some(&currency.0)
                .filter(|code| !code.is_empty())
                .map(|code| format!(" {code}"))
                .unwrap_or_default(),
        );
        let by_rate = format!("the conversion rate that it exceeds with {confidence} confidence");
        let by_value = format!("the value per click that it exceeds with {confidence} confidence");
        match self.target {
            Some(Target::Cpa(cost)) => format!(
                "The target is a cost of {cost}{unit} for each conversion. A row's estimate is {cost} times {by_rate}."
            ),
            Some(Target::Roas(ratio)) => format!(
                "The target is a return of {:.0}% on ad spend. A row's estimate is {by_value}, divided by {ratio}.",
                ratio * 100.0
            ),
            None => format!(
                "The rules set the targets. A row's estimate is its target cost times {by_rate}, or {by_value} divided by its target return."
            ),
        }
    }
}

/// What is known of one keyword.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    /// Its expected conversion rate.
    pub rate: f64,
    /// The lower end of the rate's 95% interval.
    pub rate_low: f64,
    /// The upper end of that interval.
    pub rate_high: f64,
    /// The rate that it exceeds with the probability [`Options::confidence`].
    pub rate_at_confidence: f64,
    /// The weight of its observed rate against its group's, from 0 to 1.
    pub own_data_weight: f64,
    /// Its expected value for each click, under [`Target::Roas`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_per_click: Option<f64>,
    /// The value per click that it exceeds with the probability [`Options::confidence`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_at_confidence: Option<f64>,
    /// What a click is worth at its target, before any rule.
    pub estimated_bid: Option<f64>,
    /// The most to pay for a click, in whole units of the currency. A removed keyword has none.
    pub bid: Option<f64>,
    /// The limit that held the bid, if one did.
    pub rule: String,
    /// Anything unusual about it.
    pub note: String,
}

/// What the rate of a keyword in a node of the hierarchy is drawn from.
type Priors = Box<dyn Fn(usize) -> Mixture + Sync>;

/// Each keyword's estimate, and each group's belief about a keyword without clicks.
pub fn fit(
    account: AccountView<'_>,
    options: &Options,
    needs_value: bool,
) -> Result<(Vec<Estimate>, Vec<Beta>)> {
    validate(account, options)?;
    let (hierarchy, nodes) = hierarchy(account, options.pooling == Pooling::Levels);
    let item = |keyword: &Keyword| Binomial {
        group: nodes[keyword.group],
        trials: keyword.clicks,
        successes: keyword.conversions.min(keyword.clicks),
    };
    let items: Vec<Binomial> = account.keywords.iter().map(item).collect();
    let same = |mixture: Mixture| -> Priors { Box::new(move |_| mixture.clone()) };
    let (priors, outliers) = match options.pooling {
        Pooling::None(prior) => (same(prior.into()), HashSet::new()),
        Pooling::Exponential(rate) => (same(multilevel::exponential(&items, rate)), HashSet::new()),
        Pooling::Single | Pooling::Levels => {
            let mut start = Start::default();
            let outliers = outliers(&hierarchy, &items, &mut start);
            let rates = multilevel::rates(&hierarchy, &without(&items, &outliers), &mut start);
            (Box::new(move |node| rates.of(node)) as Priors, outliers)
        }
    };
    let values = needs_value.then(|| {
        let sales =
            |k: &Keyword| Sales { group: nodes[k.group], orders: k.conversions, value: k.value };
        let values = multilevel::order_values(
            &hierarchy,
            &account.keywords.iter().map(sales).collect::<Vec<_>>(),
        );
        values.ok_or_else(|| {
            Error::invalid("file", "no conversion has a value, so there is none to bid on")
        })
    });
    let values = values.transpose()?;
    let estimate = |i: usize, value| {
        let prior = if outliers.contains(&i) { Beta::FLAT.into() } else { priors(items[i].group) };
        options.estimate(prior.shrink(items[i].successes, items[i].trials), value)
    };
    // Most keywords have few clicks, so many in a group have the same counts, and the same estimate.
    let mut kinds = FxHashMap::with_capacity_and_hasher(items.len(), FxBuildHasher);
    let first_alike = |(i, item): (usize, &Binomial)| {
        let alone = (values.is_some() || outliers.contains(&i)).then_some(i);
        *kinds
            .entry((item.group, (item.successes.to_bits(), item.trials.to_bits()), alone))
            .or_insert(i)
    };
    let firsts: Vec<usize> = items.iter().enumerate().map(first_alike).collect();
    let value = |i: usize| values.as_ref().map(|values| values[i]);
    let own = |(i, &first): (usize, &usize)| {
        if i == first { estimate(i, value(i)) } else { Estimate::default() }
    };
    let mut estimates: Vec<Estimate> = firsts.par_iter().enumerate().map(own).collect();
    for (i, keyword) in account.keywords.iter().enumerate() {
        let notes = [
            (
                keyword.conversions > keyword.clicks,
                "more conversions than clicks; capped for the model",
            ),
            (outliers.contains(&i), "far above its group; estimated alone"),
            (
                value(i).is_some_and(|value| value.is_outlier),
                "its value looks like one huge order, and counts for little",
            ),
        ];
        let note =
            notes.iter().filter(|note| note.0).map(|note| note.1).collect::<Vec<_>>().join("; ");
        estimates[i] = Estimate { note, ..estimates[firsts[i]].clone() };
    }
    Ok((estimates, nodes.par_iter().map(|&node| priors(node).shrink(0.0, 0.0).belief).collect()))
}

fn validate(account: AccountView<'_>, options: &Options) -> Result<()> {
    let confidence = options.confidence;
    require((0.001..=0.999).contains(&confidence), "confidence", || {
        format!("must be a probability between 0 and 1, such as 0.8, not {confidence}")
    })?;
    let is_positive = |number: f64| number > 0.0 && number.is_finite();
    let target = options.target.map(|(Target::Cpa(target) | Target::Roas(target))| target);
    require(target.is_none_or(is_positive), "target", || "must be a positive number".into())?;
    let is_bad_rate = matches!(options.pooling, Pooling::Exponential(rate) if !is_positive(rate));
    require(!is_bad_rate, "hyperprior", || "needs a positive rate".into())?;
    let is_valid = |path: &Vec<String>| path.len() == account.levels.len() && path.len() <= 3;
    require(account.groups.iter().all(is_valid), "groups", || {
        "each needs a part for each of up to three levels".into()
    })?;
    for keyword in account.keywords {
        let counts = [keyword.clicks, keyword.conversions, keyword.value];
        let is_valid = keyword.group < account.groups.len()
            && counts.iter().all(|count| (0.0..=1e15).contains(count));
        require(is_valid, "keywords", || {
            format!("{:.60?} needs a group, and counts from 0 to 1e15", keyword.text)
        })?;
    }
    require(account.totals().0 > 0.0, "file", || {
        "has no clicks at all, so there is nothing to learn from; export a longer time".into()
    })?;
    let has_prior = matches!(options.pooling, Pooling::None(prior) if prior != Beta::FLAT);
    require(account.totals().1 > 0.0 || has_prior, "file", || {
        "has no conversions at all, which says nothing of their rate; export a longer time".into()
    })
}

/// The tree of groups, and the node of each. A level that splits nothing is left out.
fn hierarchy(account: AccountView<'_>, has_levels: bool) -> (Hierarchy, Vec<usize>) {
    let (mut hierarchy, mut nodes, mut width) =
        (Hierarchy::default(), vec![0; account.groups.len()], 1);
    let fold = |path: &Vec<String>| path.iter().map(|part| folded(part)).collect();
    let paths: Vec<Vec<String>> = account.groups.iter().map(fold).collect();
    for depth in (1..=account.levels.len()).filter(|_| has_levels) {
        let distinct = paths.iter().map(|path| &path[..depth]).collect::<HashSet<_>>().len();
        if std::mem::replace(&mut width, distinct) < distinct {
            let mut made = HashMap::new();
            for (node, path) in nodes.iter_mut().zip(&paths) {
                *node = *made.entry(&path[..depth]).or_insert_with(|| hierarchy.add(*node));
            }
        }
    }
    (hierarchy, nodes)
}

fn without(items: &[Binomial], left_out: &HashSet<usize>) -> Vec<Binomial> {
    items.iter().enumerate().filter(|(i, _)| !left_out.contains(i)).map(|(_, item)| *item).collect()
}

/// The few huge keywords, a brand's as a rule, that convert far better than the rest of their groups.
/// They are of another kind, and would teach the model that any keyword might be one of them.
fn outliers(hierarchy: &Hierarchy, items: &[Binomial], start: &mut Start) -> HashSet<usize> {
    let mut clicked: Vec<usize> = (0..items.len()).filter(|&i| items[i].trials > 0.0).collect();
    clicked.sort_by(|&a, &b| items[b].trials.total_cmp(&items[a].trials));
    let least = HUGE_CLICKS.max(HUGE_MULTIPLE * items[clicked[clicked.len() / 2]].trials);
    let largest = clicked.iter().copied().take(20.max(clicked.len() / 50));
    let mut huge: HashSet<usize> = largest.filter(|&i| items[i].trials >= least).collect();
    if !huge.is_empty() {
        let rates = multilevel::rates(hierarchy, &without(items, &huge), start);
        huge.retain(|&i| {
            let own = Cdf::of(Beta::FLAT.update(items[i].successes, items[i].trials));
            let group = Cdf::of(rates.of(items[i].group).shrink(0.0, 0.0).belief);
            group.below(own.quantile(0.025)) > 1.0 - OUTLIER
        });
    }
    huge
}
