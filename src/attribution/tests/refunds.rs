//! Orders, refunds, links and retries in a random order, against a model that works every total
//! out anew from all that has been sent.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::attribution::Outcome;
use crate::base::{Error, SERVER_ITSELF, Timestamp};
use crate::counts::Tally;
use crate::engine::serve::{self, RefundRequest, RewardRequest, RewardTarget};
use crate::engine::testing::{DAY, TestEngine, draft, redis};
use crate::engine::{self, Clock, admin};
use crate::experiment::Visit;
use crate::store::Store;
use crate::store::embedded::fragile::Fragile;
use crate::testing::valkey::Valkey;

const UNITS: usize = 4;
const ORDERS: usize = 6;
const CAP: f64 = 100.0;
const SETTINGS: &str = "goal = { event = 'buy', kind = 'value', max_value = 100.0 }
    conversion_window = '10d'
    assignment_ttl = '20d'
    metrics = [{ id = 'buyers', event = 'buy' }]";

fn value_of(order: usize) -> f64 {
    20.0 * (order + 1) as f64
}

/// A refund's id says how much it is for.
fn amount_of(refund: usize) -> Option<f64> {
    [None, Some(10.0), Some(15.0), Some(50.0)][refund]
}

#[derive(Clone, Default)]
struct Order {
    /// The unit whose exposure has counted it.
    holder: Option<usize>,
    refunds: BTreeSet<usize>,
    left: f64,
    is_refunded: bool,
}

/// Each unit was exposed a moment after the one before, so the lowest of linked units gets their orders.
struct Model {
    people: [usize; UNITS],
    orders: [Order; ORDERS],
    /// Each is a unit, an order and a refund.
    waiting: Vec<[usize; 3]>,
    is_window_open: bool,
}

impl Model {
    /// `None` if the order is unknown to this unit's person, and an error if the refund exceeds it.
    fn apply(&mut self, [unit, order, refund]: [usize; 3]) -> Option<Result<Outcome, ()>> {
        let order = &mut self.orders[order];
        order.holder.filter(|&holder| self.people[holder] == self.people[unit])?;
        let amount = amount_of(refund).unwrap_or(order.left);
        Some(if order.refunds.contains(&refund) || (order.is_refunded && refund == 0) {
            Ok(Outcome::Duplicate)
        } else if amount > order.left {
            Err(())
        } else {
            order.refunds.insert(refund);
            (order.left, order.is_refunded) = (order.left - amount, amount == order.left);
            Ok(Outcome::Recorded)
        })
    }

    fn refund(&mut self, sent: [usize; 3]) -> Result<Outcome, ()> {
        self.apply(sent).unwrap_or_else(|| {
            let is_same = |known: &[usize; 3]| {
                self.people[known[0]] == self.people[sent[0]] && known[1..] == sent[1..]
            };
            Ok(if self.waiting.iter().any(is_same) {
                Outcome::Duplicate
            } else if self.is_window_open {
                self.waiting.push(sent);
                Outcome::AwaitingOrder
            } else {
                Outcome::Late
            })
        })
    }

    /// After a link, those of the person who was exposed first come first.
    fn apply_waiting(&mut self) {
        for sent in std::mem::take(&mut self.waiting) {
            if self.apply(sent).is_none() {
                self.waiting.push(sent);
            }
        }
    }

    fn link(&mut self, units: [usize; 2]) {
        self.waiting.sort_by_key(|sent| self.people[sent[0]]);
        let [a, b] = units.map(|unit| self.people[unit]);
        self.people = self.people.map(|person| if person == a.max(b) { a.min(b) } else { person });
        self.apply_waiting();
    }

    fn total(&self, unit: usize) -> Tally {
        let standing =
            self.orders.iter().filter(|order| order.holder == Some(unit) && !order.is_refunded);
        let value = standing.clone().fold(0.0, |sum, order| sum + order.left).min(CAP);
        Tally { value, value_square: value * value, ..Tally::of(standing.count().min(1) as u64, 1) }
    }
}

