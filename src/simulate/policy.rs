//! What a policy is, and the one that runs the server's own code.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::SmallRng;

use super::world::{Visitor, World};
use crate::attribution::{
    self, AssignmentContext, AttributionState, Conversion, Draw, Impression, Page, Slots,
};
use crate::base::{Id, MetricNo, Result, Segment, Shard, Timestamp, Uid, VariantNo};
use crate::counts::{Count, ExperimentCounts, PeriodClock};
use crate::engine::Aggregates;
use crate::experiment::{Candidates, Draft, Eligibility, Experiment, OfferNeed, Visit};
use crate::model::Beliefs;
use crate::report::{Analysis, VariantReport, Verdict};

/// What a fit is taken to cost for each segment. A measured cost would make runs differ.
const FIT_COST: Duration = Duration::from_micros(20);

/// The variant that a verdict says to stop on.
pub(super) struct Stop {
    pub variant: usize,
    /// How many visitors' windows had closed.
    pub judged: u64,
    /// Its lift in the report.
    pub lift: f64,
}

/// Variants are numbered in the order that they joined.
pub(super) trait Policy {
    /// What it needs to credit a conversion later.
    type Receipt;

    fn join(&mut self, world: &World<'_>, variant: usize, now: Timestamp) -> Result<()>;
    fn refresh(&mut self, now: Timestamp) -> Result<()>;
    /// `offered` is never empty.
    fn choose(
        &mut self,
        world: &World<'_>,
        visitor: &Visitor,
        offered: &[usize],
        now: Timestamp,
        rng: &mut SmallRng,
    ) -> Result<(usize, Self::Receipt)>;
    fn convert(&mut self, receipt: Self::Receipt, value: f64, now: Timestamp) -> Result<()>;

    /// Known only where events are kept.
    fn propensity(_receipt: &Self::Receipt) -> Option<f64> {
        None
    }

    /// Tells it of a visitor's conversion in a metric, which comes at once.
    fn convert_in(
        &mut self,
        _receipt: &Self::Receipt,
        _metric: &Id,
        _now: Timestamp,
    ) -> Result<()> {
        Ok(())
    }

    /// The highest of the variants' win probabilities.
    fn confidence(&self, now: Timestamp) -> Result<f64>;

    fn verdict(&self, _now: Timestamp) -> Result<Option<Stop>> {
        Ok(None)
    }
}

type Receipt = Option<(VariantNo, Impression)>;

/// A server without a store. Its counts wait in `log` until the next refresh.
pub(super) struct Banditd {
    beliefs: Beliefs,
    aggregates: Aggregates,
    log: Vec<Count>,
    /// When the oldest count in the log was made.
    logged: Timestamp,
    periods: Mutex<PeriodClock>,
}

impl Banditd {
    pub fn new(draft: Draft, now: Timestamp) -> Result<Self> {
        let experiment = Arc::new(Experiment::new(draft, Uid(0), now)?);
        let mut aggregates =
            Aggregates::new(experiment, ExperimentCounts::default(), Default::default());
        let (beliefs, log, periods) = (aggregates.beliefs(now), Vec::new(), Mutex::default());
        Ok(Self { beliefs, aggregates, log, logged: now, periods })
    }

    pub fn analysis(&self, segment: &Segment, now: Timestamp) -> Result<Analysis<'_>> {
        Analysis::of(
            &self.aggregates.experiment,
            &self.aggregates.counts,
            &self.aggregates.models(),
            &segment.clone().into(),
            now,
        )
    }

    fn change(
        &mut self,
        now: Timestamp,
        change: impl FnOnce(&mut Experiment) -> Result<()>,
    ) -> Result<()> {
        let mut experiment = Experiment::clone(&self.aggregates.experiment);
        change(&mut experiment)?;
        if experiment != *self.aggregates.experiment {
            experiment.revision += 1;
            self.aggregates.define(Arc::new(experiment), now);
        }
        Ok(())
    }

    fn record(&mut self, count: Count) {
        self.periods.get_mut().observe(&count);
        self.log.push(count);
        if self.log.len() >= 10_000 {
            self.follow_log();
        }
    }

