//! What the server decides by itself: stopping a variant that does harm, and finishing an experiment.

use std::sync::Arc;

use super::definitions::{Author, commit};
use crate::base::{Result, SERVER_ITSELF};
use crate::engine::{Engine, ExperimentState};
use crate::experiment::{Experiment, Review};
use crate::report::{Scope, Verdict};
use crate::store::schema::keys;

/// Several nodes may try at once, and one of them succeeds.
pub async fn review(engine: &Engine, state: &Arc<ExperimentState>) -> Result<()> {
    super::offers::retire_idle(engine, state).await?;
    let before = state.experiment();
    let Some(review) = state.due_review(engine.now()) else { return Ok(()) };
    let mut after = Experiment::clone(&before);
    let Some(action) = verdict(engine, state, review).await?.act_on(&mut after, review)? else {
        return Ok(());
    };
    let (id, author) = (before.id.clone(), Author::new(engine, &SERVER_ITSELF));
    let save = commit(engine, move |transaction| {
        let stored = transaction.get(&keys::definition(before.id.as_str()))?;
        let is_unchanged = stored
            .is_some_and(|stored| (stored.uid, stored.version()) == (before.uid, before.version()));
        is_unchanged
            .then(|| author.save(transaction, &before, &mut after.clone(), action))
            .transpose()
    });
    save.await?.inspect(|()| tracing::info!("experiment \"{id}\" has been reviewed: {action}"));
    Ok(())
}

pub async fn verdict(
    engine: &Engine,
    state: &Arc<ExperimentState>,
    review: Review,
) -> Result<Verdict> {
    let state = state.clone();
    let judge = move || match review.last {
        true => state.final_verdict(review.as_of),
        false => state.analyse(&Scope::default(), review.as_of, Verdict::of),
    };
    engine.compute(judge).await
}
