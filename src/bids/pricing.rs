//! From estimates to bids, within the rules and the budget.

use super::rules::{Budget, Rules, Terms};
use super::view::AccountView;
use super::{Estimate, Keyword, Status, Target};
use crate::base::{Result, require};
use crate::figures::{amount, counted};

/// The largest change from a current bid, unless a rule says otherwise.
const USUAL_MAX_CHANGE: f64 = 0.5;

/// A bound in the currency's smallest units, with what set it and the index of that rule.
type Bound = (f64, &'static str, Option<usize>);

/// The lowest and the highest bid. A floor or a ceiling comes before the largest change, and a ceiling before a floor.
fn bounds(keyword: &Keyword, terms: &Terms, units: f64) -> [Bound; 2] {
    let (up, down) = (
        |amount: f64| (amount * units - 1e-6).ceil(),
        |amount: f64| (amount * units + 1e-6).floor().max(1.0),
    );
    let (change, rule) = terms.max_change.unwrap_or((USUAL_MAX_CHANGE, None));
    let mut bounds = [(1.0, "smallest bid", None), (f64::MAX, "", None)];
    if let Some(current) = keyword.current_bid {
        let low = (up(current * (1.0 - change)), "max change", rule);
        bounds = [
            if low.0 > 1.0 { low } else { bounds[0] },
            (down(current * (1.0 + change)).max(low.0), "max change", rule),
        ];
    }
    for bound in &mut bounds {
        *bound = terms
            .min_bid
            .map(|(min, rule)| (up(min), "min bid", rule))
            .filter(|min| min.0 > bound.0)
            .unwrap_or(*bound);
        *bound = terms
            .max_bid
            .map(|(max, rule)| (down(max), "max bid", rule))
            .filter(|max| max.0 < bound.0)
            .unwrap_or(*bound);
    }
    bounds
}

/// Sets the bids of `estimates`, and returns sentences on how they were made.
pub fn price(
    account: AccountView<'_>,
    estimates: &mut [Estimate],
    terms: &[Terms],
    rules: &Rules,
) -> Result<Vec<String>> {
    let (units, mut floors) = (account.currency.units(), vec![0.0; estimates.len()]);
    for (((keyword, estimate), terms), floor) in
        account.keywords.iter().zip(&mut *estimates).zip(terms).zip(&mut floors)
    {
        estimate.estimated_bid = terms.target.and_then(|target| match target {
            Target::Cpa(cost) => Some(estimate.rate_at_confidence * cost),
            Target::Roas(ratio) => estimate.value_at_confidence.map(|value| value / ratio),
        });
        let Some(wanted) = estimate.estimated_bid.filter(|_| keyword.status != Status::Removed)
        else {
            continue;
        };
        let ([low, high], wanted) = (bounds(keyword, terms, units), (wanted * units).round());
        let (bid, limit, rule) = if wanted < low.0 {
            low
        } else if wanted > high.0 {
            high
        } else {
            (wanted, "", None)
        };
        (estimate.bid, *floor) = (Some(bid / units), low.0 / units);
        estimate.rule =
            rule.map_or_else(|| limit.into(), |index| format!("{limit} of {}", rules.name(index)));
    }
    let is_priced = estimates.iter().any(|estimate| estimate.estimated_bid.is_some());
    require(is_priced || rules.budget.is_none(), "daily_budget", || {
        "needs a target to bid for".into()
    })?;
    let count = |is_so: &dyn Fn(&Keyword, &Estimate) -> bool| {
        account
            .keywords
            .iter()
            .zip(&*estimates)
            .filter(|(keyword, estimate)| is_priced && is_so(keyword, estimate))
            .count() as u64
    };
    let has_current = count(&|keyword, _| keyword.current_bid.is_some()) > 0;
    let kinds = [
        (count(&|_, estimate| !estimate.rule.is_empty()), "held by a limit"),
        (
            count(&|keyword, estimate| {
                has_current && estimate.bid.is_some() && keyword.current_bid.is_none()
            }),
            "without a current bid to limit the change from",
        ),
        (count(&|keyword, _| keyword.status == Status::Paused), "paused, which an upload keeps"),
        (
            count(&|keyword, _| keyword.status == Status::Removed),
            "removed or negative, and left out of an upload",
        ),
        (
            count(&|_, estimate| estimate.estimated_bid.is_none()),
            "without a target, and left out of an upload",
        ),
    ];
    let mut notes: Vec<String> = kinds
        .into_iter()
        .filter(|kind| kind.0 > 0)
        .map(|(rows, what)| format!("{} {what}.", counted(rows, "row")))
        .collect();
    notes.extend(rules.budget.map(|budget| fit_budget(account, estimates, &floors, budget)));
    Ok(notes)
}

/// What a keyword would cost in the report's time at `bid`. Its clicks and their price both grow in proportion to the bid.
fn spend(keyword: &Keyword, estimate: &Estimate, bid: f64) -> f64 {
    let paid = Some(keyword.cost / keyword.clicks).filter(|paid| *paid > 0.0 && paid.is_finite());
    let then = keyword.current_bid.or(paid).or(estimate.bid).unwrap_or(bid);
    if keyword.status == Status::Enabled {
        keyword.clicks * paid.unwrap_or(then) * (bid / then).powi(2)
    } else {
        0.0
    }
}

/// Lowers bids as far as their `floors`, starting where a click is worth least, until they fit.
fn fit_budget(
    account: AccountView<'_>,
    estimates: &mut [Estimate],
    floors: &[f64],
    Budget { daily, days }: Budget,
) -> String {
    let cost = |(keyword, estimate): (&Keyword, &Estimate)| {
        estimate
            .bid
            .or(keyword.current_bid)
            .map_or(keyword.cost * f64::from(keyword.status == Status::Enabled), |bid| {
                spend(keyword, estimate, bid)
            })
    };
    let costs: Vec<f64> = account.keywords.iter().zip(&*estimates).map(cost).collect();
    let (before, units) = (costs.iter().sum::<f64>(), account.currency.units());
    let (mut order, mut total, mut lowered) =
        (Vec::from_iter((0..costs.len()).filter(|&i| costs[i] > 0.0)), before, 0);
    order.sort_by(|&a, &b| {
        estimates[a]
            .estimated_bid
            .unwrap_or(0.0)
            .total_cmp(&estimates[b].estimated_bid.unwrap_or(0.0))
    });
    for i in order {
        let Some(bid) = estimates[i].bid.filter(|&bid| total > daily * days && bid > floors[i])
        else {
            continue;
        };
        let share_left = (1.0 - (total - daily * days) / costs[i]).max(0.0);
        let new = ((bid * share_left.sqrt() * units).floor() / units).max(floors[i]);
        total -= costs[i] * (1.0 - (new / bid).powi(2));
        (estimates[i].bid, estimates[i].rule, lowered) =
            (Some(new), "daily budget".into(), lowered + 1);
    }
    let outcome = match (lowered, total > daily * days * (1.0 + 1e-9)) {
        (_, true) => format!(
            "With every bid at its lower limit they would still cost {}, which is above the budget of {}",
            amount(total / days),
            amount(daily)
        ),
        (0, false) => format!("That is within the budget of {}", amount(daily)),
        (_, false) => format!(
            "Lowering {} where a click is worth least brings that to {}, for a budget of {}",
            counted(lowered, "bid"),
            amount(total / days),
            amount(daily)
        ),
    };
    format!(
        "The bids would cost {} a day. {outcome}. This assumes the traffic of the report's {days} days, and that a keyword's clicks and their \
         price both change in proportion to its bid: from the current bid, or else from the price that it paid, or else from the new bid.",
        amount(before / days)
    )
}