    /// Counts a new draw's exposure.
    fn receipt(&mut self, draw: Draw) -> Receipt {
        let variant = self.beliefs.experiment.variants[draw.position].number;
        if let Some(count) = draw.count(&self.beliefs.experiment) {
            self.record(count);
        }
        draw.impression.map(|impression| (variant, impression))
    }

    pub fn credit(
        &mut self,
        receipt: &Receipt,
        metric: MetricNo,
        value: f64,
        now: Timestamp,
    ) -> Result<()> {
        let Some((variant, impression)) = receipt else { return Ok(()) };
        let Some(exposure) = impression.immediate_exposure() else { return Ok(()) };
        let (conversion, mut state) = (
            Conversion { value: Some(value), ..Conversion::default() },
            AttributionState::new(Uid(0), impression),
        );
        let effects = state.credit(
            &conversion,
            [metric].into_iter().collect(),
            &self.beliefs.experiment,
            now,
        )?;
        for increment in effects.into_iter().filter_map(|effect| effect.increment) {
            self.record(impression.count(*variant, exposure, increment));
        }
        Ok(())
    }

    fn follow_log(&mut self) {
        self.aggregates.add(self.log.iter(), self.logged);
        self.log.clear();
    }

    /// Fits the attributes, and the whole tree of segments, some branches or nothing, as the server's schedule has it.
    fn fit(&mut self, now: Timestamp) {
        let aggregates = &mut self.aggregates;
        if let Some(input) = aggregates.begin_attribute_fit(now) {
            aggregates.finish_attribute_fit(input.fit(), Duration::ZERO);
        }
        if aggregates.segment_fits.job.start(now) {
            if let Some(input) = aggregates.begin_fit(now) {
                let model = input.fit();
                let cost = FIT_COST * model.layout.segments.len() as u32;
                aggregates.finish_fit(model, cost, now);
            }
            aggregates.segment_fits.job.finish(now);
        }
    }

    /// Takes in the log, and does what the server then would.
    pub fn catch_up(&mut self, now: Timestamp) -> Result<()> {
        self.follow_log();
        self.logged = now;
        self.fit(now);
        if let Some(review) = self.aggregates.due_review(now) {
            let verdict = Verdict::of(&self.analysis(&Segment::default(), review.as_of)?);
            self.change(now, |experiment| verdict.act_on(experiment, review).map(drop))?;
        }
        self.beliefs = self.aggregates.beliefs(now);
        Ok(())
    }

    /// For each of `count` slots, an index into `offered`.
    pub fn rank(
        &mut self,
        offered: &[String],
        count: usize,
        now: Timestamp,
        rng: &mut SmallRng,
    ) -> Result<Vec<(usize, Receipt)>> {
        if self.beliefs.experiment.offer_need(offered, true, now) != OfferNeed::Nothing {
            self.change(now, |experiment| {
                experiment.offer(offered, true, now);
                Ok(())
            })?;
            self.beliefs = self.aggregates.beliefs(now);
        }
        let (beliefs, experiment) = (&self.beliefs, self.beliefs.experiment.clone());
        let visit = Visit { candidates: offered.into(), ..Visit::default() };
        let context = AssignmentContext { experiment: &experiment, periods: &self.periods, now };
        let (page, place) = (
            Page { context, visit: &visit, slots: Slots { count, visible: count } },
            (&Default::default(), Shard::CATALOG),
        );
        let draws = page.draw(
            &Candidates::of(&experiment, offered)?,
            Vec::new(),
            place,
            rng,
            |positions, count, rng| beliefs.rank(positions, count, &visit, rng),
        );
        let index = |draw: &Draw| {
            offered
                .iter()
                .position(|id| id == experiment.variants[draw.position].id.as_str())
                .unwrap_or(0)
        };
        Ok(draws.into_iter().map(|draw| (index(&draw), self.receipt(draw))).collect())
    }
}

impl Policy for Banditd {
    type Receipt = Receipt;

    fn join(&mut self, world: &World<'_>, variant: usize, now: Timestamp) -> Result<()> {
        let draft = world.scenario.variants[variant].draft();
        if !self.aggregates.experiment.state(now).is_finished() {
            self.change(now, |experiment| experiment.add_variant(draft, now))?;
        }
        self.catch_up(now)
    }

