//! Starting an engine and its tasks.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::checkpoint::CheckpointSchedule;
use super::follower::Follower;
use super::{announcer, sweep};
use crate::base::Result;
use crate::engine::state::Catalog;
use crate::engine::{Clock, Engine, admin};
use crate::store::{Health, Store};

const MAINTENANCE_EVERY: Duration = Duration::from_secs(5);
const KEYS_EVERY: Duration = Duration::from_millis(500);

/// Loads every experiment, and keeps them up to date until [`Engine::close`].
pub async fn start(
    store: Arc<dyn Store>,
    clock: Clock,
    seed: u64,
    has_webhooks: bool,
) -> Result<Arc<Engine>> {
    let (sender, commands) = mpsc::unbounded_channel();
    let (catalog, offsets) = Catalog::load(&*store, &clock, None).await?;
    let engine = Arc::new(Engine::new(store, clock, seed, catalog, sender, has_webhooks)?);
    engine.refresh_keys().await?;
    engine.spawn(Follower::new(engine.clone(), offsets).run(commands));
    engine.spawn(maintain(engine.clone()));
    if engine.store.is_shared() {
        engine.spawn(follow_keys(engine.clone()));
    }
    if has_webhooks {
        engine.spawn(announcer::run(engine.clone()));
    }
    // An end that passed while no node was up takes effect before the first visitor comes.
    for state in engine.catalog().all() {
        if state.due_review(engine.now()).is_some_and(|review| review.last) {
            // The follower tries again if this fails.
            let _ = admin::review(&engine, &state).await;
        }
    }
    Ok(engine)
}

async fn follow_keys(engine: Arc<Engine>) {
    loop {
        tokio::time::sleep(KEYS_EVERY).await;
        // While the store is down, the keys stay as they were.
        let _ = engine.refresh_keys().await;
    }
}

async fn maintain(engine: Arc<Engine>) {
    let mut checkpoints = CheckpointSchedule::new(engine.clock.monotonic());
    loop {
        tokio::time::sleep(MAINTENANCE_EVERY).await;
        // A shared store that refuses visitors may be full, and a sweep or a checkpoint frees it.
        let Health { failing, unreachable, .. } = engine.store.health();
        if unreachable || (failing && !engine.store.is_shared()) {
            continue;
        }
        if let Err(error) = checkpoints.run_if_due(&engine).await {
            tracing::warn!("a checkpoint was put off: {error}");
        }
        if let Ok(Some(lease)) = sweep::take_turn(&engine).await {
            engine.spawn(sweep::sweep_and_reschedule(engine.clone(), lease));
        }
    }
}
