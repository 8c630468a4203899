//! `/metrics`: the server's own series, and those of each experiment, worked out at the scrape.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use metrics::{Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram};
use metrics::{gauge, histogram, with_local_recorder};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusRecorder};
use tonic::Code;

use super::status::in_connect;
use crate::attribution::Outcome;
use crate::base::{Id, Result, Timestamp, limits};
use crate::engine::{Engine, ExperimentState};
use crate::experiment::LifecycleState;
use crate::report::{Breach, VerdictState};

/// Experiments get series until they would take this much; `docs/operations.md` gives the order.
const EXPERIMENT_BYTES: usize = 9_000_000;
/// What a series takes at most, besides its ids.
const SERIES_BYTES: usize = 80;

const BUCKETS: [f64; 13] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];

/// Those of a reward, in the order of [`Outcome`].
const OUTCOMES: [&str; 6] =
    ["recorded", "capped", "duplicate", "late", "not_exposed", "other_event"];

pub struct Metrics {
    recorder: PrometheusRecorder,
    rewards: [Counter; OUTCOMES.len()],
    pub store_latency: Histogram,
    /// Of OFREP's calls for one flag, and for all.
    pub(super) evaluations: [Durations; 2],
}

/// How long the calls of one method take, by their status code.
pub(super) struct Durations {
    method: String,
    by_code: [OnceLock<Histogram>; 17],
}

impl Durations {
    pub fn of(method: &str) -> Self {
        Self { method: method.into(), by_code: Default::default() }
    }

    pub fn record(&self, metrics: &Metrics, code: Code, duration: std::time::Duration) {
        let register = || {
            let labels = [("method", self.method.clone()), ("code", in_connect(code).0.to_owned())];
            with_local_recorder(&metrics.recorder, || {
                histogram!("banditd_request_duration_seconds", &labels)
            })
        };
        self.by_code[code as usize].get_or_init(register).record(duration);
    }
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
            describe_gauge!(
                "banditd_experiments_unsupported",
                "Experiments that this node cannot serve, as when a newer banditd has changed them."
            );
            let rewards =
                OUTCOMES.map(|outcome| counter!("banditd_rewards_total", "outcome" => outcome));
            (rewards, histogram!("banditd_store_duration_seconds"))
        });
        Ok(Self {
            recorder,
            rewards,
            store_latency,
            evaluations: ["EvaluateFlag", "EvaluateFlags"].map(Durations::of),
        })
    }

    pub(super) fn count_reward(&self, outcome: Outcome) {
        self.rewards.get(outcome as usize).inspect(|counter| counter.increment(1));
    }

    /// Sorts the histograms' samples into buckets, which would otherwise pile up between scrapes.
    pub fn run_upkeep(&self) {
        self.recorder.handle().run_upkeep();
    }

    pub async fn scrape(&self, engine: &Arc<Engine>) -> Result<String> {
        // Metrics matter most when the store is down, so they do not depend on it.
        if !engine.store_health().unreachable {
            let _ = engine.sync().await;
        }
        let (source, own, health) = (engine.clone(), self.recorder.handle(), engine.store_health());
        let render = move || {
            let (states, unsupported) = source.catalog().supported();
            Ok((
                states.len() + unsupported.len(),
                unsupported.len(),
                experiments(states, source.now())?,
            ))
        };
        let (count, unsupported, (series, omitted)) = engine.compute(render).await?;
        with_local_recorder(&self.recorder, || {
            gauge!("banditd_store_queue_depth").set(health.queue_depth as f64);
            gauge!("banditd_store_up").set(f64::from(!health.failing));
            gauge!("banditd_sync_lag_seconds").set(std::time::Duration::from(engine.lag()));
            gauge!("banditd_experiments").set(count as f64);
            gauge!("banditd_experiments_omitted").set(omitted as f64);
            gauge!("banditd_experiments_unsupported").set(unsupported as f64);
        });
        engine.compute(move || Ok(own.render() + &series)).await
    }
}

