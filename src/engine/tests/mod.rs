//! What only a disk that misbehaves, or a look inside the store, can show.

mod versions;

use std::sync::Arc;

use super::admin::{self, Change};
use super::serve::{self, ChoiceRequest};
use super::state::Catalog;
use super::testing::{DAY, TestEngine, draft, redis};
use crate::attribution::Outcome;
use crate::base::{Error, SERVER_ITSELF, Segment};
use crate::counts::Tally;
use crate::experiment::{Reason, Visit};
use crate::store::Store;
use crate::store::embedded::fragile::Fragile;
use crate::store::schema::Collection;
use crate::testing::valkey::Valkey;

#[tokio::test]
async fn a_power_cut_loses_no_reward_and_no_change() {
    let disk = Fragile::default();
    let engine = TestEngine::start(disk.store(), 0).await;
    admin::create(&engine, &SERVER_ITSELF, draft("e", ""), false).await.unwrap();
    assert_eq!(
        TestEngine::start(disk.after_power_cut().store(), 1).await.total("e").await,
        Tally::default()
    );
    for n in 1..=20 {
        let choice = engine.visit("e", &n.to_string(), Visit::default()).await;
        assert_eq!(engine.convert(&choice).await, Ok(Outcome::Recorded));
        let survivor = TestEngine::start(disk.after_power_cut().store(), n).await;
        assert_eq!(survivor.total("e").await, Tally::of(n, n));
        assert_eq!(survivor.convert(&choice).await, Ok(Outcome::Duplicate));
    }
    admin::change(&engine, &SERVER_ITSELF, "e", String::new(), Change::Conclude("b".into()))
        .await
        .unwrap();
    let survivor = TestEngine::start(disk.after_power_cut().store(), 21).await;
    assert_eq!(survivor.visit("e", "", Visit::default()).await.reason, Reason::Concluded);
}

#[tokio::test]
async fn a_choice_is_synced_without_anyone_asking() {
    let disk = Fragile::default();
    let engine = TestEngine::start(disk.store(), 0).await;
    admin::create(&engine, &SERVER_ITSELF, draft("e", ""), false).await.unwrap();
    engine.visit("e", "u", Visit::default()).await;
    disk.await_sync();
    assert_eq!(
        TestEngine::start(disk.after_power_cut().store(), 1).await.total("e").await,
        Tally::EXPOSURE
    );
}

#[tokio::test]
async fn a_failed_write_is_never_acknowledged() {
    let disk = Fragile::default();
    let engine = TestEngine::start(disk.store(), 0).await;
    admin::create(&engine, &SERVER_ITSELF, draft("e", ""), false).await.unwrap();
    let choice = engine.visit("e", "u", Visit::default()).await;
    assert_eq!(engine.unreadiness(), None);
    disk.fill_up();
    assert!(matches!(engine.convert(&choice).await, Err(Error::Unavailable(_))));
    assert!(matches!(
        admin::create(&engine, &SERVER_ITSELF, draft("f", ""), false).await,
        Err(Error::Unavailable(_))
    ));
    assert_eq!(engine.visit("e", "", Visit::default()).await.reason, Reason::Degraded);
    assert_eq!(engine.total("e").await, Tally::EXPOSURE);
    assert!(engine.unreadiness().is_some());
}

#[tokio::test]
async fn a_reward_commits_whole_when_its_caller_hangs_up() {
    let engine = TestEngine::start(Fragile::default().store(), 0).await;
    admin::create(&engine, &SERVER_ITSELF, draft("e", ""), false).await.unwrap();
    let choice = engine.visit("e", "", Visit::default()).await;
    assert!(futures_util::FutureExt::now_or_never(engine.convert(&choice)).is_none());
    assert_eq!(engine.convert(&choice).await, Ok(Outcome::Duplicate));
    assert_eq!(engine.total("e").await, Tally::of(1, 1));
}

#[tokio::test]
async fn checkpoints_trim_the_log_and_change_no_count() {
    let disk = Fragile::default();
    let engine = TestEngine::start(disk.store(), 0).await;
    for id in ["busy", "idle"] {
        admin::create(&engine, &SERVER_ITSELF, draft(id, ""), false).await.unwrap();
    }
    engine.visit("idle", "", Visit::default()).await;
    for n in 0..30 {
        let segment = Segment::parse(&[format!("page {}", n % 4)]).unwrap();
        engine
            .convert(&engine.visit("busy", "", Visit { segment, ..Visit::default() }).await)
            .await
            .unwrap();
        if n % 10 == 4 {
            engine.checkpoint().await.unwrap();
            assert_eq!(engine.records(&[Collection::Log]).await, 1);
        }
    }
    let again = TestEngine::start(disk.after_power_cut().store(), 1).await;
    assert_eq!(again.total("idle").await, Tally::EXPOSURE);
    let export = async |engine: &TestEngine| {
        admin::get(engine, &SERVER_ITSELF, "busy").await.unwrap().export(None, 1_000).unwrap().0
    };
    assert_eq!(export(&again).await, export(&engine).await);
    assert_eq!(again.total("busy").await, Tally::of(30, 30));
}

