//! The policies that banditd is measured against. Each treats every page apart.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::policy::Policy;
use super::world::World;
use crate::base::{Result, Timestamp};
use crate::counts::Tally;
use crate::stats::thompson::{self, Arm};
use crate::stats::{Beta, Contest, Direction};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BaselineRule {
    /// Thompson sampling on all counts so far.
    Textbook,
    Even,
    /// An even split for the first 30% of visitors, and then the observed leader.
    TestThenShip,
}

#[derive(Clone, Default)]
struct PageState {
    tallies: Vec<Tally>,
    /// As of the last refresh.
    arms: Vec<Arm>,
    shipped: Option<usize>,
}

pub(super) struct Baseline {
    rule: BaselineRule,
    direction: Direction,
    pages: Vec<PageState>,
    visitors_left_to_test: u64,
}

fn textbook(tally: Tally) -> Beta {
    Beta::FLAT.update(tally.conversions as f64, tally.exposures as f64)
}

impl Baseline {
    pub fn new(rule: BaselineRule, world: &World<'_>) -> Self {
        let page = PageState {
            tallies: vec![Tally::default(); world.phase(0.0).live.len()],
            ..PageState::default()
        };
        Self {
            rule,
            direction: world.scenario.experiment.goal.direction(),
            pages: vec![page; world.segments.len()],
            visitors_left_to_test: world.scenario.visitors() * 3 / 10,
        }
    }

    fn ship(&mut self, rng: &mut SmallRng) {
        for PageState { tallies, shipped, .. } in &mut self.pages {
            // Starting anywhere breaks ties at random.
            let first = rng.random_range(..tallies.len());
            let from_first = tallies.iter().cycle().skip(first).take(tallies.len());
            let best = self
                .direction
                .best(from_first.map(|tally| tally.value / tally.exposures.max(1) as f64));
            *shipped = Some((first + best) % tallies.len());
        }
    }
}

impl Policy for Baseline {
    type Receipt = (usize, usize);

    fn join(&mut self, _variant: usize, now: Timestamp) -> Result<()> {
        self.pages.iter_mut().for_each(|page| page.tallies.push(Tally::default()));
        self.refresh(now)
    }

    fn refresh(&mut self, _now: Timestamp) -> Result<()> {
        for PageState { tallies, arms, .. } in
            self.pages.iter_mut().filter(|_| self.rule == BaselineRule::Textbook)
        {
            *arms = tallies.iter().map(|&tally| textbook(tally).into()).collect();
        }
        Ok(())
    }

    fn choose(
        &mut self,
        page: usize,
        _now: Timestamp,
        rng: &mut SmallRng,
    ) -> Result<(usize, Self::Receipt)> {
        if self.rule == BaselineRule::TestThenShip
            && self.visitors_left_to_test == 0
            && self.pages[page].shipped.is_none()
        {
            self.ship(rng);
        }
        self.visitors_left_to_test = self.visitors_left_to_test.saturating_sub(1);
        let PageState { tallies, arms, shipped } = &mut self.pages[page];
        let variant = match self.rule {
            BaselineRule::Textbook => thompson::pick(&*arms, self.direction, 1.0, rng),
            _ => shipped.unwrap_or_else(|| rng.random_range(..tallies.len())),
        };
        tallies[variant].exposures += 1;
        Ok((variant, (page, variant)))
    }

    fn convert(
        &mut self,
        (page, variant): Self::Receipt,
        value: f64,
        _now: Timestamp,
    ) -> Result<()> {
        self.pages[page].tallies[variant] += Tally { conversions: 1, value, ..Tally::default() };
        Ok(())
    }

    fn confidence(&self, _now: Timestamp) -> Result<f64> {
        let total =
            |variant: usize| textbook(self.pages.iter().map(|page| page.tallies[variant]).sum());
        let beliefs: Vec<Beta> = (0..self.pages[0].tallies.len()).map(total).collect();
        Ok(Contest::of(&beliefs, self.direction).win_probability.into_iter().fold(0.0, f64::max))
    }
}
