//! The snapshot that choices are drawn from, and the rules for what a visitor may be shown.

use std::borrow::Cow;
use std::sync::Arc;

use rand::{Rng, RngExt};

use super::{
    Error, Experiment, Fits, Lens, Mode, Posterior, Reason, Result, Segment, State, Timeline,
    Timestamp, limits, require,
};
use crate::stats::thompson::{self, Arm};

/// What a caller says about a visit.
#[derive(Clone, Debug, Default)]
pub struct Visit {
    pub segment: Segment,
    /// The variants that can be shown here; all of them if empty.
    pub candidates: Vec<String>,
    pub force: Option<String>,
    pub defer_exposure: bool,
    pub is_bot: bool,
}

/// The positions of the live variants that a visit may be shown, ascending and never empty.
#[derive(Clone, Debug)]
pub struct Offer<'a>(Cow<'a, [usize]>);

impl Offer<'_> {
    /// The control, or the variant nearest to it where the control is no candidate.
    pub fn fallback(&self) -> usize {
        self.0[0]
    }

    pub fn includes(&self, position: usize) -> bool {
        self.0.binary_search(&position).is_ok()
    }
}

pub enum Route<'a> {
    /// The visit gets this variant and is not counted.
    Fixed(usize, Reason),
    Open(Offer<'a>),
}

impl Experiment {
    pub fn route(&self, visit: &Visit, now: Timestamp) -> Result<Route<'_>> {
        let offer = self.offer(&visit.candidates)?;
        if let Some(id) = &visit.force {
            let position = self.refer_to("force_variant_id", id)?;
            let live = self.variants[position].is_live();
            require(live, "force_variant_id", || format!("variant \"{id}\" is retired"))?;
            return Ok(Route::Fixed(position, Reason::Forced));
        }
        Ok(match self.state(now) {
            State::Concluded => {
                let winner = self.winner().and_then(|winner| self.variants.position(winner.number));
                let winner = winner.filter(|&winner| offer.includes(winner));
                Route::Fixed(winner.unwrap_or(offer.fallback()), Reason::Concluded)
            }
            State::Running if visit.is_bot => Route::Fixed(offer.fallback(), Reason::Bot),
            State::Running => Route::Open(offer),
            _ => Route::Fixed(offer.fallback(), Reason::NotRunning),
        })
    }

    pub fn offer(&self, candidates: &[String]) -> Result<Offer<'_>> {
        if candidates.is_empty() {
            return Ok(Offer(self.variants.live().into()));
        }
        let most = limits::LIVE_VARIANTS + limits::RETIRED_VARIANTS;
        require(candidates.len() <= most, "candidates", || format!("the limit is {most} of them"))?;
        let positions = candidates.iter().map(|id| self.refer_to("candidates", id));
        let mut positions = positions.collect::<Result<Vec<usize>>>()?;
        positions.retain(|&position| self.variants[position].is_live());
        positions.sort_unstable();
        positions.dedup();
        if positions.is_empty() {
            return Err(Error::invalid(
                "candidates",
                "all of them are retired; name a live variant",
            ));
        }
        Ok(Offer(positions.into()))
    }
}

/// An experiment with what is believed of it at one moment. It never changes; it is replaced.
#[derive(Debug)]
pub struct Beliefs {
    pub experiment: Arc<Experiment>,
    /// One for each live variant, in order.
    arms: Vec<Arm>,
    pub fits: Option<Fits>,
}

impl Beliefs {
    pub fn new(
        experiment: Arc<Experiment>,
        timeline: &Timeline,
        fits: Option<Fits>,
        now: Timestamp,
    ) -> Self {
        let scores = Posterior::fit(&experiment, timeline, Lens::Present(now)).scores;
        let arms =
            scores.into_iter().take(experiment.variants.live().len()).map(Arm::from).collect();
        Self { experiment, arms, fits }
    }

    /// The position of the variant to show to a new visitor.
    pub fn draw(&self, offer: &Offer<'_>, segment: &Segment, rng: &mut impl Rng) -> usize {
        let (settings, variants) = (&self.experiment.settings, &self.experiment.variants);
        let positions = &offer.0;
        let floors = settings.min_share * positions.len() as f64;
        if settings.mode == Mode::AbTest || (floors > 0.0 && rng.random::<f64>() < floors) {
            return positions[rng.random_range(..positions.len())];
        }
        let (direction, exploration) = (settings.goal.direction(), settings.exploration);
        positions[match &self.fits {
            Some(fits) => {
                let scores =
                    fits.of(segment).scores(segment, positions.iter().map(|&k| &variants[k]));
                thompson::pick(scores.map(Arm::from), direction, exploration, rng)
            }
            None if positions.len() == self.arms.len() => {
                thompson::pick(&self.arms, direction, exploration, rng)
            }
            None => {
                let arm =
                    |&k: &usize| &self.arms[variants.live().partition_point(|&live| live < k)];
                thompson::pick(positions.iter().map(arm), direction, exploration, rng)
            }
        }]
    }
}
