//! Deleting the records that have expired, and those of deleted experiments.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

use crate::attribution::{Assignment, AttributionState, Expiry, Link, Ranking};
use crate::base::{Result, Span, Timestamp};
use crate::engine::admin::Erasure;
use crate::engine::{Engine, admin};
use crate::store::Durability::Written;
use crate::store::Transaction;
use crate::store::schema::{Collection, Key, Notice, Record, keys};

const SWEPT: &[Collection] = &[
    Collection::Meta,
    Collection::Checkpoints,
    Collection::Imports,
    Collection::Revisions,
    Collection::Outbox,
    Collection::Announcements,
    Collection::UnmatchedEvents,
    Collection::Assignments,
    Collection::AttributionStates,
    Collection::Links,
    Collection::Rankings,
    Collection::VisitorEvents,
];
const EVERY: Span = Span::hours(1);
const LONGEST_PAUSE: Span = Span::days(7);
/// How often a running sweep puts the next one off.
const RESCHEDULE_EVERY: Duration = Duration::from_secs(60);
/// An event from before its unit was forgotten may be written this much later, as after a failover.
const STRAGGLERS: Span = Span::seconds(1_800);
/// Choices queue behind no more deletions than this.
const AT_ONCE: usize = 64;

/// If a sweep is due and no other node has taken it, puts the next one off and returns its time.
pub async fn take_turn(engine: &Engine) -> Result<Option<Timestamp>> {
    let (now, due) = (engine.now(), engine.store.get(&keys::next_sweep()).await?);
    // One that is further off than any sweep would put it was set by a clock that was wrong.
    if due.is_some_and(|due| now < due && due < now + LONGEST_PAUSE) {
        return Ok(None);
    }
    reschedule(engine, due, now + EVERY).await
}

/// Moves the next sweep to `to` and returns that, unless it is no longer at `from`.
async fn reschedule(
    engine: &Engine,
    from: Option<Timestamp>,
    to: Timestamp,
) -> Result<Option<Timestamp>> {
    let swap = engine.store.transact(Written, move |transaction| {
        let is_unchanged = transaction.get(&keys::next_sweep())? == from;
        is_unchanged.then(|| transaction.put(keys::next_sweep(), &to).map(|()| to)).transpose()
    });
    swap.await
}

/// Sweeps, and puts the next sweep off so far that sweeping takes at most a twentieth of the time.
pub async fn sweep_and_reschedule(engine: Arc<Engine>, mut next: Timestamp) {
    let (began, mut sweep) = (Instant::now(), std::pin::pin!(sweep(&engine)));
    let swept = loop {
        let swept = tokio::time::timeout(RESCHEDULE_EVERY, &mut sweep).await.ok();
        let later = engine.now() + Span::from(began.elapsed() * 20).clamp(EVERY, LONGEST_PAUSE);
        next = reschedule(&engine, Some(next), later).await.ok().flatten().unwrap_or(next);
        if let Some(swept) = swept {
            break swept;
        }
    };
    match swept {
        Ok(deleted) => tracing::debug!("swept {deleted} records away"),
        Err(error) => tracing::warn!("a sweep was cut short: {error}"),
    }
}

/// Returns how many records it deleted.
pub async fn sweep(engine: &Engine) -> Result<usize> {
    let (began, erasure) = (engine.now(), Erasure::load(engine).await?);
    let (mut pages, mut seen, mut deleted, mut unreadable) = (engine.store.scan(SWEPT), 0, 0, 0);
    while let Some(records) = pages.try_next().await? {
        if records.is_empty() {
            continue;
        }
        // Both come after the page was read. A record's experiment is then missing from the
        // catalog only if it has been deleted, and not because it is new or being restored.
        admin::require_no_restore(engine).await?;
        let (catalog, _) = engine.sync().await?;
        let owners = catalog.clone();
        let owner = Box::new(move |uid| owners.owner(uid));
        let expiry = Arc::new(Expiry { owner, now: engine.now() });
        seen += records.len();
        let mut keys = Vec::new();
        for record in records {
            match may_expire(&expiry, &record.0, &record.1) {
                Ok(may) => keys.extend(
                    (may || erasure.covers_record(&catalog, &record, expiry.now))
                        .then_some(record.0),
                ),
                Err(_) => unreadable += 1,
            }
        }
        for keys in keys.chunks(AT_ONCE) {
            let start = |key: &Key| {
                let (expiry, key) = (expiry.clone(), key.clone());
                engine
                    .store
                    .transact(Written, move |transaction| expire(transaction, &expiry, &key))
            };
            deleted += try_join_all(keys.iter().map(start)).await?.iter().filter(|&&d| d).count();
        }
    }
    drop(pages);
    for (unit, time) in erasure.forgotten.into_iter().filter(|&(_, time)| time + STRAGGLERS < began)
    {
        let done = engine.store.transact(Written, move |transaction| {
            if transaction.get(&keys::forgotten(unit))? == Some(time) {
                transaction.delete(keys::forgotten(unit).raw);
            }
            Ok(())
        });
        done.await?;
    }
    if unreadable > 0 {
        tracing::warn!("a sweep has kept {unreadable} records that this node cannot read");
    }
    if deleted > seen / 4 {
        engine.store.reclaim().await?;
    }
    Ok(deleted)
}

/// Whether a record may have expired, judged without reading any other.
fn may_expire(expiry: &Expiry, key: &Key, bytes: &[u8]) -> Result<bool> {
    Ok(match key.collection {
        Collection::Assignments => expiry.may_assignment_expire(&Assignment::decode(bytes)?),
        Collection::AttributionStates => {
            expiry.has_state_expired(&AttributionState::decode(bytes)?)
        }
        Collection::Links => expiry.may_link_expire(&Link::decode(bytes)?),
        Collection::Rankings => {
            let ranking = Ranking::decode(bytes)?;
            ranking.expires < expiry.now || expiry.is_deleted(ranking.experiment)
        }
        Collection::Outbox => Notice::decode(bytes)?.time + admin::NOTICES_LAST < expiry.now,
        Collection::Meta => key.is_sign_out() && Timestamp::decode(bytes)? < expiry.now,
        _ => key.uid().is_some_and(|uid| expiry.is_deleted(uid)),
    })
}

/// Deletes the record if it has expired as it stands now, and returns whether it did.
fn expire(transaction: &mut Transaction<'_>, expiry: &Expiry, key: &Key) -> Result<bool> {
    match (key.collection, key.assignment(), key.unit()) {
        (Collection::Assignments, Some(key), _) => expiry.expire_assignment(transaction, key),
        (Collection::VisitorEvents, ..) => {
            transaction.delete(key.clone());
            Ok(true)
        }
        (Collection::Links, _, Some(root)) => expiry.expire_links(transaction, root),
        _ => {
            let Some(bytes) = transaction.get_bytes(key)? else { return Ok(false) };
            let has_expired = may_expire(expiry, key, &bytes)?;
            if has_expired {
                transaction.delete(key.clone());
            }
            Ok(has_expired)
        }
    }
}