async fn run(store: Arc<dyn Store>, seed: u64) -> BTreeSet<String> {
    let (clock, mut rng, mut seen) = (
        Clock::stopped_at(Timestamp(1_800_000_000_000)),
        SmallRng::seed_from_u64(seed),
        BTreeSet::new(),
    );
    let start = async || {
        TestEngine(engine::start(store.clone(), clock.clone(), seed, false).await.unwrap())
    };
    let (mut engine, mut decisions) = (start().await, Vec::new());
    admin::create(&engine, &SERVER_ITSELF, draft("e", SETTINGS), false).await.unwrap();
    for unit in 0..UNITS {
        // Each is in a period of its own, which shows where its orders are counted.
        clock.advance(DAY / 12);
        decisions.push(engine.visit("e", &unit.to_string(), Visit::default()).await.decision_id);
    }
    let mut model = Model {
        people: std::array::from_fn(|unit| unit),
        orders: Default::default(),
        waiting: Vec::new(),
        is_window_open: true,
    };
    for step in 0..60 {
        let (unit, order) = (rng.random_range(..UNITS), rng.random_range(..ORDERS));
        // An order is always sent for the same unit, and a refund for that unit or for another.
        let (buyer, is_order) = (order % UNITS, rng.random_bool(0.3) && model.is_window_open);
        let unit = if is_order || rng.random_bool(0.7) { buyer } else { unit };
        let ways = [
            (RewardTarget::Unit(unit.to_string()), "e"),
            (RewardTarget::Unit(unit.to_string()), ""),
            (RewardTarget::Decision(decisions[unit].clone()), ""),
        ];
        // Once the window has closed, a unit's record is kept only for its own orders.
        let is_known = model.is_window_open || model.orders[order].holder == Some(unit);
        let (target, experiment_id) = ways.choose(&mut rng).unwrap().clone();
        let (experiment_id, event, reward_id) =
            (experiment_id.into(), "buy".into(), order.to_string());
        if step == 45 {
            clock.advance(DAY * 80);
            model.is_window_open = false;
            engine.sweep().await.unwrap();
        } else if is_order {
            let request = RewardRequest {
                experiment_id,
                event,
                reward_id,
                value: Some(value_of(order)),
                ..RewardRequest::to(target)
            };
            engine.reward(request).await.unwrap();
            if model.orders[order].holder.is_none() {
                model.orders[order] = Order {
                    holder: Some(model.people[unit]),
                    left: value_of(order),
                    ..Order::default()
                };
                model.apply_waiting();
            }
        } else if rng.random_bool(0.1) && model.is_window_open {
            let other = rng.random_range(..UNITS);
            serve::link(&engine, &unit.to_string(), &other.to_string()).await.unwrap();
            model.link([unit, other]);
        } else if rng.random_bool(0.05) {
            let _ = engine.checkpoint().await;
            engine.close().await;
            engine = start().await;
        } else if is_known {
            let refund = rng.random_range(0..4);
            let request = RefundRequest {
                target,
                experiment_id,
                event,
                reward_id,
                refund_id: refund.to_string(),
                value: amount_of(refund),
            };
            let outcome = match serve::refund(&engine, &SERVER_ITSELF, request).await {
                Err(Error::Invalid { .. }) => Err(()),
                credits => Ok(credits.unwrap()[0].credit.outcome),
            };
            assert_eq!(outcome, model.refund([unit, order, refund]), "seed {seed}, step {step}");
            seen.insert(format!("{outcome:?} {}", model.is_window_open));
        }
        let rows =
            engine.sync().await.unwrap().0.find("e").unwrap().export(None, usize::MAX).unwrap().0;
        let totals = (0..UNITS).map(|unit| model.total(unit));
        let buyers = totals.clone().map(|total| Tally::of(total.conversions, 1));
        let counted: Vec<Tally> = rows.iter().map(|row| row.tally).collect();
        assert_eq!(counted, totals.chain(buyers).collect::<Vec<_>>(), "seed {seed}, step {step}");
    }
    engine.close().await;
    seen
}

#[tokio::test]
async fn the_embedded_store_refunds_as_the_model_does() {
    let mut seen = BTreeSet::new();
    for seed in 0..100 {
        seen.extend(run(Fragile::default().store(), seed).await);
    }
    // Recorded, duplicate and refused, before and after the window closed, and awaiting its order.
    assert_eq!(seen.len(), 7, "{seen:?}");
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn the_shared_store_refunds_as_the_model_does() {
    for seed in 100..110 {
        run(redis(&Valkey::start("")).await, seed).await;
    }
}
