//! The stopping rule: when a variant is good enough to be shown to everyone.

use super::{Beta, Contest, Direction};

/// Live variants' beliefs, the control's first, and what a choice among them must satisfy.
pub struct StoppingRule<'a> {
    pub beliefs: &'a [Beta],
    pub contest: &'a Contest,
    pub direction: Direction,
    pub threshold: f64,
    pub min_win_probability: f64,
}

impl StoppingRule<'_> {
    pub fn leader(&self) -> usize {
        self.direction.best(self.beliefs.iter().map(|belief| belief.mean()))
    }

    /// The expected loss of choosing `variant`, over its rate.
    pub fn relative_loss(&self, variant: usize) -> f64 {
        self.contest.expected_loss[variant] / self.beliefs[variant].mean()
    }

    pub fn chance_to_beat_control(&self, variant: usize) -> f64 {
        Contest::of(&[self.beliefs[variant], self.beliefs[0]], self.direction).win_probability[0]
    }

    pub fn accepts(&self, variant: usize) -> bool {
        self.relative_loss(variant) < self.threshold
            && (variant == 0 || self.chance_to_beat_control(variant) >= self.min_win_probability)
    }

    /// The leader if it will do, and otherwise the control if that will.
    pub fn choice(&self) -> Option<usize> {
        [self.leader(), 0].into_iter().find(|&variant| self.accepts(variant))
    }
}
