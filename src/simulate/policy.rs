//! What a policy is, and the one that runs the server's own code.

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::world::World;
use crate::experiment::{
    Admission, Analysis, Beliefs, Census, Claim, Conversion, Experiment, History, PeriodClock,
    Result, Route, Segment, Tally, Ticket, Timestamp, Uid, VariantNo, Visit,
};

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
    history: History,
    clock: PeriodClock,
}

impl<'a> Banditd<'a> {
    pub fn new(world: &'a World<'a>, now: Timestamp) -> Result<Self> {
        let experiment = Arc::new(Experiment::new(world.scenario.draft(0.0)?, Uid(0), now)?);
        let history = History::default();
        let beliefs = Beliefs::new(experiment, &history.timeline, None, now);
        Ok(Self { world, beliefs, history, clock: PeriodClock::default() })
    }

    pub fn analysis(&self, segment: &Segment, now: Timestamp) -> Result<Analysis<'_>> {
        Analysis::of(
            &self.beliefs.experiment,
            &self.history,
            self.beliefs.fits.as_ref(),
            segment,
            now,
        )
    }
}

impl Policy for Banditd<'_> {
    type Receipt = Option<(VariantNo, Ticket)>;

    fn join(&mut self, variant: usize, now: Timestamp) -> Result<()> {
        let experiment = Arc::make_mut(&mut self.beliefs.experiment);
        if !experiment.state(now).is_finished() {
            experiment.add_variant(self.world.scenario.variants[variant].draft(), now)?;
        }
        self.refresh(now)
    }

    fn refresh(&mut self, now: Timestamp) -> Result<()> {
        let (experiment, timeline) = (self.beliefs.experiment.clone(), &self.history.timeline);
        let fits = Census::take(&experiment, &self.history, now).map(|census| census.fit().into());
        self.beliefs = Beliefs::new(experiment, timeline, fits, now);
        if let Some(review) = self.beliefs.experiment.review(now) {
            let verdict = self.analysis(&Segment::default(), review.as_of)?.verdict();
            Arc::make_mut(&mut self.beliefs.experiment).act_on(review, &verdict);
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
        let offer = match experiment.route(&Visit::default(), now)? {
            Route::Fixed(position, _) => return Ok((position, None)),
            Route::Open(offer) if share < 1.0 && rng.random::<f64>() >= share => {
                return Ok((offer.fallback(), None));
            }
            Route::Open(offer) => offer,
        };
        let segment = self.world.segments[page].clone();
        let position = self.beliefs.draw(&offer, &segment, rng);
        let (variant, exposure) =
            (experiment.variants[position].number, self.clock.expose(experiment, now));
        let ticket = Ticket { nonce: 0, segment, admission: Admission::Exposed(exposure) };
        self.history.add(&ticket.count(variant, exposure, Tally::EXPOSURE));
        Ok((position, Some((variant, ticket))))
    }

    fn convert(&mut self, receipt: Self::Receipt, value: f64, now: Timestamp) -> Result<()> {
        let Some((variant, ticket)) = receipt else { return Ok(()) };
        let Some(exposure) = ticket.exposure(None) else { return Ok(()) };
        let conversion = Conversion { value: Some(value), ..Conversion::default() };
        let settings = &self.beliefs.experiment.settings;
        if let (_, Some(tally)) =
            Claim::new(Uid(0), &ticket).credit(exposure, &conversion, settings, now)?
        {
            let count = ticket.count(variant, exposure, tally);
            self.clock.observe(&count);
            self.history.add(&count);
        }
        Ok(())
    }

    fn confidence(&self, now: Timestamp) -> Result<f64> {
        Ok(self
            .analysis(&Segment::default(), now)?
            .contest()
            .win_probability
            .into_iter()
            .fold(0.0, f64::max))
    }

    fn verdict(&self, now: Timestamp) -> Result<Option<(usize, u64)>> {
        let experiment = &self.beliefs.experiment;
        let closed = (self.history.timeline.periods.iter())
            .filter(|period| period.closes(experiment.settings.conversion_window) <= now);
        let visitors = closed.map(|period| period.total().exposures).sum();
        let verdict = self.analysis(&Segment::default(), now)?.verdict();
        Ok(verdict
            .winner()
            .and_then(|id| experiment.variants.position_of(id.as_str()))
            .map(|k| (k, visitors)))
    }
}
