//! Creating, changing and deleting experiments.

use std::collections::HashSet;
use std::sync::Arc;

use super::definitions::{Author, commit, current};
use super::layers::claim_slices;
use super::review::{review, verdict};
use crate::base::{Caller, Error, Id, Result, Span, Uid, limits, require};
use crate::engine::{Engine, ExperimentState};
use crate::experiment::{Draft, Evidence, Experiment, Review, VariantDraft};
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
    RestoreVariant(String),
    Reopen,
    /// Replaces the definition with what `reviser` makes of it.
    Revise {
        reviser: Reviser,
        keep_evidence: bool,
        dry_run: bool,
        may_do_nothing: bool,
    },
}

impl Change {
    /// Makes an experiment what `draft` describes, which it may be already.
    pub fn replacing(draft: Draft, keep_evidence: bool) -> Self {
        Self::Revise {
            reviser: Box::new(move |_| Ok(draft.clone())),
            keep_evidence,
            dry_run: false,
            may_do_nothing: true,
        }
    }
    /// What the history calls it.
    fn action(&self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Conclude(_) => "conclude",
            Self::AddVariant(_) => "add_variant",
            Self::RetireVariant(_) => "retire_variant",
            Self::RestoreVariant(_) => "restore_variant",
            Self::Reopen => "reopen",
            Self::Revise { .. } => "update",
        }
    }
}

/// An experiment as it is to be, whether or not it exists.
pub struct Wanted {
    pub draft: Draft,
    /// Otherwise one that exists keeps its mode.
    pub states_mode: bool,
    pub etag: String,
}

fn evidence_of(state: &ExperimentState, is_kept: bool) -> Evidence {
    let counts = &state.aggregates().counts;
    Evidence {
        exposed: counts.timeline.tallies().map(|entry| entry.0).collect(),
        measured: counts.measured(),
        is_kept,
    }
}

/// An experiment with all that was acknowledged, and concluded if that is due.
pub async fn get(engine: &Engine, caller: &Caller, id: &str) -> Result<Arc<ExperimentState>> {
    caller.require_reach(id)?;
    engine.sync().await?;
    let state = engine.find(id)?;
    review(engine, &state).await.map(|()| state)
}

pub async fn create(
    engine: &Engine,
    caller: &Caller,
    draft: Draft,
    dry_run: bool,
) -> Result<Experiment> {
    caller.require_reach(draft.id.as_str())?;
    let author = Author::new(engine, caller);
    let experiment = Experiment::new(draft, Uid(rand::random()), author.now)?;
    commit(engine, move |transaction| {
        author.create(transaction, &experiment)?;
        claim_slices(transaction, &author.caller, [&experiment], author.now)?;
        if dry_run {
            transaction.roll_back();
        }
        Ok(experiment.clone())
    })
    .await
}

/// An empty `etag` matches any.
pub async fn change(
    engine: &Engine,
    caller: &Caller,
    id: &str,
    etag: String,
    mut change: Change,
) -> Result<Experiment> {
    let (state, author) = (get(engine, caller, id).await?, Author::new(engine, caller));
    let now = author.now;
    if matches!(&change, Change::Conclude(winner) if winner.is_empty()) {
        let verdict =
            verdict(engine, &state, Review { as_of: now, last: false, may_conclude: true }).await?;
        let unsure = || {
            Error::Precondition(format!(
                "name the winner, since the verdict is: {}",
                verdict.summary
            ))
        };
        change = Change::Conclude(verdict.winner().ok_or_else(unsure)?.to_string());
    }
    let id = state.experiment().id.clone();
    let evidence =
        evidence_of(&state, matches!(change, Change::Revise { keep_evidence: true, .. }));
    commit(engine, move |transaction| {
        let before = current(transaction, &id, &etag)?;
        let mut experiment = before.clone();
        match &change {
            Change::Pause => experiment.pause(now),
            Change::Resume => experiment.resume(now),
            Change::Conclude(winner) => experiment.conclude(winner, now),
            Change::Reopen => experiment.reopen(now),
            Change::AddVariant(variant) => experiment.add_variant(variant.clone(), now),
            Change::RetireVariant(variant) => experiment.retire_variant(variant, now),
            Change::RestoreVariant(variant) => experiment.restore_variant(variant, now),
            Change::Revise { reviser, .. } => experiment.revise(reviser(&before)?, &evidence, now),
        }?;
        if experiment == before && !matches!(change, Change::Revise { may_do_nothing: true, .. }) {
            return Err(Error::Precondition(format!(
                "experiment \"{id}\" is like that already, so this would change nothing"
            )));
        }
        claim_slices(transaction, &author.caller, [&experiment], now)?;
        match change {
            Change::Revise { dry_run: true, .. } => transaction.roll_back(),
            _ => author.save(transaction, &before, &mut experiment, change.action())?,
        }
        Ok(experiment)
    })
    .await
}

