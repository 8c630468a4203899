//! Random sequences of calls, against a real engine and against the [`Plain`] model. They must
//! agree on every answer, and on the counts after every step.

mod plain;
mod refunds;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use plain::{Expected, HOUR, Kind, MAX_VALUE, Order, Plain, Request, TTL, UNITS, WINDOW};

use super::Outcome;
use crate::base::{Error, SERVER_ITSELF, Segment, Span, Timestamp};
use crate::counts::Tally;
use crate::engine::serve::{self, RewardRequest, RewardTarget};
use crate::engine::testing::{TestEngine, draft, redis};
use crate::engine::{self, Clock, admin};
use crate::experiment::{Reason, Visit};
use crate::store::embedded::fragile::Fragile;
use crate::store::schema::keys;
use crate::store::{Durability, Store};
use crate::testing::valkey::Valkey;

const START: Timestamp = Timestamp(1_800_000_000_000);
const KINDS: [Kind; 4] = [Kind::Clicks, Kind::PerPage, Kind::Revenue, Kind::AbTest];
const VARIANTS: [&str; 2] = ["a", "b"];
const STEPS: usize = 250;

fn id(kind: Kind) -> String {
    format!("{kind:?}")
}

fn settings(kind: Kind) -> String {
    let own = match kind {
        Kind::AbTest => "mode = 'ab_test'\nmanual_conclusion = true".into(),
        _ => format!("assignment_ttl = '{TTL}s'\nsticky_per_segment = {}", kind == Kind::PerPage),
    };
    let value = format!("goal.kind = 'value'\ngoal.max_value = {MAX_VALUE:.1}");
    let value = if kind == Kind::Clicks { "" } else { &value };
    format!("conversion_window = '{WINDOW}s'\ngoal.event = 'buy'\n{own}\n{value}")
}

struct Trial {
    store: Arc<dyn Store>,
    clock: Clock,
    engine: TestEngine,
    plain: Plain,
    /// The decision id and the experiment of each of the model's choices.
    decisions: Vec<(String, Kind)>,
    rng: SmallRng,
    /// Each step with its result, to print if the two disagree.
    steps: Vec<String>,
    /// The kinds of answer that have come up.
    seen: BTreeSet<String>,
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.steps.join("\n"));
        }
    }
}

