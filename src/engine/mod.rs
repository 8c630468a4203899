//! The use cases, over the experiments that are held in memory and the store that backs them.

mod backup;
mod catalog;
mod checkpoint;
mod choose;
mod chore;
mod clock;
mod follower;
mod ledger;
mod live;
mod manage;
mod occasion;
mod pooling;
mod reports;
mod reward;
mod signer;
mod sweep;
#[cfg(test)]
mod tests;
mod units;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use backup::verify_backup;
use catalog::Catalog;
pub use choose::{Choice, ChoiceRequest};
pub use clock::Clock;
use follower::{Follower, Mail};
pub use live::Live;
pub use manage::Change;
pub use reward::{Addressee, Credit, RewardRequest};

use crate::experiment::{BrowserAccess, Error, Experiment, Id, Result, Span, Timestamp, Uid};
use crate::store::{
    Durability, Health, Key, Position, Store, Transaction, transact, yield_to_requests,
};

const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(5);

/// Who is asking for a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Trusted,
    /// Anyone on the internet.
    Browser,
}

impl Caller {
    fn admit(self, experiment: &Experiment, needed: BrowserAccess) -> Result<()> {
        if self == Self::Trusted || experiment.settings.browser_access >= needed {
            return Ok(());
        }
        let (action, level) = match needed {
            BrowserAccess::ChooseAndReward => ("reward", "BROWSER_ACCESS_CHOOSE_AND_REWARD"),
            _ => ("choose", "BROWSER_ACCESS_CHOOSE"),
        };
        Err(Error::Denied(format!(
            "the browser key may not {action} in experiment \"{}\"; set its browser_access to {level}, or use the server key",
            experiment.id
        )))
    }
}