/// The experiments' series, and how many experiments had no room.
fn experiments(mut states: Vec<Arc<ExperimentState>>, now: Timestamp) -> Result<(String, usize)> {
    states.sort_by_cached_key(|state| {
        (state.experiment().state(now).is_finished(), Reverse(state.total().exposures))
    });
    let mut bytes = 0;
    let fits = |state: &&Arc<ExperimentState>| {
        let experiment = state.experiment();
        let series = SERIES_BYTES + experiment.id.as_str().len();
        let variants =
            experiment.variants.live().iter().map(|&k| experiment.variants[k].id.as_str().len());
        let metrics = experiment.metrics.live().map(|(_, metric)| metric.id.as_str().len() + 20);
        bytes += 5 * series
            + experiment.winner().map_or(0, |winner| winner.id.as_str().len())
            + variants
                .map(|id| {
                    4 * (series + id)
                        + metrics.clone().map(|metric| 6 * (series + id + metric)).sum::<usize>()
                })
                .sum::<usize>()
            + experiment.variants.iter().filter(|variant| variant.stopped_by.is_some()).count()
                * (series + 2 * limits::ID_BYTES);
        bytes <= EXPERIMENT_BYTES
    };
    let shown: Vec<_> = states.iter().take_while(fits).collect();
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
        describe_gauge!("banditd_state", "1, with the experiment's state as a label.");
        describe_gauge!(
            "banditd_winner",
            "1, with the variant that a concluded experiment serves as a label."
        );
        describe_gauge!(
            "banditd_metric_rate",
            "The variant's rate in a metric, or its value for each exposure."
        );
        describe_gauge!(
            "banditd_metric_lift",
            "How far the variant exceeds the control in a metric."
        );
        describe_gauge!("banditd_metric_lift_low", "The low end of that lift's 95% interval.");
        describe_gauge!("banditd_metric_lift_high", "The high end of that lift's 95% interval.");
        describe_gauge!(
            "banditd_metric_beat_control_probability",
            "The probability that the variant beats the control in a metric."
        );
        describe_gauge!(
            "banditd_guardrail_breach_probability",
            "The probability that the variant does more harm than a guardrail allows."
        );
        describe_gauge!(
            "banditd_guardrail_breached",
            "1 for a variant that a guardrail has stopped."
        );
        shown.iter().try_for_each(|state| record(state, now))
    })?;
    Ok((recorder.handle().render(), states.len() - shown.len()))
}

fn record(state: &ExperimentState, now: Timestamp) -> Result<()> {
    let (experiment, summary) = (state.experiment(), state.summary(now)?);
    let id = ("experiment", experiment.id.to_string());
    let labels = [id.clone()];
    gauge!("banditd_regret", &labels).set(summary.regret);
    gauge!("banditd_verdict_stop", &labels)
        .set(f64::from(summary.verdict.state == VerdictState::Stop));
    gauge!("banditd_running", &labels)
        .set(f64::from(experiment.state(now) == LifecycleState::Running));
    gauge!("banditd_state", &[id.clone(), ("state", experiment.state(now).name().into())]).set(1.0);
    if let Some(winner) = experiment.winner() {
        gauge!("banditd_winner", &[id.clone(), ("variant", winner.id.to_string())]).set(1.0);
    }
    for variant in &summary.variants {
        let (labels, served) =
            ([id.clone(), ("variant", variant.id.to_string())], state.local.served(variant.number));
        counter!("banditd_exposures_total", &labels).absolute(served.exposures);
        counter!("banditd_conversions_total", &labels).absolute(served.conversions);
        if let Some((win_probability, loss)) = variant.win_probability.zip(variant.expected_loss) {
            gauge!("banditd_win_probability", &labels).set(win_probability);
            gauge!("banditd_expected_loss", &labels).set(loss);
        }
    }
    let labels = |metric: &Id, variant: &Id| {
        [id.clone(), ("metric", metric.to_string()), ("variant", variant.to_string())]
    };
    for Breach { metric_id, variant_id } in &summary.verdict.breaches {
        gauge!("banditd_guardrail_breached", &labels(metric_id, variant_id)).set(1.0);
    }
    for metric in &summary.metrics {
        for variant in
            metric.variants.iter().filter(|variant| !variant.retired && variant.exposure_count > 0)
        {
            let labels = labels(&metric.id, &variant.id);
            gauge!("banditd_metric_rate", &labels)
                .set(variant.value_per_exposure.unwrap_or(variant.rate));
            if let Some(probability) = variant.beat_control_probability {
                gauge!("banditd_metric_lift", &labels).set(variant.lift);
                gauge!("banditd_metric_lift_low", &labels).set(variant.lift_interval.0);
                gauge!("banditd_metric_lift_high", &labels).set(variant.lift_interval.1);
                gauge!("banditd_metric_beat_control_probability", &labels).set(probability);
            }
            if let Some(probability) = variant.breach_probability {
                gauge!("banditd_guardrail_breach_probability", &labels).set(probability);
            }
        }
    }
    Ok(())
}
