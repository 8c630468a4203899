//! Playing one world against each policy, on a simulated clock.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::baseline::{Baseline, Rule};
use super::policy::{Banditd, Policy};
use super::world::World;
use super::{Policies, Results, Scenario};
use crate::experiment::{Regret, Result, Segment, Span, Timestamp};

const DAY: f64 = Span::days(1).0 as f64;

/// Intervals are checked on at most this many pages of a run.
const PAGES_CHECKED: usize = 1_000;

/// How one policy did in one run.
#[derive(Clone, Debug, Default)]
pub(super) struct Run {
    pub regret: f64,
    pub conversions: u64,
    pub confident: bool,
    /// The regret at each of [`Scenario::milestones`].
    pub curve: Vec<f64>,
    /// When the verdict said stop: the visitors judged, and the relative loss really suffered.
    pub stop: Option<(u64, f64)>,
    pub reported_regret: Option<Regret>,
    pub coverage: Option<f64>,
}

impl Scenario {
    /// Plays `runs` runs on all cores, and calls `progress` after each. The result depends on `seed` alone.
    ///
    /// # Errors
    ///
    /// None that a parsed scenario is known to cause.
    pub fn simulate(&self, runs: usize, seed: u64, progress: impl Fn() + Sync) -> Result<Results> {
        let play = |seed: u64| self.play(seed).inspect(|_| progress());
        let runs: Vec<_> = seeds(seed, runs).into_par_iter().map(play).collect::<Result<_>>()?;
        Ok(Results::of(&runs, runs.len() as f64, &self.milestones()))
    }

    /// Five counts of visitors to each power of ten, and the last.
    fn milestones(&self) -> Vec<u64> {
        crate::experiment::log_spaced(self.visitors()).collect()
    }

    fn start(&self) -> Timestamp {
        let before_the_end =
            self.experiment.end_time.map(|end| end + Span(-(self.days * DAY) as i64));
        self.experiment.start_time.or(before_the_end).unwrap_or_default()
    }

    pub(super) fn play(&self, seed: u64) -> Result<Policies<Run>> {
        let mut rng = SmallRng::seed_from_u64(seed);
        let world = World::draw(self, &mut rng);
        let seed = rng.random();
        let mut policy = Banditd::new(&world, self.start())?;
        let (mut banditd, visitors) = world.play(&mut policy, self.visitors(), seed)?;
        let end = self.start() + Span((self.day_of(visitors) * DAY) as i64);
        banditd.reported_regret = Some(policy.analysis(&Segment::default(), end)?.regret());
        banditd.coverage = self.segments.map(|_| world.coverage(&policy, end)).transpose()?;
        let baseline = |rule| Ok(world.play(&mut Baseline::new(rule, &world), visitors, seed)?.0);
        Ok(Policies {
            banditd,
            textbook: baseline(Rule::Textbook)?,
            even: baseline(Rule::Even)?,
            test_then_ship: baseline(Rule::TestThenShip)?,
        })
    }

    fn day_of(&self, visitor: u64) -> f64 {
        visitor as f64 / self.visitors_per_hour / 24.0
    }
}

pub(super) fn seeds(seed: u64, count: usize) -> Vec<u64> {
    SmallRng::seed_from_u64(seed).random_iter().take(count).collect()
}

impl World<'_> {
    /// Returns the run, and how many visitors it had: fewer than `visitors` if it stopped at a verdict.
    fn play<P: Policy>(&self, policy: &mut P, visitors: u64, seed: u64) -> Result<(Run, u64)> {
        let scenario = self.scenario;
        let [mut arrivals, mut rng] = [seed, !seed].map(SmallRng::seed_from_u64);
        let (sign, milestones) =
            (scenario.experiment.goal.direction().sign(), scenario.milestones());
        let refresh_every = Span((scenario.refresh_minutes * 60_000.0).ceil() as i64);
        let (mut run, mut epoch, mut next_refresh) =
            (Run::default(), self.epoch(0.0), scenario.start());
        let mut on_their_way: BTreeMap<(Timestamp, u64), (P::Receipt, f64)> = BTreeMap::new();
        let (mut served, mut now) = (0, scenario.start());
        while served < visitors {
            let day = scenario.day_of(served);
            now = scenario.start() + Span((day * DAY).round() as i64);
            while let Some(due) = on_their_way.first_entry().filter(|due| due.key().0 <= now) {
                let ((time, _), (receipt, value)) = due.remove_entry();
                policy.convert(receipt, value, time)?;
            }
            if day >= epoch.until_day {
                let known = epoch.live.len();
                epoch = self.epoch(day);
                epoch.live[known..].iter().try_for_each(|&variant| policy.join(variant, now))?;
            }
            let (visitor, level) = (self.visitor(&mut arrivals), self.level(day));
            let worth = |k: usize| sign * self.worth(k) * self.rate(&epoch, level, visitor.page, k);
            let best = epoch.live.iter().map(|&k| worth(k)).fold(f64::MIN, f64::max);
            if now >= next_refresh {
                policy.refresh(now)?;
                next_refresh = now + refresh_every;
                if scenario.stop_at_verdict
                    && let Some((leader, judged)) = policy.verdict(now)?
                {
                    let chosen = worth(epoch.live[leader]);
                    run.stop = Some((judged, (best - chosen) / chosen.abs()));
                    break;
                }
            }

            let (shown, receipt) = policy.choose(visitor.page, now, &mut rng)?;
            let variant = epoch.live[shown];
            run.regret += best - worth(variant);
            if visitor.reluctance < self.rate(&epoch, level, visitor.page, variant) {
                let (value, delay) = self.order(variant, &mut rng);
                on_their_way.insert((now + delay, served), (receipt, value));
                run.conversions += 1;
            }
            served += 1;
            if served == milestones[run.curve.len()] {
                run.curve.push(run.regret);
            }
        }
        policy.refresh(now)?;
        run.curve.resize(milestones.len(), run.regret);
        run.confident = policy.confidence(now)? > 0.95;
        Ok((run, served))
    }

    /// The share of the reported 95% intervals of pages' rates that hold the final true rate.
    fn coverage(&self, policy: &Banditd<'_>, now: Timestamp) -> Result<f64> {
        let (epoch, level) = (self.epoch(self.scenario.days), self.level(self.scenario.days));
        let (mut covered, mut checked) = (0.0, 0.0);
        for page in (0..self.segments.len()).step_by(self.segments.len().div_ceil(PAGES_CHECKED)) {
            let analysis = policy.analysis(&self.segments[page], now)?;
            for (row, &variant) in analysis.variants(&analysis.contest()).iter().zip(&epoch.live) {
                let (low, high) = row.rate_interval;
                covered +=
                    f64::from((low..=high).contains(&self.rate(&epoch, level, page, variant)));
                checked += 1.0;
            }
        }
        Ok(covered / checked)
    }
}
