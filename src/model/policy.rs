//! The policy: drawing a variant for a new visitor from the current beliefs.

use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

use super::{CurrentModels, DataWindow, Posterior, WindowedCounts};
use crate::base::{Segment, Timestamp};
use crate::counts::Timeline;
use crate::experiment::{Candidates, Experiment, Mode};
use crate::stats::thompson::{self, Arm};

/// This share of choices is plain Thompson sampling from the reported posterior. It keeps a variant
/// in play for as long as the report gives it a chance, so the report does become sure.
const EXPLORING_SHARE: f64 = 0.07;
/// Thompson sampling explores more than pays at the traffic of real sites. The other choices draw
/// from a posterior whose standard deviation is multiplied by this.
const TEMPERATURE: f64 = 0.7;
/// The same while rates have shifted at most once. A loser is then compared with all of the
/// leader's visitors, and not only with those of its own periods, so boldness is safer.
const STEADY_TEMPERATURE: f64 = 0.5;

/// A guardrail compares variants with the control, so a bandit that has one gives the control at least this share.
const GUARDED_CONTROL_SHARE: f64 = 0.05;

/// An experiment with what is believed of it at one moment. It never changes; it is replaced.
#[derive(Debug)]
pub struct Beliefs {
    pub experiment: Arc<Experiment>,
    /// One for each live variant, in order. They are empty where choices do not need them.
    reported: Vec<Arm>,
    tempered: Vec<Arm>,
    pub models: Option<CurrentModels>,
}

impl Beliefs {
    pub fn new(
        experiment: Arc<Experiment>,
        timeline: &Timeline,
        models: Option<CurrentModels>,
        now: Timestamp,
    ) -> Self {
        let (mut reported, mut tempered) = (Vec::new(), Vec::new());
        if models.is_none() && experiment.settings.mode == Mode::Bandit {
            let counts = WindowedCounts::of(&experiment, timeline, DataWindow::Present(now), now);
            let live = |posterior: Posterior| {
                posterior.beliefs.into_iter().take(experiment.variants.live().len())
            };
            reported.extend(live(Posterior::of_goal(&counts)).map(Arm::from));
            let bold = Posterior::for_choices(&counts);
            let temperature = if bold.shifts <= 1 { STEADY_TEMPERATURE } else { TEMPERATURE };
            tempered.extend(live(bold).map(|belief| Arm::from(belief.narrowed(temperature))));
        }
        Self { experiment, reported, tempered, models }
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
        if variants.is_weighted() {
            let weight = |&k: &usize| variants[k].weight;
            return positions.choose_weighted(rng, weight).map_or(positions[0], |&k| k);
        } else if settings.mode == Mode::AbTest || (floors > 0.0 && rng.random::<f64>() < floors) {
            return positions[rng.random_range(..positions.len())];
        }
        if settings.has_guardrails()
            && candidates.includes(variants.live()[0])
            && rng.random::<f64>() < GUARDED_CONTROL_SHARE
        {
            return positions[0];
        }
        let (direction, exploration) = (settings.goal.direction(), settings.exploration);
        let (arms, segment_temperature) = match rng.random::<f64>() < EXPLORING_SHARE {
            true => (&self.reported, 1.0),
            false => (&self.tempered, TEMPERATURE),
        };
        positions[match &self.models {
            Some(models) => {
                let scores =
                    models.of(segment).scores(segment, positions.iter().map(|&k| &variants[k]));
                thompson::pick(
                    scores.map(|score| Arm::from(score.narrowed(segment_temperature))),
                    direction,
                    exploration,
                    rng,
                )
            }
            None if positions.len() == arms.len() => {
                thompson::pick(arms, direction, exploration, rng)
            }
            None => {
                let arm_at = |&k: &usize| &arms[variants.live().partition_point(|&live| live < k)];
                thompson::pick(positions.iter().map(arm_at), direction, exploration, rng)
            }
        }]
    }
}
