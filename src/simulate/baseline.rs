//! The policies that banditd is measured against. Each treats every segment apart.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::policy::Policy;
use super::world::{Visitor, World};
use crate::base::{Result, Timestamp};
use crate::experiment::Settings;
use crate::stats::thompson::{self, Arm};
use crate::stats::{Beta, Contest};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BaselineRule {
    /// Thompson sampling on all counts so far, with the same priors, goal, `exploration`,
    /// `min_share` and `half_life` as banditd.
    Textbook,
    Even,
    /// An even split for the first 30% of visitors, and then the observed leader.
    TestThenShip,
}

/// Under a value goal, an order is a success in proportion to its share of `max_value`.
#[derive(Clone, Copy, Default)]
struct Record {
    successes: f64,
    trials: f64,
}

#[derive(Clone, Default)]
struct SegmentState {
    records: Vec<Record>,
    /// As of the last refresh.
    arms: Vec<Arm>,
    /// Once its test is over: the variants, the best first.
    ranking: Vec<usize>,
}

pub(super) struct Baseline<'a> {
    rule: BaselineRule,
    world: &'a World<'a>,
    settings: &'a Settings,
    priors: Vec<Beta>,
    segments: Vec<SegmentState>,
    visitors_left_to_test: u64,
    refreshed: Timestamp,
}

impl<'a> Baseline<'a> {
    pub fn new(rule: BaselineRule, world: &'a World<'a>) -> Self {
        let scenario = world.scenario;
        let mut baseline = Self {
            rule,
            world,
            settings: &scenario.experiment,
            priors: Vec::new(),
            segments: vec![SegmentState::default(); world.segments.len()],
            visitors_left_to_test: scenario.visitors() * 3 / 10,
            refreshed: scenario.start(),
        };
        world.phase(0.0).live.into_iter().for_each(|variant| baseline.add(variant));
        baseline
    }

    fn add(&mut self, variant: usize) {
        self.priors.push(self.world.scenario.variants[variant].prior.unwrap_or(Beta::FLAT));
        self.segments.iter_mut().for_each(|segment| segment.records.push(Record::default()));
    }

    fn ship(&mut self, rng: &mut SmallRng) {
        let sign = self.settings.goal.direction().sign();
        for SegmentState { records, ranking, .. } in &mut self.segments {
            // Starting anywhere breaks ties at random.
            let first = rng.random_range(..records.len());
            let cost = |k: usize| -sign * records[k].successes / records[k].trials.max(1.0);
            *ranking = (first..records.len()).chain(0..first).collect();
            ranking.sort_by(|&a, &b| cost(a).total_cmp(&cost(b)));
        }
    }
}

impl Policy for Baseline<'_> {
    type Receipt = (usize, usize);

    fn join(&mut self, _: &World<'_>, variant: usize, now: Timestamp) -> Result<()> {
        self.add(variant);
        self.refresh(now)
    }

    fn refresh(&mut self, now: Timestamp) -> Result<()> {
        let elapsed = (now - std::mem::replace(&mut self.refreshed, now)).0 as f64;
        let fade =
            self.settings.half_life.map_or(1.0, |half_life| (-elapsed / half_life.0 as f64).exp2());
        for SegmentState { records, arms, .. } in
            self.segments.iter_mut().filter(|_| self.rule == BaselineRule::Textbook)
        {
            arms.clear();
            for (record, prior) in records.iter_mut().zip(&self.priors) {
                *record =
                    Record { successes: fade * record.successes, trials: fade * record.trials };
                arms.push(prior.update(record.successes, record.trials).into());
            }
        }
        Ok(())
    }

    fn choose(
        &mut self,
        _: &World<'_>,
        visitor: &Visitor,
        offered: &[usize],
        _now: Timestamp,
        rng: &mut SmallRng,
    ) -> Result<(usize, Self::Receipt)> {
        let segment = self.world.first_with_segment_of(visitor.page);
        if self.rule == BaselineRule::TestThenShip
            && self.visitors_left_to_test == 0
            && self.segments[segment].ranking.is_empty()
        {
            self.ship(rng);
        }
        self.visitors_left_to_test = self.visitors_left_to_test.saturating_sub(1);
        let (SegmentState { records, arms, ranking }, settings) =
            (&mut self.segments[segment], self.settings);
        let floors = settings.min_share * offered.len() as f64;
        let variant = if self.rule == BaselineRule::Textbook
            && (floors == 0.0 || rng.random::<f64>() >= floors)
        {
            let arms = offered.iter().map(|&k| &arms[k]);
            offered[thompson::pick(arms, settings.goal.direction(), settings.exploration, rng)]
        } else {
            let shipped = ranking.iter().copied().find(|variant| offered.contains(variant));
            shipped.unwrap_or_else(|| offered[rng.random_range(..offered.len())])
        };
        records[variant].trials += 1.0;
        Ok((variant, (segment, variant)))
    }

    fn convert(
        &mut self,
        (segment, variant): Self::Receipt,
        value: f64,
        _now: Timestamp,
    ) -> Result<()> {
        let share = self.settings.goal.max_value.map_or(1.0, |max| (value / max).min(1.0));
        self.segments[segment].records[variant].successes += share;
        Ok(())
    }

    fn confidence(&self, _now: Timestamp) -> Result<f64> {
        let total = |(variant, &prior): (usize, &Beta)| {
            let records = self.segments.iter().map(|segment| segment.records[variant]);
            records.fold(prior, |belief, record| belief.update(record.successes, record.trials))
        };
        let beliefs: Vec<Beta> = self.priors.iter().enumerate().map(total).collect();
        let contest = Contest::of(&beliefs, self.settings.goal.direction());
        Ok(contest.win_probability.into_iter().fold(0.0, f64::max))
    }
}
