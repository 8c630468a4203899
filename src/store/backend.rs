//! What every store offers.

use futures_util::stream::BoxStream;

use super::job::{self, Job};
use super::schema::{Collection, Key, Record, TypedKey};
use super::transaction::Source;
use super::{LogBatch, Offsets, Records, Transaction};
use crate::base::{Result, Uid};

/// Jobs beyond this many are refused, so that overload costs neither memory nor latency.
pub(super) const QUEUE_LIMIT: usize = 8_192;

/// What a job waits for before it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// As `Written`, but a commit that is in doubt counts as made. It is for a choice: the visitor
    /// must see the variant that the commit may yet count them for.
    Sent,
    /// It survives the death of this process, and reaches the disk within a second.
    Written,
    /// It survives the loss of power, or of one machine of a replicated store.
    Synced,
}

#[derive(Clone, Copy, Debug)]
pub struct Health {
    /// Whether reads or writes are failing.
    pub failing: bool,
    /// Whether even reads get no answer.
    pub unreachable: bool,
    pub queue_depth: usize,
}

#[async_trait::async_trait]
pub trait Store: Send + Sync {
    /// Runs `job`, whether or not anyone waits for it. Callers use `transact`.
    fn submit(&self, job: Box<dyn Job>, durability: Durability);

    /// Lets `read` see the records on this thread, if the store has them at hand and is not busy. Callers use `peek`.
    fn lend(&self, _read: &mut dyn FnMut(&mut dyn Source)) {}

    async fn get_bytes(&self, key: &Key) -> Result<Option<Vec<u8>>>;

    /// Every record of `collections`, in pages. A record may come twice, unless it is a visitor's event.
    fn scan(&self, collections: &'static [Collection]) -> BoxStream<'static, Result<Records>>;

    /// The next entries of the log. An experiment's definition comes no later than its counts.
    async fn follow(&self, after: &Offsets) -> Result<LogBatch>;

    /// About `most` of an experiment's visitors' events, in the order of their commits within each shard,
    /// and whether there may be more.
    async fn visitor_events(
        &self,
        experiment: Uid,
        after: &Offsets,
        most: usize,
    ) -> Result<(Records, bool)>;

    /// All records and the log as they stand now, whatever is written later.
    async fn snapshot(&self) -> Result<Box<dyn Snapshot>>;

    /// Returns once all that has been followed is as safe as a `Synced` job.
    async fn flush(&self) -> Result<()>;

    /// Drops the entries of the log that come before `offsets`.
    async fn trim(&self, offsets: &Offsets) -> Result<()>;

    /// Frees the space of deleted records now, in a store that would otherwise do so later.
    async fn reclaim(&self) -> Result<()>;

    /// Whether other nodes may write to it.
    fn is_shared(&self) -> bool;

    fn health(&self) -> Health;
}

/// A store as it stood at one instant. The methods are those of [`Store`].
#[async_trait::async_trait]
pub trait Snapshot: Send + Sync {
    fn scan(&self, collections: &'static [Collection]) -> BoxStream<'static, Result<Records>>;

    async fn follow(&self, after: &Offsets) -> Result<LogBatch>;
}

impl dyn Store {
    pub async fn get<R: Record>(&self, key: &TypedKey<R>) -> Result<Option<R>> {
        self.get_bytes(&key.raw).await?.as_deref().map(R::decode).transpose()
    }

    /// Starts `work` at once. If it fails it has no effect. It may be run several times, and only
    /// the last run counts.
    pub fn transact<T, F>(
        &self,
        durability: Durability,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + Unpin + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    {
        let (job, result) = job::from_closure(work, durability == Durability::Sent);
        self.submit(job, durability);
        result
    }

    /// What `work` finds, if it can run at once, succeeds and changes nothing. Other transactions may commit between its reads.
    pub fn peek<T>(
        &self,
        mut work: impl FnMut(&mut Transaction<'_>) -> Result<Option<T>>,
    ) -> Option<T> {
        let mut found = None;
        self.lend(&mut |source| {
            let mut transaction = Transaction::new(source);
            found = work(&mut transaction)
                .ok()
                .flatten()
                .filter(|_| transaction.into_effects().is_empty());
        });
        found
    }

    /// The record under `key`. If there is none, `proposal` is stored, so all nodes get the same.
    pub async fn get_or_put<R>(&self, key: TypedKey<R>, proposal: R) -> Result<R>
    where
        R: Record + Clone + Send + 'static,
    {
        if let Some(stored) = self.get(&key).await? {
            return Ok(stored);
        }
        self.transact(Durability::Synced, move |transaction| match transaction.get(&key)? {
            Some(stored) => Ok(stored),
            None => transaction.put(key.clone(), &proposal).map(|()| proposal.clone()),
        })
        .await
    }
}
