//! Deleting the records that nothing depends on any more: expired ones, and those of deleted experiments.

use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

use super::catalog::Catalog;
use super::units::{Link, forget};
use super::{Engine, backup};
use crate::experiment::{Assignment, Claim, Result, Span, Timestamp};
use crate::store::{Durability, Key, Table, Transaction, decode};

const SWEPT: &[Table] =
    &[Table::Checkpoints, Table::Imports, Table::Assignments, Table::Claims, Table::Links];
const EVERY: Span = Span::hours(1);
const AFTER_A_DELETION: Span = Span::seconds(60);
/// Ids stay linked while their visitor has an assignment, and for this long in any case.
const LINKS_LAST: Span = Span::days(90);
/// Choices queue behind no more deletions than this.
const AT_ONCE: usize = 64;

/// Holds when the next sweep is due, so that one node does it and a restart does not put it off.
fn due_key() -> Key {
    Key::meta("sweep")
}

pub fn hasten(transaction: &mut Transaction<'_>, now: Timestamp) -> Result<()> {
    let due: Timestamp = transaction.get(&due_key())?.unwrap_or(now);
    transaction.put(due_key(), &due.min(now + AFTER_A_DELETION))
}

impl Engine {
    /// Returns the time that it has put the next sweep off to, if this node is to sweep now.
    pub(super) async fn claim_sweep(&self) -> Result<Option<Timestamp>> {
        let (now, stored) = (self.now(), self.store.get(&due_key()).await?);
        let due: Option<Timestamp> = stored.as_deref().map(decode).transpose()?;
        if due.is_some_and(|due| now < due) {
            return Ok(None);
        }
        self.reschedule(due, now + EVERY).await
    }

    async fn reschedule(
        &self,
        from: Option<Timestamp>,
        to: Timestamp,
    ) -> Result<Option<Timestamp>> {
        self.transact(Durability::Written, move |transaction| {
            let is_ours = transaction.get(&due_key())? == from;
            is_ours.then(|| transaction.put(due_key(), &to).map(|()| to)).transpose()
        })
        .await
    }

    /// Sweeps, and sees to it that sweeping takes at most a twentieth of the time.
    pub(super) async fn sweep_under(self: Arc<Self>, mut lease: Timestamp) {
        let (began, mut sweep) = (self.now(), std::pin::pin!(self.sweep()));
        let swept = loop {
            let swept = tokio::time::timeout(AFTER_A_DELETION.into(), &mut sweep).await.ok();
            let next = self.now() + EVERY.max(Span((self.now() - began).0 * 20));
            lease = self.reschedule(Some(lease), next).await.ok().flatten().unwrap_or(lease);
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
    pub(super) async fn sweep(&self) -> Result<usize> {
        let (mut pages, mut seen, mut deleted) = (self.store.scan(SWEPT), 0, 0);
        while let Some(records) = pages.try_next().await? {
            if records.is_empty() {
                continue;
            }
            // In this order, so that a record's experiment is unknown only if it has been deleted.
            backup::require_no_restore(&*self.store, self.now()).await?;
            let judge = Arc::new(Judge { catalog: self.sync().await?.0, now: self.now() });
            seen += records.len();
            let suspects = records.into_iter().filter(|(key, bytes)| judge.suspects(key, bytes));
            let suspects: Vec<Key> = suspects.map(|(key, _)| key).collect();
            for keys in suspects.chunks(AT_ONCE) {
                let sweep = |key: &Key| {
                    let (judge, key) = (judge.clone(), key.clone());
                    self.transact(Durability::Written, move |transaction| {
                        judge.sweep(transaction, &key)
                    })
                };
                deleted +=
                    try_join_all(keys.iter().map(sweep)).await?.iter().filter(|&&d| d).count();
            }
        }
        drop(pages);
        if deleted > seen / 4 {
            self.store.reclaim().await?;
        }
        Ok(deleted)
    }
}

struct Judge {
    catalog: Arc<Catalog>,
    now: Timestamp,
}

impl Judge {
    /// Whether a record may be spent, by what it says itself.
    fn suspects(&self, key: &Key, bytes: &[u8]) -> bool {
        match key.table {
            Table::Assignments => decode(bytes).is_ok_and(|found| self.is_spent(&found, None)),
            Table::Claims => decode(bytes).is_ok_and(|claim: Claim| {
                let live = self.catalog.by_uid(claim.experiment);
                live.is_none_or(|live| claim.is_spent(&live.experiment(), self.now))
            }),
            Table::Links => decode(bytes).is_ok_and(
                |link| matches!(link, Link::Root { since, .. } if since + LINKS_LAST < self.now),
            ),
            _ => key.uid().is_some_and(|uid| self.catalog.by_uid(uid).is_none()),
        }
    }

    fn is_spent(&self, assignment: &Assignment, claim: Option<&Claim>) -> bool {
        let (live, exposure) =
            (self.catalog.by_uid(assignment.experiment), assignment.ticket.exposure(claim));
        live.is_none_or(|live| assignment.is_spent(exposure, &live.experiment(), self.now))
    }

    /// Deletes the record if it is spent as it stands now, and returns whether it did.
    fn sweep(&self, transaction: &mut Transaction<'_>, key: &Key) -> Result<bool> {
        let Some(bytes) = transaction.get_bytes(key)?.filter(|bytes| self.suspects(key, bytes))
        else {
            return Ok(false);
        };
        let is_spent = match (key.table, key.unit()) {
            (Table::Assignments, _) => {
                let assignment: Assignment = decode(&bytes)?;
                let is_deferred = assignment.ticket.exposure(None).is_none();
                let claim = is_deferred.then(|| transaction.get(&Key::claim(&assignment.ticket)));
                self.is_spent(&assignment, claim.transpose()?.flatten().as_ref())
            }
            (Table::Links, Some(root)) => {
                let is_idle = transaction.assignments(root)?.is_empty();
                is_idle && forget(transaction, root).map(|_| true)?
            }
            _ => true,
        };
        if is_spent {
            transaction.delete(key.clone());
        }
        Ok(is_spent)
    }
}
