//! What a node does with records that a newer banditd has written.

use std::sync::Arc;

use futures_util::TryStreamExt;

use crate::attribution::Outcome;
use crate::base::{Id, SERVER_ITSELF, Shard};
use crate::counts::Tally;
use crate::engine::admin::{self, Change};
use crate::engine::serve::{self, RewardRequest, RewardTarget};
use crate::engine::testing::{DAY, TestEngine, draft};
use crate::experiment::Visit;
use crate::store::embedded::fragile::Fragile;
use crate::store::schema::{Collection, Key};
use crate::store::{Durability, Event, Records, Store};
use crate::testing::{NEW_FIELD, with_field};

const VISITORS: &[Collection] = &[Collection::Assignments, Collection::AttributionStates];

/// The experiment `e`, in which the unit `u` has placed one order.
async fn shop() -> (TestEngine, Arc<dyn Store>) {
    let store = Fragile::default().store();
    let engine = TestEngine::start(store.clone(), 0).await;
    admin::create(
        &engine,
        &SERVER_ITSELF,
        draft("e", "goal = { kind = 'value', max_value = 9.0 }"),
        false,
    )
    .await
    .unwrap();
    engine.visit("e", "u", Visit::default()).await;
    assert_eq!(engine.reward(order("1")).await, Ok(vec![Outcome::Recorded]));
    (engine, store)
}

fn order(id: &str) -> RewardRequest {
    let plain = RewardRequest::to(RewardTarget::Unit("u".into()));
    RewardRequest { experiment_id: "e".into(), reward_id: id.into(), value: Some(1.0), ..plain }
}

async fn records(store: &Arc<dyn Store>, collections: &'static [Collection]) -> Records {
    store.scan(collections).try_concat().await.unwrap()
}

/// Changes every record of `collections`, and announces a change to `e`.
async fn edit(
    store: &Arc<dyn Store>,
    collections: &'static [Collection],
    change: fn(&[u8]) -> Vec<u8>,
) {
    let records = records(store, collections).await;
    let edit = store.transact(Durability::Synced, move |transaction| {
        records.iter().for_each(|(key, bytes)| transaction.put_bytes(key.clone(), change(bytes)));
        transaction.log(Shard::CATALOG, Event::Defined(Id::parse("id", "e")?));
        Ok(())
    });
    edit.await.unwrap();
}

fn add_field(record: &[u8]) -> Vec<u8> {
    [record, &NEW_FIELD].concat()
}

#[tokio::test]
async fn unknown_fields_survive_changes_rewards_and_links() {
    const ALL: &[Collection] =
        &[Collection::Definitions, Collection::Assignments, Collection::AttributionStates];
    let (engine, store) = shop().await;
    edit(&store, ALL, add_field).await;
    let before = records(&store, ALL).await;

    assert_eq!(engine.reward(order("2")).await, Ok(vec![Outcome::Recorded]));
    // One of these ids has a lower hash than `u`, so the assignment moves.
    for alias in 0..99 {
        serve::link(&engine, "u", &alias.to_string()).await.unwrap();
    }
    admin::change(&engine, &SERVER_ITSELF, "e", String::new(), Change::RetireVariant("b".into()))
        .await
        .unwrap();

    let after = records(&store, ALL).await;
    assert_eq!(after.len(), 3);
    assert!(after.iter().all(|(_, bytes)| bytes.ends_with(&NEW_FIELD)));
    assert!(after[0] != before[0] && after[2] != before[2]);
}

#[tokio::test]
async fn nothing_of_an_experiment_that_is_not_understood_is_swept() {
    for change in [|record: &[u8]| with_field(record, 4, &NEW_FIELD), |_: &[u8]| vec![9]] {
        let (engine, store) = shop().await;
        engine.checkpoint().await.unwrap();
        engine.close().await;
        edit(&store, &[Collection::Definitions], change).await;
        let engine = TestEngine::start(store, 1).await;
        engine.clock.advance(400 * DAY);
        assert_eq!(engine.sweep().await, Ok(0));
        assert_eq!(engine.records(VISITORS).await, 2);

        admin::delete(&engine, &SERVER_ITSELF, "e", String::new()).await.unwrap();
        engine.sweep().await.unwrap();
        assert_eq!(
            engine.records(VISITORS).await + engine.records(&[Collection::Checkpoints]).await,
            0
        );
    }
}

#[tokio::test]
async fn a_checkpoint_with_unknown_fields_is_served_from_and_never_overwritten() {
    let (engine, store) = shop().await;
    engine.checkpoint().await.unwrap();
    engine.close().await;
    edit(&store, &[Collection::Checkpoints], add_field).await;
    let (engine, before) = (
        TestEngine::start(store.clone(), 1).await,
        records(&store, &[Collection::Checkpoints]).await,
    );
    engine.visit("e", "v", Visit::default()).await;
    assert_eq!(engine.total("e").await, Tally { value: 1.0, value_square: 1.0, ..Tally::of(1, 2) });
    assert!(engine.checkpoint().await.unwrap_err().to_string().contains("newer banditd"));
    assert_eq!(records(&store, &[Collection::Checkpoints]).await, before);
}

/// Writes the entry of the log that comes after the last.
async fn append_to_log(store: &Arc<dyn Store>, entry: Vec<u8>) {
    let next = records(store, &[Collection::Log]).await.len() as u64 + 1;
    let key = Key { collection: Collection::Log, bytes: next.to_be_bytes()[..].into() };
    let append = store.transact(Durability::Synced, move |transaction| {
        transaction.put_bytes(key.clone(), entry.clone());
        Ok(())
    });
    append.await.unwrap();
}

#[tokio::test]
async fn an_unknown_event_is_not_trimmed_away() {
    let (engine, store) = shop().await;
    append_to_log(&store, with_field(&[2, 5], 1, &NEW_FIELD)).await;
    assert_eq!(engine.total("e").await.conversions, 1);
    assert!(engine.checkpoint().await.unwrap_err().to_string().contains("newer banditd"));
    assert_eq!(engine.unreadiness(), None);
}

#[tokio::test]
async fn a_node_that_cannot_read_the_log_is_not_ready() {
    let (engine, store) = shop().await;
    append_to_log(&store, vec![3]).await;
    assert!(engine.sync().await.unwrap_err().to_string().contains("newer banditd"));
    assert!(engine.unreadiness().unwrap().contains("cannot follow"));
}
