//! Gathering what a report rests on, for a whole experiment or for one segment of it.

use super::pooled::Layer;
use super::regret::Ledger;
use super::{
    Error, Experiment, Fits, History, Id, Lens, Pooled, Posterior, Result, Segment, Segments,
    Timeline, Timestamp, VariantNo, Verdict,
};
use crate::stats::pooling::Estimate;
use crate::stats::{Beta, Contest};

/// A group's figures are estimated from about this many of its segments.
const SURVEY_SIZE: usize = 1_000;

/// Everything that a report is derived from. It holds no reference to the counts.
pub struct Analysis<'a> {
    pub(super) experiment: &'a Experiment,
    pub(super) now: Timestamp,
    pub timeline: Timeline,
    pub(super) present: Posterior,
    /// The live variants' scores from visitors whose window has closed.
    pub(super) closed: Vec<Beta>,
    /// The mean of the closed scores if each segment showed its own leader.
    pub(super) personalised: Option<f64>,
    /// `None` where there are no segments, and the timeline tells all.
    pub(super) ledgers: Option<Vec<Ledger>>,
}

/// The part of a report that is cheap enough to compute for every experiment on each scrape.
#[derive(Clone, Debug)]
pub struct Summary {
    /// For the live variants, in order.
    pub variants: Vec<Prospect>,
    pub regret: f64,
    pub verdict: Verdict,
    pub exposures: u64,
    pub conversions: u64,
}

#[derive(Clone, Debug)]
pub struct Prospect {
    pub id: Id,
    pub number: VariantNo,
    pub win_probability: f64,
    pub expected_loss: f64,
}

/// How an experiment stood at one time. Both lists are by position.
#[derive(Clone, Debug)]
pub struct Moment {
    pub time: Timestamp,
    pub win_probability: Vec<f64>,
    /// Of the exposures since the moment before.
    pub traffic_share: Vec<f64>,
}

impl<'a> Analysis<'a> {
    pub fn of(
        experiment: &'a Experiment,
        history: &History,
        fits: Option<&Fits>,
        segment: &Segment,
        now: Timestamp,
    ) -> Result<Self> {
        match history.segments.as_deref().zip(fits.map(|fits| fits.of(segment))) {
            Some((segments, pooled)) => {
                Ok(Self::pooled(experiment, &history.timeline, segments, pooled, segment, now))
            }
            None if segment.is_root() => Ok(Self::plain(experiment, history.timeline.clone(), now)),
            None => Err(Error::NotFound(format!(
                "experiment \"{}\" has had no visitor with a segment",
                experiment.id
            ))),
        }
    }

    pub fn plain(experiment: &'a Experiment, timeline: Timeline, now: Timestamp) -> Self {
        let present = Posterior::fit(experiment, &timeline, Lens::Present(now));
        let mut closed = Posterior::fit(experiment, &timeline, Lens::Closed(now)).scores;
        closed.truncate(experiment.variants.live().len());
        Self { experiment, now, timeline, present, closed, personalised: None, ledgers: None }
    }

