//! The policy: each variant's share of new visitors, given the current beliefs.
//!
//! The shares are worked out first and the variant is drawn from them, so its propensity is exact.

use std::sync::Arc;

use parking_lot::RwLock;
use rand::{Rng, RngExt};
use rand_distr::Exp1;
use smallvec::SmallVec;

use super::{DataWindow, Models, Posterior, Shift, WindowedCounts};
use crate::base::{Timestamp, limits};
use crate::counts::Timeline;
use crate::experiment::{Candidates, Experiment, Mode, Sample, Stratum, Visit};
use crate::stats::shares::{self, CubeRoot, Normal, Shares};
use crate::stats::{Beta, Contest};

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

/// A ranking's propensities are its items' frequencies among this many rankings, itself included.
const RANKINGS_DRAWN: usize = 128;

type Normals = SmallVec<[Normal; 8]>;

/// An experiment with what is believed of it at one moment. It never changes; it is replaced.
#[derive(Debug)]
pub struct Beliefs {
    pub experiment: Arc<Experiment>,
    /// As reported and tempered, for each live variant in order. They are empty where choices do not need them.
    roots: [Vec<CubeRoot>; 2],
    /// The same on the scale that is drawn from, by position.
    normals: [Vec<Normal>; 2],
    /// The live variants' shares, if they are the same for every visitor.
    shares: Vec<f64>,
    /// The same for the first few sets of candidates that have come.
    shares_by_set: RwLock<Vec<(Vec<usize>, Shares)>>,
    pub models: Models,
}

impl Beliefs {
    pub fn new(
        experiment: Arc<Experiment>,
        timeline: &Timeline,
        models: Models,
        now: Timestamp,
    ) -> Self {
        let (roots, normals, shares, shares_by_set) = Default::default();
        let mut beliefs = Self { experiment, roots, normals, shares, shares_by_set, models };
        if beliefs.models.segments.is_none() && beliefs.experiment.settings.mode == Mode::Bandit {
            let experiment = &*beliefs.experiment;
            let counts = WindowedCounts::of(experiment, timeline, DataWindow::Present(now), now);
            let live = |posterior: Posterior| {
                posterior.beliefs.into_iter().take(experiment.variants.live().len())
            };
            let bold = Posterior::for_choices(&counts);
            let temperature = if bold.shifts <= 1 { STEADY_TEMPERATURE } else { TEMPERATURE };
            let both: [Vec<Beta>; 2] = [
                live(Posterior::of_goal(&counts)).collect(),
                live(bold).map(|belief| belief.narrowed(temperature)).collect(),
            ];
            beliefs.roots =
                both.each_ref().map(|own| own.iter().copied().map(CubeRoot::of).collect());

            let direction = experiment.settings.goal.direction();
            beliefs.normals = beliefs.roots.each_ref().map(|roots| {
                let mut all = vec![Normal::default(); experiment.variants.len()];
                experiment
                    .variants
                    .live()
                    .iter()
                    .zip(roots)
                    .for_each(|(&k, root)| all[k] = root.normal(direction));
                all
            });
            let [reported, tempered] =
                both.each_ref().map(|own| Contest::of(own, direction).win_probability);
            let means = both[1].iter().map(|belief| direction.sign() * belief.mean());
            beliefs.shares = beliefs.blend(&reported, &tempered, means, true).into_vec();
        }
        beliefs
    }

