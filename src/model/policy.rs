//! The policy: drawing a variant for a new visitor from the current beliefs.

use std::sync::Arc;

use rand::{Rng, RngExt};

use super::{CurrentModels, DataWindow, Posterior};
use crate::base::{Segment, Timestamp};
use crate::counts::Timeline;
use crate::experiment::{Candidates, Experiment, Mode};
use crate::stats::thompson::{self, Arm};

/// An experiment with what is believed of it at one moment. It never changes; it is replaced.
#[derive(Debug)]
pub struct Beliefs {
    pub experiment: Arc<Experiment>,
    /// One for each live variant, in order.
    arms: Vec<Arm>,
    pub models: Option<CurrentModels>,
}

impl Beliefs {
    pub fn new(
        experiment: Arc<Experiment>,
        timeline: &Timeline,
        models: Option<CurrentModels>,
        now: Timestamp,
    ) -> Self {
        let scores = Posterior::fit(&experiment, timeline, DataWindow::Present(now)).scores;
        let arms =
            scores.into_iter().take(experiment.variants.live().len()).map(Arm::from).collect();
        Self { experiment, arms, models }
    }

    /// The position of the variant to show to a new visitor.
    pub fn draw(
        &self,
        candidates: &Candidates<'_>,
        segment: &Segment,
        rng: &mut impl Rng,
    ) -> usize {
        let (settings, variants) = (&self.experiment.settings, &self.experiment.variants);
        let positions = candidates.positions();
        let floors = settings.min_share * positions.len() as f64;
        if settings.mode == Mode::AbTest || (floors > 0.0 && rng.random::<f64>() < floors) {
            return positions[rng.random_range(..positions.len())];
        }
        let (direction, exploration) = (settings.goal.direction(), settings.exploration);
        positions[match &self.models {
            Some(models) => {
                let scores =
                    models.of(segment).scores(segment, positions.iter().map(|&k| &variants[k]));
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
