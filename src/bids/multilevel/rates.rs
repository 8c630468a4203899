//! Fitting the groups' rates.

use rayon::prelude::*;

use super::hierarchy::{Normal, Site};
use super::likelihood::{Likelihoods, beta_around};
use super::spreads::{Prior, Spreads};
use super::{Binomial, HERMITE_7, Hierarchy, Mixture, normalised};
use crate::stats::quadrature::logit;

/// Spreads are in log-odds, which makes these as apt at a rate of 0.1% as at 30%.
const UNIT_SPREAD: Prior = Prior { median: 0.5, log_sd: 0.8 };
const GROUP_SPREAD: Prior = Prior { median: 0.3, log_sd: 0.8 };
const PRIORS: [Prior; 4] = [UNIT_SPREAD, GROUP_SPREAD, GROUP_SPREAD, GROUP_SPREAD];
const ROOT_SPREAD: f64 = 2.0;

/// What is known of each group's rates.
pub struct Rates {
    centre: f64,
    /// Values of the items' spread, each with its weight and the log-odds of every group.
    layers: Vec<(f64, f64, Vec<Normal>)>,
}

impl Rates {
    pub fn of(&self, group: usize) -> Mixture {
        let layer = |(weight, spread, groups): &(f64, f64, Vec<Normal>)| {
            let Normal { mean, variance } = groups[group];
            let log_odds = |z: f64| (self.centre + mean + z * variance.sqrt()).clamp(-30.0, 30.0);
            HERMITE_7.map(|(z, share)| (weight * share, beta_around(log_odds(z), *spread)))
        };
        Mixture(self.layers.iter().flat_map(layer).collect())
    }
}

/// Where a fit ended, from which one of nearly the same items is soon done.
#[derive(Default)]
pub struct Start {
    spreads: Option<Spreads<'static>>,
    sites: Vec<Site>,
}

/// `items` belong to nodes that have no children.
pub fn rates(hierarchy: &Hierarchy, items: &[Binomial], start: &mut Start) -> Rates {
    // The usual rate, in which no one item counts for much.
    let sum = |of: fn(&Binomial) -> f64| {
        items.iter().map(|item| of(item) * (100.0 / item.trials).min(1.0)).sum::<f64>()
    };
    let centre = logit((sum(|item| item.successes) + 0.5) / (sum(|item| item.trials) + 1.0));
    let likelihoods = Likelihoods::new(items, hierarchy.nodes(), centre);
    let mut model = Model { hierarchy, likelihoods, sites: std::mem::take(&mut start.sites) };
    model.sites.resize(hierarchy.nodes(), Site::default());
    let from = start.spreads.take().unwrap_or_else(|| Spreads::new(&PRIORS[..=hierarchy.levels()]));
    let rule = start.spreads.insert(from.climb(|spreads| model.fit(spreads).1)).rule();

    let (mut layers, mut log_weights) = (Vec::new(), Vec::new());
    for points in rule {
        // A running mean and variance over the points, so that one list of groups is held at a time.
        let (mut groups, mut log_total) = (vec![Normal::default(); hierarchy.nodes()], f64::MIN);
        for point in &points {
            let (fitted, log_evidence) = model.fit(&point.spreads);
            let log_weight = point.log_weight + log_evidence;
            let share = normalised(&[log_total, log_weight])[1];
            log_total = log_total.max(log_weight) - share.max(1.0 - share).ln();
            for (group, new) in groups.iter_mut().zip(fitted) {
                let gap = new.mean - group.mean;
                group.mean += share * gap;
                group.variance =
                    (1.0 - share) * (group.variance + share * gap * gap) + share * new.variance;
            }
        }
        layers.push((points[0].spreads[0], groups));
        log_weights.push(log_total);
    }
    start.sites = model.sites;
    let weighted = normalised(&log_weights).into_iter().zip(layers);
    Rates {
        centre,
        layers: weighted.map(|(weight, (spread, groups))| (weight, spread, groups)).collect(),
    }
}

struct Model<'a> {
    hierarchy: &'a Hierarchy,
    likelihoods: Likelihoods,
    /// The normal stand-in for each group's likelihood. Each fit starts from the last one's.
    sites: Vec<Site>,
}

impl Model<'_> {
    /// The log-odds of each group, and the log of the evidence. The items' spread comes first.
    fn fit(&mut self, spreads: &[f64]) -> (Vec<Normal>, f64) {
        self.likelihoods.tabulate(spreads[0]);
        let spreads = [&[ROOT_SPREAD], &spreads[1..]].concat();
        let mut round = 0;
        loop {
            let (mut beliefs, mut log_evidence) = self.hierarchy.infer(&spreads, &self.sites);
            let tilt = |(group, &(node, _)): (usize, &(usize, _))| {
                let before = beliefs[node].given(self.sites[node]);
                (node, before, self.likelihoods.tilt(group, beliefs[node], before.mean))
            };
            let tilted: Vec<_> = self
                .likelihoods
                .groups
                .par_iter()
                .with_min_len(256)
                .enumerate()
                .map(tilt)
                .collect();
            let (mut change, pace) = (0.0, if round < 10 { 1.0 } else { 0.5 });
            for (node, before, (after, log_integral)) in tilted {
                let (prior, site) =
                    (std::mem::replace(&mut beliefs[node], after), &mut self.sites[node]);
                log_evidence += log_integral - prior.log_mean(*site);
                change += (after.mean - before.mean).powi(2) / after.variance;
                let precision = (1.0 / after.variance - 1.0 / prior.variance).max(0.0);
                let shift =
                    after.mean * (precision + 1.0 / prior.variance) - prior.mean / prior.variance;
                site.precision += pace * (precision - site.precision);
                site.shift += pace * (shift - site.shift);
            }
            // The evidence is flat where the sites settle, so its error is of the order of `change`.
            if (round > 0 && change < 1e-3) || round == 50 {
                return (beliefs, log_evidence);
            }
            round += 1;
        }
    }
}
