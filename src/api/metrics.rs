//! `/metrics`: the server's own series, and those of each experiment, worked out at the scrape.

use std::cmp::Reverse;
use std::sync::Arc;

use metrics::{Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram};
use metrics::{gauge, histogram, with_local_recorder};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusRecorder};
use tonic::Code;

use super::status::in_connect;
use crate::engine::{Engine, Live};
use crate::experiment::{Outcome, Result, State, Timestamp, VerdictState};

/// Experiments get series until they would take this much; `docs/operations.md` gives the order.
const EXPERIMENT_BYTES: usize = 9_000_000;
/// What a series takes at most, besides its ids.
const SERIES_BYTES: usize = 80;

const BUCKETS: [f64; 13] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];

/// In the order of [`Outcome`].
const OUTCOMES: [&str; 6] =
    ["recorded", "capped", "duplicate", "late", "not_exposed", "other_event"];

pub struct Metrics {
    recorder: PrometheusRecorder,
    rewards: [Counter; OUTCOMES.len()],
    pub store_latency: Histogram,
}

impl Metrics {
    pub fn new() -> Result<Self, BuildError> {
        let recorder = PrometheusBuilder::new().set_buckets(&BUCKETS)?.build_recorder();
        let (rewards, store_latency) = with_local_recorder(&recorder, || {
            describe_counter!(
                "banditd_rewards_total",
                "Rewards that this node answered, by what came of them."
            );
            describe_histogram!("banditd_request_duration_seconds", "How long calls took.");
            describe_histogram!(
                "banditd_store_duration_seconds",
                "How long the store took to commit."
            );
            describe_gauge!("banditd_store_queue_depth", "Transactions that wait for the store.");
            describe_gauge!("banditd_store_up", "Whether the store takes writes.");
            describe_gauge!(
                "banditd_sync_lag_seconds",
                "How far this node's counts may be behind the store's."
            );
            describe_gauge!("banditd_experiments", "Experiments that exist.");
            describe_gauge!(
                "banditd_experiments_omitted",
                "Experiments that this scrape had no room for."
            );
            let rewards =
                OUTCOMES.map(|outcome| counter!("banditd_rewards_total", "outcome" => outcome));
            (rewards, histogram!("banditd_store_duration_seconds"))
        });
        Ok(Self { recorder, rewards, store_latency })
    }

    pub(super) fn request_duration(&self, method: &str, code: Code) -> Histogram {
        let labels = [("method", method.to_owned()), ("code", in_connect(code).0.to_owned())];
        with_local_recorder(&self.recorder, || {
            histogram!("banditd_request_duration_seconds", &labels)
        })
    }

    pub(super) fn count_reward(&self, outcome: Outcome) {
        self.rewards[outcome as usize].increment(1);
    }

    /// Sorts the histograms' samples into buckets, which would otherwise pile up between scrapes.
    pub fn tidy(&self) {
        self.recorder.handle().run_upkeep();
    }

    pub async fn scrape(&self, engine: &Arc<Engine>) -> Result<String> {
        // Metrics matter most when the store is down, so they do not depend on it.
        if !engine.store_health().failing {
            let _ = engine.sync().await;
        }
        let (source, own, health) = (engine.clone(), self.recorder.handle(), engine.store_health());
        let (series, count, omitted) =
            engine.compute(move || experiments(source.all(), source.now())).await?;
        with_local_recorder(&self.recorder, || {
            gauge!("banditd_store_queue_depth").set(health.queue_depth as f64);
            gauge!("banditd_store_up").set(f64::from(!health.failing));
            gauge!("banditd_sync_lag_seconds").set(std::time::Duration::from(engine.lag()));
            gauge!("banditd_experiments").set(count as f64);
            gauge!("banditd_experiments_omitted").set(omitted as f64);
        });
        engine.compute(move || Ok(own.render() + &series)).await
    }
}

/// The experiments' series, how many experiments there are, and how many of them were left out.
fn experiments(mut lives: Vec<Arc<Live>>, now: Timestamp) -> Result<(String, usize, usize)> {
    lives.sort_by_cached_key(|live| {
        (live.experiment().state(now).is_finished(), Reverse(live.total().exposures))
    });
    let mut bytes = 0;
    let fits = |live: &&Arc<Live>| {
        let experiment = live.experiment();
        let series = SERIES_BYTES + experiment.id.as_str().len();
        let variants =
            experiment.variants.live().iter().map(|&k| experiment.variants[k].id.as_str().len());
        bytes += 3 * series + variants.map(|id| 4 * (series + id)).sum::<usize>();
        bytes <= EXPERIMENT_BYTES
    };
    let shown: Vec<_> = lives.iter().take_while(fits).collect();
    // A recorder for this scrape alone, so that what has been deleted or retired leaves no series.
    let recorder = PrometheusBuilder::new().build_recorder();
    with_local_recorder(&recorder, || {
        describe_counter!("banditd_exposures_total", "Exposures that this node counted.");
        describe_counter!("banditd_conversions_total", "Conversions that this node counted.");
        describe_gauge!("banditd_win_probability", "The probability that the variant is the best.");
        describe_gauge!(
            "banditd_expected_loss",
            "What choosing the variant is expected to lose for each exposure."
        );
        describe_gauge!(
            "banditd_regret",
            "What has been lost against always showing the best variant."
        );
        describe_gauge!("banditd_verdict_stop", "Whether the verdict is to stop.");
        describe_gauge!("banditd_running", "Whether the experiment is running.");
        shown.iter().try_for_each(|live| record(live, now))
    })?;
    Ok((recorder.handle().render(), lives.len(), lives.len() - shown.len()))
}

fn record(live: &Live, now: Timestamp) -> Result<()> {
    let (experiment, summary) = (live.experiment(), live.summary(now)?);
    let id = ("experiment", experiment.id.to_string());
    let labels = [id.clone()];
    gauge!("banditd_regret", &labels).set(summary.regret);
    gauge!("banditd_verdict_stop", &labels)
        .set(f64::from(summary.verdict.state == VerdictState::Stop));
    gauge!("banditd_running", &labels).set(f64::from(experiment.state(now) == State::Running));
    for standing in &summary.variants {
        let (labels, served) =
            ([id.clone(), ("variant", standing.id.to_string())], live.served(standing.number));
        counter!("banditd_exposures_total", &labels).absolute(served.exposures);
        counter!("banditd_conversions_total", &labels).absolute(served.conversions);
        gauge!("banditd_win_probability", &labels).set(standing.win_probability);
        gauge!("banditd_expected_loss", &labels).set(standing.expected_loss);
    }
    Ok(())
}