/// Creates or replaces all of the experiments, or none. Returns each as it was, and as it is.
pub async fn apply(
    engine: &Engine,
    caller: &Caller,
    wanted: Vec<Wanted>,
    keep_evidence: bool,
    dry_run: bool,
) -> Result<Vec<(Option<Experiment>, Experiment)>> {
    require(wanted.len() <= limits::BATCH, "experiments", || {
        format!("the limit is {} at once", limits::BATCH)
    })?;
    let (mut ids, mut known) = (HashSet::new(), Vec::new());
    engine.sync().await?;
    for id in wanted.iter().map(|wanted| wanted.draft.id.as_str()) {
        caller.require_reach(id)?;
        require(ids.insert(id), "experiments", || format!("\"{id}\" is there twice"))?;
        let state = engine.find(id).ok();
        known.push((
            Uid(rand::random()),
            state.map(|state| evidence_of(&state, keep_evidence)).unwrap_or_default(),
        ));
    }
    let author = Author::new(engine, caller);
    commit(engine, move |transaction| {
        let mut results = Vec::new();
        for (Wanted { draft, states_mode, etag }, (uid, evidence)) in wanted.iter().zip(&known) {
            let (id, mut draft) = (&draft.id, draft.clone());
            let named = |error: Error| error.within(id);
            results.push(match current(transaction, id, etag) {
                Err(Error::NotFound(_)) if etag.is_empty() => {
                    let experiment = Experiment::new(draft, *uid, author.now).map_err(named)?;
                    author.create(transaction, &experiment)?;
                    (None, experiment)
                }
                before => {
                    let (before, mut experiment) = (before.clone()?, before?);
                    draft.settings.mode =
                        if *states_mode { draft.settings.mode } else { before.settings.mode };
                    experiment.revise(draft, evidence, author.now).map_err(named)?;
                    author.save(transaction, &before, &mut experiment, "update")?;
                    (Some(before), experiment)
                }
            });
        }
        // Last, so that experiments can trade slices.
        claim_slices(
            transaction,
            &author.caller,
            results.iter().map(|(_, after)| after),
            author.now,
        )?;
        if dry_run {
            transaction.roll_back();
        }
        Ok(results)
    })
    .await
}

/// Without an `etag`, it also deletes an experiment whose definition cannot be read.
pub async fn delete(engine: &Engine, caller: &Caller, id: &str, etag: String) -> Result<()> {
    caller.require_reach(id)?;
    let author = Author::new(engine, caller);
    let (id, now) = (Id::parse("experiment_id", id)?, engine.now());
    commit(engine, move |transaction| {
        let is_stored = transaction.get_bytes(&keys::definition(id.as_str()).raw)?.is_some();
        match current(transaction, &id, &etag) {
            Ok(experiment) => transaction.delete(keys::checkpoint(experiment.uid).raw),
            // The sweep deletes its checkpoint.
            Err(Error::Unavailable(_)) if is_stored && etag.is_empty() => {}
            Err(error) => return Err(error),
        }

        let sweep = transaction.get(&keys::next_sweep())?.unwrap_or(now);
        transaction.put(keys::next_sweep(), &sweep.min(now + SWEEP_AFTER_DELETION))?;
        author.remove(transaction, &id).map(|()| id.clone())
    })
    .await
    .map(|id| tracing::info!("{} has deleted experiment \"{id}\"", caller.name))
}
