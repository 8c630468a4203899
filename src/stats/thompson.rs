//! Thompson sampling: draw once from each belief and take the best draw.

use std::borrow::Borrow;

use rand::{Rng, RngExt};
use rand_distr::Distribution;

use super::{Beta, Direction};

/// A belief made ready for drawing.
#[derive(Clone, Debug)]
pub struct Arm {
    sampler: Option<rand_distr::Beta<f64>>,
    mean: f64,
}

impl From<Beta> for Arm {
    fn from(belief: Beta) -> Self {
        let sampler = rand_distr::Beta::new(belief.alpha(), belief.beta()).ok();
        Self { sampler, mean: belief.mean() }
    }
}

impl Arm {
    pub fn draw(&self, rng: &mut impl Rng) -> f64 {
        self.sampler.as_ref().map_or(self.mean, |sampler| sampler.sample(rng))
    }
}

/// The position of the winning arm.
///
/// Each arm is drawn with probability `exploration` and otherwise stands at its mean (ε-TS: Jin,
/// Yang, Xiao and Xu, "Thompson sampling with less exploration is fast and optimal", 2023).
pub fn pick(
    arms: impl IntoIterator<Item = impl Borrow<Arm>>,
    direction: Direction,
    exploration: f64,
    rng: &mut impl Rng,
) -> usize {
    let (mut winner, mut best, mut ties) = (0, f64::MIN, 0);
    for (position, arm) in arms.into_iter().enumerate() {
        let arm: &Arm = arm.borrow();
        let explore = exploration >= 1.0 || rng.random::<f64>() < exploration;
        let score = direction.sign() * if explore { arm.draw(rng) } else { arm.mean };
        if score > best {
            (winner, best, ties) = (position, score, 1);
        } else if score == best {
            ties += 1;
            if rng.random_range(0..ties) == 0 {
                winner = position;
            }
        }
    }
    winner
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;
    use crate::stats::Contest;

    fn shares(beliefs: &[Beta], direction: Direction, exploration: f64) -> Vec<f64> {
        let arms: Vec<Arm> = beliefs.iter().map(|&belief| belief.into()).collect();
        let mut rng = SmallRng::seed_from_u64(1);
        let mut shares = vec![0.0; arms.len()];
        for _ in 0..100_000 {
            shares[pick(&arms, direction, exploration, &mut rng)] += 1e-5;
        }
        shares
    }

    #[test]
    fn each_arm_is_picked_as_often_as_it_wins() {
        let beliefs =
            [(4.0, 100.0), (55.0, 1000.0), (0.0, 20.0)].map(|(s, n)| Beta::FLAT.update(s, n));
        for direction in [Direction::Maximize, Direction::Minimize] {
            let wins = Contest::of(&beliefs, direction).win_probability;
            for (share, win) in shares(&beliefs, direction, 1.0).iter().zip(wins) {
                assert!((share - win).abs() < 0.006);
            }
        }
    }

    #[test]
    fn arms_that_stand_at_equal_means_share_the_traffic() {
        for share in shares(&[Beta::FLAT; 4], Direction::Maximize, 0.01) {
            assert!((share - 0.25).abs() < 0.006);
        }
    }
}