    fn pooled(
        experiment: &'a Experiment,
        whole: &Timeline,
        segments: &Segments,
        pooled: &Pooled,
        segment: &Segment,
        now: Timestamp,
    ) -> Self {
        let node = segments.find(segment);
        let group = pooled.group(segment.as_bytes());
        let timeline = match node {
            Some(0) => whole.clone(),
            Some(node) => segments.timeline(&segments.subtree(node), whole),
            None => whole.outline(),
        };
        let positions = Lens::Present(now).variants(experiment);
        let variants = || positions.iter().map(|&position| &experiment.variants[position]);
        let estimates = |layer: &Layer| -> Vec<Estimate> {
            let tree = &layer.tree;
            let survey = group.map(|group| tree.survey(group, SURVEY_SIZE));
            let standing = match (group, node) {
                (Some(group), _) => tree.standing(group),
                (None, Some(node)) => {
                    let scales = pooled.scales(layer, experiment, whole);
                    pooled.own_standing(layer, &segments.nodes[node], &scales)
                }
                (None, None) => tree.fresh_child(pooled.above(tree, segment)),
            };
            let of = |column| {
                let standardised = survey.as_ref().and_then(|survey| survey.standardised(column));
                standardised.unwrap_or_else(|| tree.estimate(&standing, column))
            };
            variants().map(|variant| pooled.estimate(layer, variant, of)).collect()
        };
        let beliefs = |layer: &Layer, estimates: &[Estimate]| -> Vec<Beta> {
            estimates.iter().map(|&estimate| layer.belief(estimate)).collect()
        };

        let rates = estimates(&pooled.rates);
        let present = Posterior {
            scores: beliefs(&pooled.scores, &estimates(&pooled.scores)),
            shared_variances: rates.iter().map(|estimate| estimate.shared_variance).collect(),
            rates: beliefs(&pooled.rates, &rates),
            levels: pooled.levels(&pooled.scores, whole),
            market: pooled.layout.market,
            positions: positions.clone(),
        };
        let live = experiment.variants.live().len();
        let closed = beliefs(&pooled.closed, &estimates(&pooled.closed)[..live]);
        let personalised = group.map(|group| {
            let columns: Vec<usize> =
                variants().take(live).filter_map(|v| pooled.column(v.number)).collect();
            let best = if experiment.settings.goal.minimize { f64::min } else { f64::max };
            let mean = pooled.closed.tree.survey(group, SURVEY_SIZE).personalised(&columns, best);
            pooled
                .closed
                .belief(Estimate { mean, relative_variance: 0.0, shared_variance: 0.0 })
                .mean()
        });

        let ledgers = match group {
            None => vec![Ledger::new(experiment, &timeline, &present, &present.scores, 1.0)],
            Some(group) => {
                let (layer, survey) =
                    (&pooled.scores, pooled.scores.tree.survey(group, SURVEY_SIZE));
                let ledger = |(leaf, standing, weight): (usize, _, _)| {
                    let of = |column| layer.tree.estimate(standing, column);
                    let scores: Vec<Beta> =
                        variants().map(|v| layer.belief(pooled.estimate(layer, v, of))).collect();
                    let timeline =
                        segments.timeline(&[pooled.layout.segments[leaf] as usize], whole);
                    Ledger::new(experiment, &timeline, &present, &scores, weight)
                };
                survey.leaves().map(ledger).collect()
            }
        };
        Self { experiment, now, timeline, present, closed, personalised, ledgers: Some(ledgers) }
    }

    pub fn is_segmented(&self) -> bool {
        self.ledgers.is_some()
    }

    pub fn contest(&self) -> Contest {
        let live = &self.present.scores[..self.experiment.variants.live().len()];
        Contest::of(live, self.experiment.settings.goal.direction())
    }

    /// What turns a score into the goal's own unit.
    pub(super) fn unit(&self) -> f64 {
        self.experiment.settings.goal.max_value.unwrap_or(1.0)
    }

    pub fn summary(&self) -> Summary {
        let Contest { win_probability, expected_loss, .. } = self.contest();
        let (scale, total) = (self.maturity() * self.unit(), self.timeline.total());
        let variants = &self.experiment.variants;
        let prospect = |(place, &position): (usize, &usize)| Prospect {
            id: variants[position].id.clone(),
            number: variants[position].number,
            win_probability: win_probability[place],
            expected_loss: expected_loss[place] * scale,
        };
        Summary {
            variants: variants.live().iter().enumerate().map(prospect).collect(),
            regret: self.expected_regret(),
            verdict: self.verdict(),
            exposures: total.exposures,
            conversions: total.conversions,
        }
    }

    /// Up to `count` moments of the past, each judged by the visitors who had arrived by then.
    pub fn moments(&self, count: usize) -> Vec<Moment> {
        let (variants, periods) = (&self.experiment.variants, &self.timeline.periods);
        let mut so_far = Timeline::default();
        let moments = periods.chunks(periods.len().div_ceil(count).max(1)).filter_map(|periods| {
            so_far.periods.extend_from_slice(periods);
            let time = periods.iter().map(|period| period.last_exposure).max()?;
            let mut traffic_share = vec![0.0; variants.len()];
            for (variant, tally) in periods.iter().flat_map(|period| &period.tallies) {
                traffic_share[variants.position(*variant)?] += tally.exposures as f64;
            }
            let total: f64 = traffic_share.iter().sum();
            traffic_share.iter_mut().for_each(|share| *share /= total);

            let posterior = Posterior::fit(self.experiment, &so_far, Lens::Present(time));
            let (positions, scores): (Vec<usize>, Vec<Beta>) =
                (posterior.positions.iter().zip(posterior.scores))
                    .filter(|&(&position, _)| variants[position].was_live_at(time))
                    .unzip();
            let contest = Contest::of(&scores, self.experiment.settings.goal.direction());
            let mut win_probability = vec![0.0; variants.len()];
            positions
                .into_iter()
                .zip(contest.win_probability)
                .for_each(|(k, p)| win_probability[k] = p);
            (total > 0.0).then_some(Moment { time, win_probability, traffic_share })
        });
        moments.collect()
    }
}