pub struct Engine {
    store: Arc<dyn Store>,
    clock: Clock,
    catalog: ArcSwap<Catalog>,
    follower: mpsc::UnboundedSender<Mail>,
    /// When the follower last reached the end of the log.
    caught_up: AtomicI64,
    /// Runs fits and reports, below the priority of requests.
    background: rayon::ThreadPool,
    next_seed: AtomicU64,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Engine {
    /// Loads every experiment, and keeps them up to date until [`Self::close`].
    pub async fn open(store: Arc<dyn Store>, clock: Clock, seed: u64) -> Result<Arc<Self>> {
        let (sender, mailbox) = mpsc::unbounded_channel();
        let (catalog, position) = Catalog::load(&*store, &clock, None).await?;
        let background = rayon::ThreadPoolBuilder::new()
            // One long fit must not hold up every report.
            .num_threads(std::thread::available_parallelism().map_or(2, |n| n.get().max(2)))
            .thread_name(|_| "banditd-fit".into())
            .start_handler(|_| yield_to_requests(10))
            .panic_handler(|_| tracing::error!("a computation failed"))
            .build()
            .map_err(|error| Error::Unavailable(format!("cannot start a thread: {error}")))?;
        let engine = Arc::new(Self {
            caught_up: AtomicI64::new(clock.now().0),
            store,
            clock,
            catalog: ArcSwap::from_pointee(catalog),
            follower: sender,
            background,
            next_seed: AtomicU64::new(SmallRng::seed_from_u64(seed).random()),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        engine.spawn(Follower::new(engine.clone(), position).run(mailbox));
        engine.spawn(engine.clone().keep_house());
        // An end that passed while no node was up takes effect before the first visitor comes.
        for live in engine.all() {
            if live.experiment().review(engine.now()).is_some_and(|review| review.last) {
                // The follower tries again if this fails.
                let _ = engine.review(&live).await;
            }
        }
        Ok(engine)
    }

    pub async fn close(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub fn store_health(&self) -> Health {
        self.store.health()
    }

    /// A node whose shared store is down still serves variants, and so should keep its traffic.
    pub fn is_ready(&self) -> bool {
        self.store.is_shared() || !self.store.health().failing
    }

    /// How far this node's counts may be behind the store's.
    pub fn lag(&self) -> Span {
        self.now() - Timestamp(self.caught_up.load(Relaxed))
    }

    /// The value that every node agrees on under `name`: `proposal`, unless there is one already.
    pub async fn agree_on(&self, name: &str, proposal: String) -> Result<String> {
        signer::agree_on(&*self.store, Key::meta(name), proposal).await
    }

    /// Returns once this node has taken in all that was acknowledged before the call.
    pub async fn sync(&self) -> Result<(Arc<Catalog>, Position)> {
        let (reply, synced) = oneshot::channel();
        let _ = self.follower.send(Mail::Sync(reply));
        synced.await.unwrap_or_else(|_| Err(Error::Unavailable("the server is stopping".into())))
    }

    /// As this node knows them now.
    pub fn all(&self) -> Vec<Arc<Live>> {
        self.catalog.load().all()
    }

    /// The ids of up to `most` experiments: any, or only those with `browser_access`.
    pub fn first_ids(&self, only_public: bool, most: usize) -> Vec<Id> {
        let catalog = self.catalog.load();
        let lives = if only_public { catalog.public(most) } else { catalog.page("", most) };
        lives.iter().map(|live| live.experiment().id.clone()).collect()
    }

    fn find(&self, id: &str) -> Result<Arc<Live>> {
        self.catalog.load().by_id(id).ok_or_else(|| match Id::check("experiment_id", id) {
            Ok(()) => no_such_experiment(id),
            Err(malformed) => malformed,
        })
    }

    fn find_uid(&self, uid: Uid) -> Result<Arc<Live>> {
        let deleted = || Error::NotFound("the experiment of this decision has been deleted".into());
        self.catalog.load().by_uid(uid).ok_or_else(deleted)
    }

    /// Tries again, after catching up, each request that another node's latest change could explain
    /// the refusal of. Such a refusal has changed nothing.
    async fn with_catching_up<R: Clone, T, F: Future<Output = Vec<Result<T>>>>(
        &self,
        requests: Vec<R>,
        attempt: impl Fn(Vec<R>) -> F,
    ) -> Vec<Result<T>> {
        let spares = self.store.is_shared().then(|| requests.clone());
        let mut results = attempt(requests).await;
        let Some(requests) = spares else { return results };
        let is_doubtful = |&i: &usize| {
            results[i].as_ref().is_err_and(|e| !matches!(e, Error::Busy | Error::Unavailable(_)))
        };
        let doubtful: Vec<usize> = (0..results.len()).filter(is_doubtful).collect();
        if !doubtful.is_empty() && !self.store.health().failing && self.sync().await.is_ok() {
            let again = attempt(doubtful.iter().map(|&i| requests[i].clone()).collect()).await;
            doubtful.into_iter().zip(again).for_each(|(i, result)| results[i] = result);
        }
        results
    }

    fn transact<T, F>(
        &self,
        durability: Durability,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    {
        transact(&*self.store, durability, work)
    }

    /// Runs `work` where it cannot slow down a choice.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        self.background.spawn(move || {
            if !reply.is_closed() {
                let _ = reply.send(work());
            }
        });
        result.await.unwrap_or_else(|_| Err(Error::Unavailable("a computation failed".into())))
    }

    fn rng(&self) -> SmallRng {
        SmallRng::seed_from_u64(self.next_seed.fetch_add(1, Relaxed))
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    async fn keep_house(self: Arc<Self>) {
        let mut schedule = checkpoint::Schedule::new(self.now());
        loop {
            tokio::time::sleep(HOUSEKEEPING_EVERY).await;
            if self.store.health().failing {
                continue;
            }
            if let Err(error) = self.checkpoint_if_due(&mut schedule).await {
                tracing::warn!("a checkpoint was put off: {error}");
            }
            if let Ok(Some(lease)) = self.claim_sweep().await {
                self.spawn(self.clone().sweep_under(lease));
            }
        }
    }
}

fn no_such_experiment(id: &str) -> Error {
    Error::NotFound(format!(
        "there is no experiment \"{id}\"; `banditd list` shows those there are"
    ))
}
