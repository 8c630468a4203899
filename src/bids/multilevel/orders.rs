//! The mean value of an item's orders, pooled on the log scale over the same groups as its rate.

use super::Hierarchy;
use super::hierarchy::{Normal, Site};
use super::spreads::{Prior, Spreads};

/// The prior spreads of one order's log value, and of the log mean at each level.
const ORDER_SPREAD: Prior = Prior { median: 0.7, log_sd: 0.5 };
const LEVEL_SPREAD: Prior = Prior { median: 0.2, log_sd: 0.8 };
const ROOT_SPREAD: f64 = 3.0;
/// An average this many standard deviations above its group's is more likely one huge order than a
/// better keyword. The further beyond, the less it counts.
const OUTLIER: f64 = 2.5;
/// The weight, in conversions, of the prior on the share of conversions that have any value.
const IMAGINED_ORDERS: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct Sales {
    pub group: usize,
    pub orders: f64,
    pub value: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct OrderValue {
    pub mean: f64,
    pub relative_variance: f64,
    /// Whether its own average was mostly set aside.
    pub is_outlier: bool,
}

/// `None` if no order has a value.
pub fn order_values(groups: &Hierarchy, sales: &[Sales]) -> Option<Vec<OrderValue>> {
    let is_valued = |sales: &Sales| sales.orders > 0.0 && sales.value > 0.0;
    let valued: Vec<&Sales> = sales.iter().filter(|sales| is_valued(sales)).collect();
    let mut logs: Vec<f64> = valued.iter().map(|sales| (sales.value / sales.orders).ln()).collect();
    let mut sorted = logs.clone();
    sorted.sort_by(f64::total_cmp);
    let centre = *sorted.get(sorted.len().saturating_sub(1) / 2)?;
    logs.iter_mut().for_each(|log| *log -= centre);

    let mut tree = groups.clone();
    let nodes: Vec<usize> = valued.iter().map(|sales| tree.add(sales.group)).collect();
    // The log of an average of log-normal orders has about this variance, and is low by half of it.
    let noise =
        |spread: f64, i: usize| (spread.powi(2).exp_m1() / valued[i].orders.max(1.0)).ln_1p();
    let infer = |spreads: &[f64], doubts: &[f64]| {
        let (mut sites, mut log_evidence) = (vec![Site::default(); tree.nodes()], 0.0);
        for (i, &node) in nodes.iter().enumerate() {
            let (seen, variance) =
                (logs[i] + noise(spreads[0], i) / 2.0, noise(spreads[0], i) + doubts[i]);
            sites[node] = Site { precision: 1.0 / variance, shift: seen / variance };
            log_evidence -= (variance.ln() + seen * seen / variance) / 2.0;
        }
        let (outside, log_mean) = tree.infer(&[&[ROOT_SPREAD], &spreads[1..]].concat(), &sites);
        (outside, sites, log_evidence + log_mean)
    };
    let doubt = |gap: f64, variance: f64| {
        variance * ((gap.max(0.0) / OUTLIER).powi(2) / variance).powi(2).max(1.0) - variance
    };
    let priors = [vec![ORDER_SPREAD], vec![LEVEL_SPREAD; tree.levels()]].concat();
    let (mut doubts, mut spreads): (Vec<f64>, _) =
        (logs.iter().map(|&log| doubt(log, 0.5)).collect(), Vec::new());
    for _ in 0..3 {
        spreads = Spreads::new(&priors).climb(|spreads| infer(spreads, &doubts).2).mode();
        let (outside, ..) = infer(&spreads, &doubts);
        let expected = nodes.iter().map(|&node| outside[node]).enumerate();
        doubts = expected
            .map(|(i, prior)| doubt(logs[i] - prior.mean, prior.variance + noise(spreads[0], i)))
            .collect();
    }

    // An item without orders is what a new child of its group would be.
    let sites = infer(&spreads, &doubts).1;
    let fresh: Vec<usize> = (0..groups.nodes()).map(|group| tree.add(group)).collect();
    let sites = [sites, vec![Site::default(); fresh.len()]].concat();
    let (outside, _) = tree.infer(&[&[ROOT_SPREAD], &spreads[1..]].concat(), &sites);
    let orders =
        |sales: &mut dyn Iterator<Item = &Sales>| sales.map(|sales| sales.orders).sum::<f64>();
    let usual_share = orders(&mut valued.iter().copied()) / orders(&mut sales.iter());
    let mut own = nodes.iter().zip(doubts);
    let value = |sales: &Sales| {
        let own = is_valued(sales).then(|| own.next()).flatten();
        let (node, doubt) = own.map_or((fresh[sales.group], 0.0), |(&node, doubt)| (node, doubt));
        let Normal { mean, variance } = outside[node].given(sites[node]);
        let share = (own.map_or(0.0, |_| sales.orders) + IMAGINED_ORDERS * usual_share)
            / (sales.orders + IMAGINED_ORDERS);
        OrderValue {
            mean: share * (centre + mean + variance / 2.0).exp(),
            relative_variance: variance.exp_m1(),
            is_outlier: doubt > 0.0
                && doubt * sites[node].precision > 0.5
                && doubt > outside[node].variance,
        }
    };
    Some(sales.iter().map(value).collect())
}