    fn refresh(&mut self, now: Timestamp) -> Result<()> {
        self.catch_up(now)
    }

    fn choose(
        &mut self,
        world: &World<'_>,
        visitor: &Visitor,
        offered: &[usize],
        now: Timestamp,
        rng: &mut SmallRng,
    ) -> Result<(usize, Receipt)> {
        let (beliefs, experiment) = (&self.beliefs, &*self.beliefs.experiment);
        let (segment, attributes) =
            (world.segments[visitor.page].clone(), visitor.person.attributes.clone());
        let mut visit = Visit { segment, attributes, ..Visit::default() };
        if world.candidates(visitor.page).is_some() {
            let known = offered.iter().filter_map(|&position| experiment.variants.get(position));
            visit.candidates = known.map(|variant| variant.id.to_string()).collect();
        }
        let draw = match Eligibility::of(experiment, &visit, now)? {
            Eligibility::Excluded(position, reason) => Draw::uncounted(position, reason),
            Eligibility::Eligible(candidates) => {
                let (context, visitor) = (
                    AssignmentContext { experiment, periods: &self.periods, now },
                    attribution::Visitor::default(),
                );
                Draw::new(
                    context,
                    &visit,
                    &candidates,
                    &visitor,
                    Shard::CATALOG,
                    rng,
                    |candidates, rng| beliefs.draw(candidates, &visit, rng),
                )
            }
        };
        Ok((draw.position, self.receipt(draw)))
    }

    fn convert(&mut self, receipt: Receipt, value: f64, now: Timestamp) -> Result<()> {
        self.credit(&receipt, MetricNo::GOAL, value, now)
    }

    fn propensity(receipt: &Receipt) -> Option<f64> {
        receipt.as_ref()?.1.propensity
    }

    fn convert_in(&mut self, receipt: &Receipt, metric: &Id, now: Timestamp) -> Result<()> {
        let metric = self.beliefs.experiment.metrics.number_of(metric.as_str());
        metric.map_or(Ok(()), |metric| self.credit(receipt, metric, 0.0, now))
    }

    fn confidence(&self, now: Timestamp) -> Result<f64> {
        let analysis = self.analysis(&Segment::default(), now)?;
        Ok(analysis.contest().win_probability.iter().copied().fold(0.0, f64::max))
    }

    fn verdict(&self, now: Timestamp) -> Result<Option<Stop>> {
        let analysis = self.analysis(&Segment::default(), now)?;
        let (experiment, verdict) = (analysis.experiment, Verdict::of(&analysis));
        let closed = (analysis.timeline.periods.iter())
            .filter(|period| period.closes(experiment.settings.conversion_window) <= now);
        let winner = verdict.winner().and_then(|id| experiment.variants.position_of(id.as_str()));
        Ok(winner.map(|variant| Stop {
            variant,
            judged: closed.map(|period| period.total().exposures).sum(),
            lift: VariantReport::all(&analysis)[variant].lift,
        }))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::base::Span;
    use crate::simulate::scenario_file::ScenarioFile;

    #[test]
    fn between_fits_of_the_whole_tree_the_branches_that_changed_are_fitted() {
        let text = "days = 1\nvisitors_per_hour = 1\nsegments = { pages = 20000 }\n\
                    variants = [{ id = 'a', rate = 0.1 }, { id = 'b', rate = 0.1 }]";
        let (scenario, rng): (ScenarioFile, _) =
            (toml::from_str(text).unwrap(), &mut SmallRng::seed_from_u64(1));
        let world = World::draw(&scenario, rng);
        let (mut policy, mut now) =
            (Banditd::new(scenario.draft(0.0).unwrap(), Timestamp(0)).unwrap(), Timestamp(0));
        let has_part = [20_000, 3].map(|pages| {
            for page in 0..pages {
                let visitor = Visitor { page, ..world.visitor(rng) };
                policy.choose(&world, &visitor, &[0, 1], now, rng).unwrap();
            }
            now = now + Span::seconds(6);
            policy.refresh(now).unwrap();
            policy.beliefs.models.segments.as_ref().unwrap().part.is_some()
        });
        assert_eq!(has_part, [false, true]);
    }
}
