//! Simulated ad accounts. The benchmarks use them too.

use banditd::bids::{Account, Keyword};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Binomial, StandardNormal};

/// An account with 12.5 keywords to a group and 20 groups to a campaign, and each keyword's true
/// rate and mean order. Half of the keywords have five clicks or fewer.
pub fn simulated(keywords: usize, mean_rate: f64, seed: u64) -> (Account, Vec<(f64, f64)>) {
    let (rng, groups) = (&mut SmallRng::seed_from_u64(seed), keywords * 2 / 25);
    let normal = |rng: &mut SmallRng, spread: f64| spread * rng.sample::<f64, _>(StandardNormal);
    let campaigns: Vec<f64> = (0..groups.div_ceil(20))
        .map(|_| (mean_rate / (1.0 - mean_rate)).ln() + normal(rng, 0.3))
        .collect();
    let effects: Vec<(f64, f64)> =
        (0..groups).map(|g| (campaigns[g / 20] + normal(rng, 0.35), normal(rng, 0.3))).collect();
    let keyword = |n: usize| {
        let group = rng.random_range(..groups);
        let rate = 1.0 / (1.0 + (-effects[group].0 - normal(rng, 0.5)).exp());
        let (order, clicks) = (
            80.0 * (effects[group].1 + normal(rng, 0.2)).exp(),
            (1.8 + normal(rng, 1.8)).exp().floor(),
        );
        let conversions = rng.sample(Binomial::new(clicks as u64, rate).unwrap());
        let value = (0..conversions)
            .map(|_| order * (normal(rng, 0.8) - 0.32).exp())
            .fold(0.0, |sum, order| sum + order);
        (
            Keyword {
                group,
                text: format!("keyword {n}"),
                clicks,
                conversions: conversions as f64,
                value,
                ..Keyword::default()
            },
            (rate, order),
        )
    };
    let (keywords, truths) = (0..keywords).map(keyword).unzip();
    let groups =
        (0..groups).map(|g| vec![format!("campaign {}", g / 20), format!("group {g}")]).collect();
    let levels = vec!["Campaign".into(), "Ad group".into()];
    (Account { levels, kind: "Keyword".into(), groups, keywords, ..Account::default() }, truths)
}
