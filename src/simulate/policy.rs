//! What a policy is, and the one that runs the server's own code.

use std::sync::Arc;

use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::SmallRng;

use super::world::World;
use crate::attribution::{
    AssignmentContext, AttributionState, Conversion, ExposureState, Impression,
};
use crate::base::{Result, Segment, Timestamp, Uid, VariantNo};
use crate::counts::{ExperimentCounts, PeriodClock, Tally};
use crate::experiment::{Eligibility, Experiment, Visit};
use crate::model::{Beliefs, FitInput};
use crate::report::{Analysis, Verdict};

/// Variants are numbered in the order that they joined.
pub(super) trait Policy {
    /// What it needs to credit a conversion later.
    type Receipt;

    fn join(&mut self, variant: usize, now: Timestamp) -> Result<()>;
    fn refresh(&mut self, now: Timestamp) -> Result<()>;
    fn choose(
        &mut self,
        page: usize,
        now: Timestamp,
        rng: &mut SmallRng,
    ) -> Result<(usize, Self::Receipt)>;
    fn convert(&mut self, receipt: Self::Receipt, value: f64, now: Timestamp) -> Result<()>;
    /// The highest of the variants' win probabilities.
    fn confidence(&self, now: Timestamp) -> Result<f64>;

    /// The variant to stop on, and how many visitors that was judged from, once there is one.
    fn verdict(&self, _now: Timestamp) -> Result<Option<(usize, u64)>> {
        Ok(None)
    }
}

pub(super) struct Banditd<'a> {
    world: &'a World<'a>,
    beliefs: Beliefs,
    counts: ExperimentCounts,
    periods: Mutex<PeriodClock>,
}

impl<'a> Banditd<'a> {
    pub fn new(world: &'a World<'a>, now: Timestamp) -> Result<Self> {
        let experiment = Arc::new(Experiment::new(world.scenario.draft(0.0)?, Uid(0), now)?);
        let counts = ExperimentCounts::default();
        let beliefs = Beliefs::new(experiment, &counts.timeline, None, now);
        Ok(Self { world, beliefs, counts, periods: Mutex::default() })
    }

    pub fn analysis(&self, segment: &Segment, now: Timestamp) -> Result<Analysis<'_>> {
        Analysis::of(
            &self.beliefs.experiment,
            &self.counts,
            self.beliefs.models.as_ref(),
            segment,
            now,
        )
    }
}

impl Policy for Banditd<'_> {
    type Receipt = Option<(VariantNo, Impression)>;

    fn join(&mut self, variant: usize, now: Timestamp) -> Result<()> {
        let experiment = Arc::make_mut(&mut self.beliefs.experiment);
        if !experiment.state(now).is_finished() {
            experiment.add_variant(self.world.scenario.variants[variant].draft(), now)?;
        }
        self.refresh(now)
    }

    fn refresh(&mut self, now: Timestamp) -> Result<()> {
        let (experiment, timeline) = (self.beliefs.experiment.clone(), &self.counts.timeline);
        let models = FitInput::take(&experiment, &self.counts, now).map(|input| input.fit().into());
        self.beliefs = Beliefs::new(experiment, timeline, models, now);
        if let Some(review) = self.beliefs.experiment.review(now) {
            let verdict = Verdict::of(&self.analysis(&Segment::default(), review.as_of)?);
            Arc::make_mut(&mut self.beliefs.experiment).act_on(review, verdict.winner());
        }
        Ok(())
    }

    fn choose(
        &mut self,
        page: usize,
        now: Timestamp,
        rng: &mut SmallRng,
    ) -> Result<(usize, Self::Receipt)> {
        let experiment = &self.beliefs.experiment;
        let share = experiment.settings.traffic_share;
        let candidates = match Eligibility::of(experiment, &Visit::default(), now)? {
            Eligibility::Excluded(position, _) => return Ok((position, None)),
            Eligibility::Eligible(candidates) if share < 1.0 && rng.random::<f64>() >= share => {
                return Ok((candidates.fallback(), None));
            }
            Eligibility::Eligible(candidates) => candidates,
        };
        let segment = self.world.segments[page].clone();
        let position = self.beliefs.draw(&candidates, &segment, rng);
        let exposure = AssignmentContext { experiment, periods: &self.periods, now }.new_exposure();
        let variant = experiment.variants[position].number;
        let impression =
            Impression { nonce: 0, segment, exposure_state: ExposureState::Exposed(exposure) };
        self.counts.add(&impression.count(variant, exposure, Tally::EXPOSURE));
        Ok((position, Some((variant, impression))))
    }

    fn convert(&mut self, receipt: Self::Receipt, value: f64, now: Timestamp) -> Result<()> {
        let Some((variant, impression)) = receipt else { return Ok(()) };
        let Some(exposure) = impression.immediate_exposure() else { return Ok(()) };
        let conversion = Conversion { value: Some(value), ..Conversion::default() };
        let settings = &self.beliefs.experiment.settings;
        if let (_, Some(tally)) = AttributionState::new(Uid(0), &impression).credit(
            exposure,
            &conversion,
            settings,
            now,
        )? {
            let count = impression.count(variant, exposure, tally);
            self.periods.get_mut().observe(&count);
            self.counts.add(&count);
        }
        Ok(())
    }

    fn confidence(&self, now: Timestamp) -> Result<f64> {
        Ok(self
            .analysis(&Segment::default(), now)?
            .contest()
            .win_probability
            .iter()
            .copied()
            .fold(0.0, f64::max))
    }

    fn verdict(&self, now: Timestamp) -> Result<Option<(usize, u64)>> {
        let experiment = &self.beliefs.experiment;
        let closed = (self.counts.timeline.periods.iter())
            .filter(|period| period.closes(experiment.settings.conversion_window) <= now);
        let visitors = closed.map(|period| period.total().exposures).sum();
        let verdict = Verdict::of(&self.analysis(&Segment::default(), now)?);
        Ok(verdict
            .winner()
            .and_then(|id| experiment.variants.position_of(id.as_str()))
            .map(|k| (k, visitors)))
    }
}
