//! The task that watches verdicts and start times, for webhooks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::base::{Result, Uid};
use crate::engine::Engine;
use crate::engine::admin::notices::{Standing, tell_of_standing};
use crate::store::Durability::Synced;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The pause is at least this many times as long as a look took.
const PAUSE_FACTOR: u32 = 30;

pub async fn run(engine: Arc<Engine>) {
    let mut seen = FxHashMap::default();
    loop {
        let mut cost = Duration::ZERO;
        if let Err(error) = look(&engine, &mut seen, &mut cost).await {
            tracing::debug!("verdicts were not announced: {error}");
        }
        tokio::time::sleep(LOOK_EVERY.max(cost * PAUSE_FACTOR)).await;
    }
}

/// A node speaks only when its own view changes, so two that differ for a moment do not argue.
async fn look(
    engine: &Engine,
    seen: &mut FxHashMap<Uid, Standing>,
    cost: &mut Duration,
) -> Result<()> {
    let (catalog, now) = (engine.catalog(), engine.now());
    seen.retain(|&uid, _| catalog.find_uid(uid).is_ok());
    let summarise = move || {
        let (began, (states, _)) = (Instant::now(), catalog.supported());
        let unfinished = states.into_iter().filter(|state| !state.experiment().has_finished(now));
        let summaries =
            unfinished.filter_map(|state| Some((state.experiment(), state.summary(now).ok()?)));
        Ok((summaries.collect::<Vec<_>>(), began.elapsed()))
    };
    let summaries;
    (summaries, *cost) = engine.compute(summarise).await?;
    for (experiment, summary) in summaries {
        let (uid, standing) =
            (experiment.uid, Standing::of(&experiment, Some(&summary.verdict), now));
        if seen.get(&uid) != Some(&standing) {
            engine
                .store
                .transact(Synced, move |transaction| {
                    tell_of_standing(transaction, &experiment, &summary.verdict, now)
                })
                .await?;
            seen.insert(uid, standing);
        }
    }
    Ok(())
}