    /// The variant to show to a new visitor.
    pub fn draw(&self, candidates: &Candidates<'_>, visit: &Visit, rng: &mut impl Rng) -> Sample {
        let (positions, variants) = (candidates.positions(), &self.experiment.variants);
        let mut pick = |shares: &[f64], stratum| {
            let index = pick(shares, rng.random());
            Sample { position: positions[index], propensity: Some(shares[index]), stratum }
        };
        if variants.is_weighted() {
            let total: f64 = positions.iter().map(|&k| variants[k].weight).sum();
            return pick(
                &positions.iter().map(|&k| variants[k].weight / total).collect::<Shares>(),
                Stratum::ALL,
            );
        } else if self.experiment.settings.mode == Mode::AbTest {
            let (position, propensity) =
                (positions[rng.random_range(..positions.len())], 1.0 / positions.len() as f64);
            return Sample { position, propensity: Some(propensity), stratum: Stratum::ALL };
        } else if self.is_personal() {
            let shares = self.shares_for(positions, visit);
            let has_metrics = !self.experiment.settings.metrics.is_empty();
            return pick(
                &shares,
                if has_metrics { Stratum::of(&shares, positions, variants) } else { Stratum::ALL },
            );
        } else if positions.len() == self.shares.len() {
            return pick(&self.shares, Stratum::ALL);
        } else if let Some((_, shares)) =
            self.shares_by_set.read().iter().find(|known| known.0 == positions)
        {
            return pick(shares, Stratum::ALL);
        }
        let shares = self.shares_for(positions, visit);
        if self.shares_by_set.read().len() < limits::CANDIDATE_SETS {
            self.shares_by_set.write().push((positions.into(), shares.clone()));
        }
        pick(&shares, Stratum::ALL)
    }

