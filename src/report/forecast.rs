//! Playing an A/B test forward against the stopping rule, from counts and not visitor by visitor.

use std::collections::VecDeque;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::verdict::{FEWEST_EVENTS, rule};
use crate::base::Span;
use crate::experiment::Settings;
use crate::stats::prior::{self, Binomial};
use crate::stats::stopping::StoppingRule;
use crate::stats::{Beta, Contest, mixture};

/// A test without a verdict by then is given up.
pub const HORIZON_DAYS: f64 = 730.0;

pub fn in_days(span: Span) -> f64 {
    span.0 as f64 / Span::days(1).0 as f64
}

/// The lists have one entry for each variant, the control's first.
pub struct Forecast<'a> {
    pub settings: &'a Settings,
    /// The evidence so far, and the trials that a day adds to it.
    pub evidence: Vec<Binomial>,
    pub trials_per_day: Vec<f64>,
    /// The days until the verdict may first say stop.
    pub earliest: f64,
    /// Each look at the verdict comes this share later than the one before.
    pub spacing: f64,
}

impl Forecast<'_> {
    /// In how many days the verdict says stop, and on which variant, if the true rates are `rates`.
    pub fn play(&self, rates: &[f64], rng: &mut SmallRng) -> Option<(f64, usize)> {
        let window = in_days(self.settings.conversion_window);
        let next = |day: &f64| Some(day + (self.spacing * day).max(0.25));
        let looks: Vec<f64> = std::iter::successors(Some(self.earliest), next)
            .take_while(|&day| day <= HORIZON_DAYS)
            .collect();
        // Each look also needs the counts of the visitors whose window has closed by then.
        let mut closings = looks.iter().map(|look| (look - window).max(0.0)).peekable();
        let (mut counts, mut today, mut closed) = (self.evidence.clone(), 0.0, VecDeque::new());
        let mut advance = |to: f64| {
            for ((count, per_day), rate) in counts.iter_mut().zip(&self.trials_per_day).zip(rates) {
                let trials = (per_day * to).round() - (per_day * today).round();
                let law = rand_distr::Binomial::new(trials as u64, rate.clamp(0.0, 1.0));
                count.successes += law.map_or(0, |law| rng.sample(law)) as f64;
                count.trials += trials;
            }
            today = to;
            counts.clone()
        };
        looks.iter().find_map(|&look| {
            while let Some(closing) = closings.next_if(|&closing| closing <= look) {
                closed.push_back(advance(closing));
            }
            let (all, closed) = (advance(look), closed.pop_front()?);
            let sum = |of: fn(&Binomial) -> f64| closed.iter().map(of).sum::<f64>();
            let has_enough =
                sum(|c| c.successes).min(sum(|c| c.trials - c.successes)) >= FEWEST_EVENTS as f64;
            let choice = has_enough.then(|| self.ask(&all, |rule| rule.choice()))??;
            self.ask(&closed, |rule| rule.accepts(choice)).then_some((look, choice))
        })
    }

    fn ask<T>(&self, counts: &[Binomial], question: impl FnOnce(StoppingRule<'_>) -> T) -> T {
        let beliefs: Vec<Beta> =
            mixture::collapse(&prior::posterior(counts)).iter().map(|belief| belief.beta).collect();
        let contest = Contest::of(&beliefs, self.settings.goal.direction());
        question(rule(self.settings, &beliefs, &contest))
    }
}

/// The days within which this `share` of the `runs` has a verdict, if that many have one at all.
pub fn days_for(share: f64, runs: &[Option<(f64, usize)>]) -> Option<u32> {
    let mut days: Vec<f64> = runs.iter().flatten().map(|run| run.0).collect();
    days.sort_by(f64::total_cmp);
    days.get((share * runs.len() as f64) as usize).map(|days| days.ceil() as u32)
}
