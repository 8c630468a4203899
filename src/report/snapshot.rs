//! An experiment's past, for charts over time.

use super::Analysis;
use crate::base::Timestamp;
use crate::counts::Timeline;
use crate::model::{DataWindow, Posterior};
use crate::stats::{Beta, Contest};

/// How an experiment stood at one time. Both lists are by position.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub time: Timestamp,
    pub win_probability: Vec<f64>,
    /// Of the exposures since the previous snapshot.
    pub traffic_share: Vec<f64>,
}

impl Snapshot {
    /// Up to `count` snapshots of the past, each judged by the visitors who had arrived by then.
    pub fn series(analysis: &Analysis<'_>, count: usize) -> Vec<Self> {
        let (variants, periods) = (&analysis.experiment.variants, &analysis.timeline.periods);
        let mut so_far = Timeline::default();
        let snapshots =
            periods.chunks(periods.len().div_ceil(count).max(1)).filter_map(|periods| {
                so_far.periods.extend_from_slice(periods);
                let time = periods.iter().map(|period| period.last_exposure).max()?;
                let mut traffic_share = vec![0.0; variants.len()];
                for (variant, tally) in periods.iter().flat_map(|period| &period.tallies) {
                    traffic_share[variants.position(*variant)?] += tally.exposures as f64;
                }
                let total: f64 = traffic_share.iter().sum();
                traffic_share.iter_mut().for_each(|share| *share /= total);

                let posterior =
                    Posterior::fit(analysis.experiment, &so_far, DataWindow::Present(time));
                let (positions, scores): (Vec<usize>, Vec<Beta>) =
                    (posterior.positions.iter().zip(posterior.scores))
                        .filter(|&(&position, _)| variants[position].was_live_at(time))
                        .unzip();
                let contest = Contest::of(&scores, analysis.experiment.settings.goal.direction());
                let mut win_probability = vec![0.0; variants.len()];
                positions
                    .into_iter()
                    .zip(contest.win_probability)
                    .for_each(|(k, p)| win_probability[k] = p);
                (total > 0.0).then_some(Self { time, win_probability, traffic_share })
            });
        snapshots.collect()
    }
}
