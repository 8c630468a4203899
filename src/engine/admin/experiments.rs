//! Creating, changing and deleting experiments.

use std::collections::HashSet;
use std::sync::Arc;

use super::definitions::{self, commit, current};
use super::review::{review, verdict};
use crate::base::{Error, Id, Result, Span, Uid, limits};
use crate::engine::{Engine, ExperimentState};
use crate::experiment::{Draft, Experiment, Review, VariantDraft};
use crate::store::schema::keys;

/// How soon a deleted experiment's records start to be swept away.
const SWEEP_AFTER_DELETION: Span = Span::seconds(60);

type Reviser = Box<dyn Fn(&Experiment) -> Result<Draft> + Send>;

pub enum Change {
    Pause,
    Resume,
    /// On this variant; if it is empty, on the one that the verdict says to stop on.
    Conclude(String),
    AddVariant(VariantDraft),
    RetireVariant(String),
    /// Replaces the definition with what `reviser` makes of it. A `dry_run` stores nothing.
    Revise {
        reviser: Reviser,
        dry_run: bool,
    },
}

/// An experiment with all that was acknowledged, and concluded if that is due.
pub async fn get(engine: &Engine, id: &str) -> Result<Arc<ExperimentState>> {
    engine.sync().await?;
    let state = engine.find(id)?;
    review(engine, &state).await.map(|()| state)
}

pub async fn create(engine: &Engine, draft: Draft, dry_run: bool) -> Result<Experiment> {
    let experiment = Experiment::new(draft, Uid(rand::random()), engine.now())?;
    commit(engine, move |transaction| {
        let (id, count) =
            (&experiment.id, transaction.get(&keys::experiment_count())?.unwrap_or(0));
        if transaction.get_bytes(&keys::definition(id.as_str()).raw)?.is_some() {
            return Err(Error::AlreadyExists(format!("experiment \"{id}\" exists already")));
        } else if count >= limits::EXPERIMENTS {
            let message =
                format!("the limit is {count} experiments; delete some that have finished");
            return Err(Error::Exhausted(message));
        } else if !dry_run {
            transaction.put(keys::experiment_count(), &(count + 1))?;
            definitions::put(transaction, &experiment)?;
        }
        Ok(experiment.clone())
    })
    .await
}

/// An empty `etag` matches any.
pub async fn change(
    engine: &Engine,
    id: &str,
    etag: String,
    mut change: Change,
) -> Result<Experiment> {
    let (state, now) = (get(engine, id).await?, engine.now());
    if matches!(&change, Change::Conclude(winner) if winner.is_empty()) {
        let verdict = verdict(engine, &state, Review { as_of: now, last: false }).await?;
        let winner = verdict.winner().ok_or_else(|| {
            Error::Precondition(format!(
                "name the winner, since the verdict is: {}",
                verdict.summary
            ))
        })?;
        change = Change::Conclude(winner.to_string());
    }
    let id = state.experiment().id.clone();
    let exposed: HashSet<_> =
        state.aggregates.lock().counts.timeline.tallies().map(|t| t.0).collect();
    commit(engine, move |transaction| {
        let before = current(transaction, &id, &etag)?;
        let mut experiment = before.clone();
        match &change {
            Change::Pause => experiment.pause(now),
            Change::Resume => experiment.resume(now),
            Change::Conclude(winner) => experiment.conclude(winner, now),
            Change::AddVariant(variant) => experiment.add_variant(variant.clone(), now),
            Change::RetireVariant(variant) => experiment.retire_variant(variant, now),
            Change::Revise { reviser, .. } => experiment.revise(reviser(&before)?, &exposed, now),
        }?;
        if !matches!(change, Change::Revise { dry_run: true, .. }) {
            definitions::save(transaction, &before, &mut experiment)?;
        }
        Ok(experiment)
    })
    .await
}

/// Without an `etag`, it also deletes an experiment whose definition cannot be read.
pub async fn delete(engine: &Engine, id: &str, etag: String) -> Result<()> {
    let (id, now) = (Id::parse("experiment_id", id)?, engine.now());
    commit(engine, move |transaction| {
        let is_stored = transaction.get_bytes(&keys::definition(id.as_str()).raw)?.is_some();
        match current(transaction, &id, &etag) {
            Ok(experiment) => transaction.delete(keys::checkpoint(experiment.uid).raw),
            // The sweep deletes its checkpoint.
            Err(Error::Unavailable(_)) if is_stored && etag.is_empty() => {}
            Err(error) => return Err(error),
        }
        let count = transaction.get(&keys::experiment_count())?.unwrap_or(1);
        transaction.put(keys::experiment_count(), &(count - 1))?;
        let sweep = transaction.get(&keys::next_sweep())?.unwrap_or(now);
        transaction.put(keys::next_sweep(), &sweep.min(now + SWEEP_AFTER_DELETION))?;
        definitions::remove(transaction, &id);
        Ok(())
    })
    .await
}