impl Trial {
    async fn new(store: Arc<dyn Store>, seed: u64) -> Self {
        // Only the steps sweep, so that the model knows when.
        let never =
            store.transact(Durability::Synced, |t| t.put(keys::next_sweep(), &Timestamp(i64::MAX)));
        never.await.unwrap();
        let clock = Clock::stopped_at(START);
        let engine =
            TestEngine(engine::start(store.clone(), clock.clone(), seed, false).await.unwrap());
        for kind in KINDS {
            admin::create(&engine, &SERVER_ITSELF, draft(&id(kind), &settings(kind)), false)
                .await
                .unwrap();
        }
        let (rng, steps) = (SmallRng::seed_from_u64(seed), vec![format!("seed {seed}")]);
        Self {
            store,
            clock,
            engine,
            plain: Plain::new(),
            decisions: Vec::new(),
            rng,
            steps,
            seen: BTreeSet::new(),
        }
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.rng).unwrap()
    }

    fn unit(&mut self) -> usize {
        self.rng.random_range(..UNITS)
    }

    /// Mostly a recent one.
    fn decision(&mut self) -> usize {
        let reach = self.pick(&[3, 10, usize::MAX]).min(self.decisions.len());
        self.decisions.len() - 1 - self.rng.random_range(..reach)
    }

    fn note(&mut self, step: String) {
        self.steps.push(format!("{}: {step}", self.plain.now));
    }

    fn wait(&mut self, seconds: i64) {
        self.clock.advance(Duration::from_secs(seconds as u64));
        self.plain.now += seconds;
    }

    async fn step(&mut self) {
        self.wait(1);
        match if self.decisions.is_empty() { 0 } else { self.rng.random_range(0..100) } {
            0..36 => self.choose().await,
            36..45 => self.expose().await,
            45..77 => self.reward().await,
            77..82 => {
                let units = [self.unit(), self.unit()];
                self.note(format!("link {units:?}"));
                serve::link(&self.engine, &units[0].to_string(), &units[1].to_string())
                    .await
                    .unwrap();
                self.plain.link(units);
            }
            82..85 => {
                let unit = self.unit();
                self.note(format!("forget {unit}"));
                assert_eq!(
                    serve::forget(&self.engine, &unit.to_string()).await,
                    Ok(self.plain.forget(unit))
                );
            }
            85..92 => {
                let seconds =
                    self.pick(&[HOUR, WINDOW - 2, TTL - 2, 74 * HOUR - 2, 91 * 24 * HOUR]);
                self.wait(seconds);
            }
            92..96 => {
                self.note("sweep".into());
                let swept = self.engine.sweep().await.unwrap();
                self.seen.extend((swept > 0).then(|| "swept".into()));
                self.plain.expire();
            }
            // The engine's own round of checkpoints may overtake this one.
            96..98 => {
                assert!(matches!(self.engine.checkpoint().await, Ok(_) | Err(Error::Stale(_))))
            }
            _ => {
                self.note("restart".into());
                self.engine.close().await;
                let started =
                    engine::start(self.store.clone(), self.clock.clone(), self.rng.random(), false);
                self.engine = TestEngine(started.await.unwrap());
            }
        }
        assert_eq!(self.counts().await, self.plain.counts);
    }

    async fn choose(&mut self) {
        let unit = Some(self.unit()).filter(|_| self.rng.random_bool(0.85));
        let (kind, page) = (self.pick(&KINDS), self.pick(&[0, 1, 2]));
        let (defer, only) = (self.rng.random_bool(0.4), self.pick(&[None, None, Some(0), Some(1)]));
        let request = Request { kind, unit, page, defer, only };
        let visit = Visit {
            segment: Segment::parse(&[page.to_string()]).unwrap(),
            candidates: only.iter().map(|&only| VARIANTS[only].into()).collect(),
            defer_exposure: defer,
            ..Visit::default()
        };
        let unit = unit.map(|unit| unit.to_string()).unwrap_or_default();
        let choice = self.engine.visit(&id(kind), &unit, visit).await;
        let (variant, expected) = (choice.variant().number.0 as usize, self.plain.expect(request));
        self.note(format!("{request:?} gets {variant}: {expected:?} of {}", self.decisions.len()));
        self.seen.insert(format!("{:?}", choice.reason));
        assert!(only.is_none_or(|only| only == variant));
        match expected {
            Expected::Same(index) => {
                assert_eq!(
                    (choice.reason, variant),
                    (Reason::Sticky, self.plain.choices[index].variant)
                );
                assert_eq!(choice.decision_id, self.decisions[index].0);
            }
            Expected::NotEnrolled => assert_eq!(choice.reason, Reason::NotEnrolled),
            Expected::New => {
                assert_eq!(choice.reason, Reason::Sampled);
                self.plain.drawn(request, variant);
                self.decisions.push((choice.decision_id, kind));
            }
        }
    }

    async fn expose(&mut self) {
        let index = self.decision();
        self.note(format!("expose {index}"));
        let outcome =
            serve::expose(&self.engine, &SERVER_ITSELF, &self.decisions[index].0).await.unwrap();
        self.seen.insert(format!("exposure {outcome:?}"));
        assert_eq!(outcome, self.plain.expose(index));
    }

    async fn reward(&mut self) {
        let (index, unit, way) = (self.decision(), self.unit(), self.rng.random_range(0..3));
        let kind = self.decisions[index].1;
        // A reward that names an experiment with a value goal must have a value.
        let is_plain = (kind == Kind::Clicks || way == 2) && self.rng.random_bool(0.3);
        let (order_id, value) = (self.rng.random_range(0..6), self.pick(&[10.0, 25.0, 60.0]));
        let age = self.pick(&[None, None, None, Some(20), Some(HOUR), Some(70 * HOUR)]);
        let order = Order {
            id: Some(order_id).filter(|_| !is_plain),
            value: Some(value).filter(|_| !is_plain),
            age,
        };
        let by_unit = RewardTarget::Unit(unit.to_string());
        let (target, experiment_id, expected) = match way {
            0 => {
                let target = RewardTarget::Decision(self.decisions[index].0.clone());
                (target, String::new(), vec![self.plain.reward(index, order, true)])
            }
            1 => {
                let outcomes = self.plain.reward_unit(unit, kind, order);
                (
                    by_unit,
                    id(kind),
                    if outcomes.is_empty() { vec![Outcome::NotExposed] } else { outcomes },
                )
            }
            _ => (
                by_unit,
                String::new(),
                KINDS.map(|kind| self.plain.reward_unit(unit, kind, order)).concat(),
            ),
        };
        self.note(format!("reward by way {way}: choice {index}, unit {unit}, {kind:?}, {order:?}"));
        let request = RewardRequest {
            experiment_id,
            event: "buy".into(),
            value: order.value,
            reward_id: order.id.map(|id| id.to_string()).unwrap_or_default(),
            event_time: age.map(|age| START + Span::seconds(self.plain.now - age)),
            ..RewardRequest::to(target)
        };
        let [outcomes, expected] =
            [self.engine.reward(request).await.unwrap(), expected].map(|mut outcomes| {
                outcomes.sort_by_key(|&outcome| outcome as u8);
                outcomes
            });
        self.seen.extend(outcomes.iter().map(|outcome| format!("reward {outcome:?}")));
        assert_eq!(outcomes, expected);
    }

    async fn counts(&self) -> BTreeMap<(Kind, usize, usize), Tally> {
        let ((catalog, _), mut counts) =
            (self.engine.sync().await.unwrap(), BTreeMap::<_, Tally>::new());
        for kind in KINDS {
            for row in catalog.find(&id(kind)).unwrap().export(None, usize::MAX).unwrap().0 {
                let variant = VARIANTS.iter().position(|&id| id == row.variant_id).unwrap();
                *counts
                    .entry((kind, row.segment.parts()[0].parse().unwrap(), variant))
                    .or_default() += row.tally;
            }
        }
        counts
    }
}

/// Returns the kinds of answer that came up.
async fn run(store: Arc<dyn Store>, seed: u64) -> BTreeSet<String> {
    let mut trial = Trial::new(store, seed).await;
    for _ in 0..STEPS {
        trial.step().await;
    }
    trial.engine.close().await;
    std::mem::take(&mut trial.seen)
}

#[tokio::test]
async fn the_embedded_store_counts_as_the_plain_model_does() {
    let mut seen = BTreeSet::new();
    for seed in 0..100 {
        seen.extend(run(Fragile::default().store(), seed).await);
    }
    // Three reasons, three outcomes of an exposure, six of a reward, and a sweep that deleted.
    assert_eq!(seen.len(), 13, "{seen:?}");
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn the_shared_store_counts_as_the_plain_model_does() {
    for seed in 100..110 {
        run(redis(&Valkey::start("")).await, seed).await;
    }
}