    /// The `count` variants to show among those at `positions`, the best slot's first.
    ///
    /// The ranking is one of many that are drawn alike, picked evenly, so an item's frequency among
    /// them is its exact propensity. That takes time, so it is done only where events are kept.
    pub fn rank(
        &self,
        positions: &[usize],
        count: usize,
        visit: &Visit,
        rng: &mut impl Rng,
    ) -> Vec<Sample> {
        let (settings, variants) = (&self.experiment.settings, &self.experiment.variants);
        let is_learning = settings.mode == Mode::Bandit && count > 0;
        let personal = (is_learning && self.is_personal()).then(|| self.normals(positions, visit));
        let mut scores = Vec::with_capacity(positions.len());
        let mut draw = |scores: &mut Vec<(f64, usize)>| {
            let is_even = rng.random::<f64>() < settings.min_share * positions.len() as f64;
            let kind = (is_learning && !is_even)
                .then(|| usize::from(rng.random::<f64>() >= EXPLORING_SHARE));
            let (explores, favours_control) = (
                rng.random::<f64>() < settings.exploration,
                rng.random::<f64>() < GUARDED_CONTROL_SHARE,
            );
            scores.clear();
            scores.extend(positions.iter().enumerate().map(|(index, &position)| {
                let belief = |kind: usize| {
                    personal
                        .as_ref()
                        .map_or_else(|| self.normals[kind][position], |own| own[kind][index])
                };
                let score = match kind.map(belief) {
                    // The first of these exponential variables to come falls to each variant by its weight.
                    None => -rng.sample::<f64, _>(Exp1) / variants[position].weight,
                    Some(_)
                        if favours_control
                            && position == variants.live()[0]
                            && settings.has_guardrails() =>
                    {
                        f64::MAX
                    }
                    Some(belief) => {
                        if explores {
                            belief.draw(rng)
                        } else {
                            belief.narrowed(1e-6).draw(rng)
                        }
                    }
                };
                (-score, position)
            }));
            if count < scores.len() {
                scores.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0));
                scores.truncate(count);
            }
            scores.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        };
        draw(&mut scores);
        let mut samples: Vec<Sample> =
            scores.iter().map(|entry| Sample::undrawn(entry.1)).collect();
        if settings.event_retention.is_some() {
            let mut matches = vec![1.0; samples.len()];
            for _ in 1..RANKINGS_DRAWN {
                draw(&mut scores);
                matches
                    .iter_mut()
                    .zip(samples.iter().zip(&scores))
                    .for_each(|(sum, (own, other))| *sum += f64::from(own.position == other.1));
            }
            samples
                .iter_mut()
                .zip(matches)
                .for_each(|(sample, sum)| sample.propensity = Some(sum / RANKINGS_DRAWN as f64));
        }
        samples
    }

    /// Whether the shares depend on who the visitor is.
    fn is_personal(&self) -> bool {
        self.models.segments.is_some() || self.models.attributes.is_some()
    }

    /// What is believed of the variants at `positions` for this visit: as reported, and tempered.
    fn normals(&self, positions: &[usize], visit: &Visit) -> [Normals; 2] {
        let (variants, direction) =
            (&self.experiment.variants, self.experiment.settings.goal.direction());
        // Both lists ascend, so each position is looked for after the one before.
        let indexes = || {
            let mut live = variants.live().iter().enumerate();
            positions.iter().map(move |k| live.find(|own| own.1 == k).map_or(0, |own| own.0))
        };
        if !self.is_personal() {
            return self.normals.each_ref().map(|all| positions.iter().map(|&k| all[k]).collect());
        }
        let mut factors = SmallVec::<[CubeRoot; 8]>::new();
        match &self.models.attributes {
            Some(model) => {
                let (profile, numbers) = (
                    model.dictionary.profile(&visit.attributes),
                    positions.iter().map(|&k| variants[k].number),
                );
                factors.extend(model.shifts(&profile, numbers, |_| true).map(Shift::cube_root))
            }
            None => factors.resize(positions.len(), Shift::default().cube_root()),
        }
        match &self.models.segments {
            Some(models) => {
                let scores = models
                    .of(&visit.segment)
                    .scores(&visit.segment, positions.iter().map(|&k| &variants[k]));
                let normal =
                    |(belief, factor)| CubeRoot::of(belief).times(factor).normal(direction);
                let reported: Normals = scores.zip(factors).map(normal).collect();
                let tempered = reported.iter().map(|belief| belief.narrowed(TEMPERATURE)).collect();
                [reported, tempered]
            }
            None => [(&self.roots[0], 1.0), (&self.roots[1], STEADY_TEMPERATURE)].map(
                |(roots, temperature)| {
                    let normal = |(index, factor): (usize, &CubeRoot)| {
                        let relative_variance =
                            factor.relative_variance * temperature * temperature;
                        roots[index]
                            .times(CubeRoot { relative_variance, ..*factor })
                            .normal(direction)
                    };
                    indexes().zip(&factors).map(normal).collect()
                },
            ),
        }
    }

    fn shares_for(&self, positions: &[usize], visit: &Visit) -> Shares {
        let [reported, tempered] = self.normals(positions, visit);
        let (means, has_control) = (
            tempered.iter().map(|belief| belief.mean),
            positions[0] == self.experiment.variants.live()[0],
        );
        let chances = shares::win_probabilities([&reported, &tempered]);
        self.blend(&chances[0], &chances[1], means, has_control)
    }

    /// The shares that follow from both kinds of win probability, and from the settings.
    fn blend(
        &self,
        reported: &[f64],
        tempered: &[f64],
        means: impl Iterator<Item = f64> + Clone,
        has_control: bool,
    ) -> Shares {
        let settings = &self.experiment.settings;
        let best = means.clone().fold(f64::MIN, f64::max);
        let greedy = (1.0 - settings.exploration)
            / means.clone().filter(|&mean| mean == best).count() as f64;
        let floor = settings.min_share.min(1.0 / reported.len() as f64);
        let above_floors = (1.0 - floor * reported.len() as f64).max(0.0);
        let for_control =
            if has_control && settings.has_guardrails() { GUARDED_CONTROL_SHARE } else { 0.0 };
        let share = |(k, mean): (usize, f64)| {
            let sampled = EXPLORING_SHARE * reported[k] + (1.0 - EXPLORING_SHARE) * tempered[k];
            let own = settings.exploration * sampled + if mean == best { greedy } else { 0.0 };
            floor
                + above_floors
                    * ((1.0 - for_control) * own + if k == 0 { for_control } else { 0.0 })
        };
        means.enumerate().map(share).collect()
    }
}

/// The index whose share holds `point`, a number from 0 to 1.
fn pick(shares: &[f64], mut point: f64) -> usize {
    let found = shares.iter().position(|share| {
        point -= share;
        point < 0.0
    });
    // Rounding can leave the shares a hair short of 1.
    found.or_else(|| shares.iter().rposition(|&share| share > 0.0)).unwrap_or(0)
}