async fn sweeping_frees_what_has_expired_and_nothing_else(store: Arc<dyn Store>) {
    let (engine, visitors) = (
        TestEngine::start(store, 0).await,
        &[Collection::Assignments, Collection::AttributionStates],
    );
    for (id, settings) in
        [("bandit", ""), ("test", "mode = 'ab_test'\nmanual_conclusion = true"), ("gone", "")]
    {
        admin::create(&engine, &SERVER_ITSELF, draft(id, settings), false).await.unwrap();
        engine.convert(&engine.visit(id, "u", Visit::default()).await).await.unwrap();
    }
    let deferred =
        engine.visit("bandit", "late", Visit { defer_exposure: true, ..Visit::default() }).await;
    serve::link(&engine, "x", "y").await.unwrap();
    assert_eq!((engine.sweep().await, engine.records(visitors).await), (Ok(0), 7));
    admin::delete(&engine, &SERVER_ITSELF, "gone", String::new()).await.unwrap();
    // Its assignment, its attribution state and its one revision.
    assert_eq!(engine.sweep().await, Ok(3));

    // The windows have closed, and the days of grace are over, so the attribution states go.
    engine.clock.advance(7 * DAY);
    assert_eq!(engine.sweep().await, Ok(2));
    assert_eq!(
        serve::expose(&engine, &SERVER_ITSELF, &deferred.decision_id).await,
        Ok(Outcome::Recorded)
    );
    engine.clock.advance(24 * DAY);
    assert_eq!(engine.sweep().await, Ok(1));
    assert_eq!(engine.visit("bandit", "late", Visit::default()).await.reason, Reason::Sticky);
    engine.clock.advance(100 * DAY);
    engine.sweep().await.unwrap();
    assert_eq!(
        (engine.records(visitors).await, engine.records(&[Collection::Links]).await),
        (1, 0)
    );
    assert_eq!(engine.visit("test", "u", Visit::default()).await.reason, Reason::Sticky);
    assert_eq!(engine.total("bandit").await, Tally::of(1, 2));
}

#[tokio::test]
async fn the_embedded_store_is_swept() {
    sweeping_frees_what_has_expired_and_nothing_else(Fragile::default().store()).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn the_shared_store_is_swept() {
    sweeping_frees_what_has_expired_and_nothing_else(redis(&Valkey::start("")).await).await;
}

#[tokio::test]
async fn a_deleted_experiment_gives_its_disk_space_back() {
    fn size(path: &std::path::Path) -> u64 {
        let children = std::fs::read_dir(path).into_iter().flatten().flatten();
        children.map(|child| size(&child.path())).sum::<u64>()
            + path.metadata().map_or(0, |m| m.len())
    }
    let directory = tempfile::tempdir().unwrap();
    let disk = crate::store::embedded::Fjall::open(directory.path()).unwrap();
    let engine = TestEngine::start(
        Arc::new(crate::store::embedded::Embedded::new(disk, metrics::Histogram::noop()).unwrap()),
        0,
    )
    .await;
    admin::create(&engine, &SERVER_ITSELF, draft("e", ""), false).await.unwrap();
    for thousand in 0..30 {
        let request = |n| ChoiceRequest {
            experiment_id: "e".into(),
            unit_id: format!("{thousand}.{n}"),
            ..ChoiceRequest::default()
        };
        serve::choose(&engine, &SERVER_ITSELF, (0..1_000).map(request).collect()).await;
    }
    engine.store.reclaim().await.unwrap();
    let tables = directory.path().join("store/keyspaces");
    let before = size(&tables);
    admin::delete(&engine, &SERVER_ITSELF, "e", String::new()).await.unwrap();
    assert_eq!(engine.sweep().await, Ok(30_000 + 1), "its assignments and its revision");
    assert!(size(&tables) < before / 4, "{before} bytes became {}", size(&tables));
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_node_that_was_left_behind_by_the_log_reads_the_checkpoints() {
    let valkey = Valkey::start("");
    let (engine, store) = (TestEngine::start(redis(&valkey).await, 0).await, redis(&valkey).await);
    admin::create(&engine, &SERVER_ITSELF, draft("e", ""), false).await.unwrap();
    let (behind, offsets) = Catalog::load(&*store, &engine.clock, None).await.unwrap();
    for _ in 0..3 {
        engine.convert(&engine.visit("e", "", Visit::default()).await).await.unwrap();
        engine.checkpoint().await.unwrap();
    }
    assert!(store.follow(&offsets).await.unwrap().gap);
    let (loaded, _) = Catalog::load(&*store, &engine.clock, Some(&behind)).await.unwrap();
    assert_eq!(loaded.find("e").unwrap().total(), Tally::of(3, 3));
}

#[tokio::test]
async fn a_sweep_deletes_the_events_of_the_forgotten_and_then_the_expired() {
    let engine = TestEngine::start(Fragile::default().store(), 0).await;
    admin::create(&engine, &SERVER_ITSELF, draft("e", "event_retention = '10d'"), false)
        .await
        .unwrap();
    for unit in ["ada", "bo"] {
        engine.convert(&engine.visit("e", unit, Visit::default()).await).await.unwrap();
    }
    serve::forget(&engine, "ada").await.unwrap();
    for (days, left) in [(1, 2), (10, 0)] {
        engine.clock.advance(DAY * days);
        engine.sweep().await.unwrap();
        assert_eq!(engine.records(&[Collection::VisitorEvents, Collection::Forgotten]).await, left);
    }
}
