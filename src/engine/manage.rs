//! Creating, changing and deleting experiments, and importing counts.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Engine, Live, no_such_experiment, sweep};
use crate::experiment::{
    Draft, Error, Experiment, Id, ImportRow, Result, Review, Segment, Timestamp, Uid, VariantDraft,
    Verdict, check_length, limits, require,
};
use crate::store::{Durability, Event, Key, Shard, Transaction, encode};

type Reviser = Box<dyn Fn(&Experiment) -> Result<Draft> + Send>;

pub enum Change {
    Pause,
    Resume,
    /// On this variant; if it is empty, on the one that the verdict says to stop on.
    Conclude(String),
    AddVariant(VariantDraft),
    RetireVariant(String),
    /// Becomes what the function makes of it, or with `dry_run` only seems to.
    Revise {
        reviser: Reviser,
        dry_run: bool,
    },
}

pub fn count_key() -> Key {
    Key::meta("experiments")
}

/// The stored experiment, if it is still the one that the caller read.
fn current(transaction: &mut Transaction<'_>, id: &Id, etag: &str) -> Result<Experiment> {
    let experiment = transaction.definition(id)?.ok_or_else(|| no_such_experiment(id.as_str()))?;
    if etag.is_empty() || etag == experiment.etag() {
        return Ok(experiment);
    }
    Err(Error::Stale(format!(
        "experiment \"{id}\" has changed since that etag was read; get it again, and retry"
    )))
}

/// Stores `changed`, unless it is as it was `before`.
fn save(
    transaction: &mut Transaction<'_>,
    before: &Experiment,
    changed: &mut Experiment,
) -> Result<()> {
    if changed == before {
        return Ok(());
    }
    changed.revision += 1;
    transaction.define(&changed.id, Some(changed))
}

impl Engine {
    /// Commits `work`, and returns once this node's choices follow from it.
    async fn commit<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = self.transact(Durability::Synced, work).await?;
        self.sync().await.map(|_| result)
    }

    /// An experiment with all that was acknowledged, and concluded if that is due.
    pub async fn get(&self, id: &str) -> Result<Arc<Live>> {
        self.sync().await?;
        let live = self.find(id)?;
        self.review(&live).await.map(|()| live)
    }

    pub async fn create(&self, draft: Draft, dry_run: bool) -> Result<Experiment> {
        let experiment = Experiment::new(draft, Uid(rand::random()), self.now())?;
        self.commit(move |transaction| {
            let (id, count) = (&experiment.id, transaction.get(&count_key())?.unwrap_or(0));
            if transaction.get_bytes(&Key::definition(id.as_str()))?.is_some() {
                return Err(Error::AlreadyExists(format!("experiment \"{id}\" exists already")));
            } else if count >= limits::EXPERIMENTS {
                let message =
                    format!("the limit is {count} experiments; delete some that have finished");
                return Err(Error::Exhausted(message));
            } else if !dry_run {
                transaction.put(count_key(), &(count + 1))?;
                transaction.define(id, Some(&experiment))?;
            }
            Ok(experiment.clone())
        })
        .await
    }

    /// An empty `etag` matches any.
    pub async fn change(&self, id: &str, etag: String, mut change: Change) -> Result<Experiment> {
        let (live, now) = (self.get(id).await?, self.now());
        if matches!(&change, Change::Conclude(winner) if winner.is_empty()) {
            let verdict = self.verdict(&live, Review { as_of: now, last: false }).await?;
            let winner = verdict.winner().ok_or_else(|| {
                Error::Precondition(format!(
                    "name the winner, since the verdict is: {}",
                    verdict.summary
                ))
            })?;
            change = Change::Conclude(winner.to_string());
        }
        let id = live.experiment().id.clone();
        let exposed: HashSet<_> =
            live.ledger.lock().history.timeline.tallies().map(|t| t.0).collect();
        self.commit(move |transaction| {
            let before = current(transaction, &id, &etag)?;
            let mut experiment = before.clone();
            match &change {
                Change::Pause => experiment.pause(now),
                Change::Resume => experiment.resume(now),
                Change::Conclude(winner) => experiment.conclude(winner, now),
                Change::AddVariant(variant) => experiment.add_variant(variant.clone(), now),
                Change::RetireVariant(variant) => experiment.retire_variant(variant, now),
                Change::Revise { reviser, .. } => {
                    experiment.revise(reviser(&before)?, &exposed, now)
                }
            }?;
            if !matches!(change, Change::Revise { dry_run: true, .. }) {
                save(transaction, &before, &mut experiment)?;
            }
            Ok(experiment)
        })
        .await
    }

    pub async fn delete(&self, id: &str, etag: String) -> Result<()> {
        let (id, now) = (Id::parse("experiment_id", id)?, self.now());
        self.commit(move |transaction| {
            let experiment = current(transaction, &id, &etag)?;
            let count: u64 = transaction.get(&count_key())?.unwrap_or(1);
            transaction.put(count_key(), &(count - 1))?;
            transaction.delete(Key::checkpoint(experiment.uid));
            sweep::hasten(transaction, now)?;
            transaction.define(&id, None)
        })
        .await
    }

    /// Returns whether this import had been made already.
    pub async fn import(
        &self,
        id: &str,
        import_id: &str,
        rows: Vec<ImportRow>,
        dry_run: bool,
    ) -> Result<bool> {
        require(!import_id.is_empty(), "import_id", || {
            "is required, so that sending the import again adds nothing".into()
        })?;
        check_length("import_id", import_id, limits::TEXT_BYTES)?;
        let experiment = self.get(id).await?.experiment();
        let counts = experiment.import(&rows, self.now())?;
        let (key, digest) =
            (Key::import(experiment.uid, import_id), *blake3::hash(&encode(&rows)?).as_bytes());
        self.commit(move |transaction| {
            current(transaction, &experiment.id, &experiment.etag())?;
            match transaction.get::<[u8; 32]>(&key)? {
                Some(known) if known == digest => return Ok(true),
                Some(_) => {
                    let message = "this import_id was used for other rows; give these a new one";
                    return Err(Error::AlreadyExists(message.into()));
                }
                None if dry_run => return Ok(false),
                None => transaction.put(key.clone(), &digest)?,
            }
            for count in &counts {
                transaction.log(Shard::CATALOG, Event::Counted(experiment.uid, count.clone()));
            }
            Ok(false)
        })
        .await
    }

    /// Concludes or ends an experiment if its schedule and its verdict say so. Of several nodes
    /// that try, one succeeds.
    pub(super) async fn review(&self, live: &Arc<Live>) -> Result<()> {
        let before = live.experiment();
        let Some(review) = before.review(self.now()) else { return Ok(()) };
        let mut after = Experiment::clone(&before);
        after.act_on(review, &self.verdict(live, review).await?);
        if after == *before {
            return Ok(());
        }
        let (id, state) = (before.id.clone(), after.state(self.now()).name());
        let finish = self.commit(move |transaction| {
            let is_unchanged =
                transaction.definition(&before.id)?.is_some_and(|now| now.etag() == before.etag());
            is_unchanged.then(|| save(transaction, &before, &mut after.clone())).transpose()
        });
        finish.await?.inspect(|()| tracing::info!("experiment \"{id}\" has {state}"));
        Ok(())
    }

    async fn verdict(&self, live: &Arc<Live>, review: Review) -> Result<Verdict> {
        let (live, as_of): (_, Timestamp) = (live.clone(), review.as_of);
        self.compute(move || match review.last {
            true => live.final_verdict(as_of),
            false => live.analyse(&Segment::default(), as_of, |_, analysis| analysis.verdict()),
        })
        .await
    }
}
