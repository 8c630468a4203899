//! The expected loss of stopping now, in a form that is safe to look at continuously.
//!
//! Under a flat prior, a test that is watched all the time stops on its luckiest moment and loses
//! about twice what it promised. A prior that expects small lifts takes the luck out.

use super::{Beta, Contest, Direction};

/// The prior spread of the log of the ratio of two variants' rates.
const LIFT_SPREAD: f64 = 0.1;

/// A variant less likely than this to beat the front-runner is judged on its own record. Without
/// this the prior could hold a disastrous variant, which a bandit no longer shows, in the race for ever.
const OUTSIDER: f64 = 0.001;

#[derive(Clone, Copy, Debug)]
pub struct Risk {
    pub leader: usize,
    /// The expected loss of choosing the leader, over the leader's rate.
    pub relative_loss: f64,
}

pub fn risk(beliefs: &[Beta], direction: Direction) -> Risk {
    let front = beliefs[direction.best(beliefs.iter().map(|belief| belief.mean()))];
    let contending: Vec<usize> = (0..beliefs.len())
        .filter(|&k| Contest::of(&[beliefs[k], front], direction).win_probability[0] >= OUTSIDER)
        .collect();
    let contenders: Vec<Beta> = contending.iter().map(|&k| beliefs[k]).collect();
    let mut beliefs = beliefs.to_vec();
    for (&k, belief) in contending.iter().zip(sceptical(&contenders, direction)) {
        beliefs[k] = belief;
    }
    let leader = direction.best(beliefs.iter().map(|belief| belief.mean()));
    let loss = Contest::of(&beliefs, direction).expected_loss[leader];
    Risk { leader, relative_loss: loss / beliefs[leader].mean() }
}

/// The beliefs under a prior that scatters all rates around one unknown centre.
fn sceptical(beliefs: &[Beta], direction: Direction) -> Vec<Beta> {
    let relative_variance = LIFT_SPREAD.powi(2) / 2.0;
    let pooled = beliefs.iter().map(|belief| belief.alpha()).sum::<f64>()
        / beliefs.iter().map(|belief| belief.total()).sum::<f64>();
    let strength = Beta::with_moments(pooled, relative_variance).total();
    let own_share = |belief: Beta| belief.total() / (belief.total() + strength);
    let shares: f64 = beliefs.iter().map(|&belief| own_share(belief)).sum();
    let centre = beliefs.iter().map(|&b| own_share(b) * b.mean()).sum::<f64>() / shares;

    let shrunk: Vec<Beta> = beliefs.iter().map(|b| b.update(centre * strength, strength)).collect();
    let leader = beliefs[direction.best(shrunk.iter().map(|belief| belief.mean()))];
    (shrunk.iter().zip(beliefs))
        .map(|(shrunk, &belief)| {
            // An error in the centre moves a variant against the leader in proportion to their difference in shrinkage.
            let difference = own_share(belief) - own_share(leader);
            let from_centre = difference.powi(2) * relative_variance / shares;
            Beta::with_moments(shrunk.mean(), shrunk.relative_variance() + from_centre)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loss(counts: [(f64, f64); 2]) -> f64 {
        risk(&counts.map(|(s, n)| Beta::FLAT.update(s, n)), Direction::Maximize).relative_loss
    }

    #[test]
    fn an_early_lucky_lead_still_carries_risk() {
        // Under a flat prior this loss is 0.2%.
        assert!(loss([(14.0, 300.0), (5.0, 300.0)]) > 0.01);
    }

    #[test]
    fn a_disastrous_variant_with_little_traffic_is_no_risk() {
        assert!(loss([(5000.0, 100_000.0), (0.0, 200.0)]) < 1e-4);
    }

    #[test]
    fn a_hardly_tried_variant_keeps_the_whole_prior_risk() {
        let expected = LIFT_SPREAD / std::f64::consts::TAU.sqrt();
        assert!((loss([(50_000.0, 1e6), (0.0, 18.0)]) / expected - 1.0).abs() < 0.05);
    }
}
