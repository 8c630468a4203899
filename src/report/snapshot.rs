//! An experiment's past, for charts over time.

use super::Analysis;
use crate::base::Timestamp;
use crate::counts::{Period, Timeline};
use crate::model::{DataWindow, Posterior, WindowedCounts};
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
    /// The last has the chances of the report.
    pub fn series(analysis: &Analysis<'_>, count: usize) -> Vec<Self> {
        let variants = &analysis.experiment.variants;
        let mut so_far = Timeline::default();
        let slices: Vec<&[Period]> = analysis.timeline.slices().collect();
        let snapshots = slices.chunks(slices.len().div_ceil(count).max(1)).filter_map(|slices| {
            let periods = &slices.concat();
            so_far.periods.extend_from_slice(periods);
            let time = periods.iter().map(|period| period.last_exposure).max()?;
            let mut traffic_share = vec![0.0; variants.len()];
            for (variant, tally) in periods.iter().flat_map(|period| &period.tallies) {
                traffic_share[variants.position(*variant)?] += tally.exposures as f64;
            }
            let total: f64 = traffic_share.iter().sum();
            traffic_share.iter_mut().for_each(|share| *share /= total);

            let counts = WindowedCounts::of(
                analysis.experiment,
                &so_far,
                DataWindow::Present(time),
                analysis.now,
            );
            let posterior = Posterior::of_goal(&counts);
            let (positions, scores): (Vec<usize>, Vec<Beta>) =
                (posterior.positions.iter().zip(posterior.beliefs))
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
        let mut snapshots: Vec<Self> = snapshots.collect();
        if let Some(last) = snapshots.last_mut() {
            last.win_probability.fill(0.0);
            let now = variants.live().iter().zip(&analysis.contest().win_probability);
            now.for_each(|(&position, &probability)| last.win_probability[position] = probability);
        }
        snapshots
    }
}
