//! Concluding or ending an experiment when its schedule and its verdict say so.

use std::sync::Arc;

use super::definitions::{Author, commit};
use crate::base::{Result, SERVER_ITSELF, Segment};
use crate::engine::{Engine, ExperimentState};
use crate::experiment::{Experiment, Review};
use crate::report::Verdict;
use crate::store::schema::keys;

/// Several nodes may try at once, and one of them succeeds.
pub async fn review(engine: &Engine, state: &Arc<ExperimentState>) -> Result<()> {
    let before = state.experiment();
    let Some(review) = state.due_review(engine.now()) else { return Ok(()) };
    let mut after = Experiment::clone(&before);
    after.act_on(review, verdict(engine, state, review).await?.winner());
    if after == *before {
        return Ok(());
    }
    let (id, outcome) = (before.id.clone(), after.state(engine.now()).name());
    let (author, action) = (
        Author::new(engine, &SERVER_ITSELF),
        if after.winner().is_some() { "conclude" } else { "end" },
    );
    let finish = commit(engine, move |transaction| {
        let stored = transaction.get(&keys::definition(before.id.as_str()))?;
        let is_unchanged = stored.is_some_and(|stored| stored.etag() == before.etag());
        is_unchanged
            .then(|| author.save(transaction, &before, &mut after.clone(), action))
            .transpose()
    });
    finish.await?.inspect(|()| tracing::info!("experiment \"{id}\" has {outcome}"));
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
        false => state.analyse(&Segment::default(), review.as_of, Verdict::of),
    };
    engine.compute(judge).await
}
