//! What every use case works with: the store, the clock, the experiments and the threads.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Clock;
use super::state::{Catalog, ExperimentState};
use crate::base::{Caller, Error, Id, NamedKey, Result, Span, Timestamp, Uid};
use crate::store::Durability::Synced;
use crate::store::schema::keys;
use crate::store::{Health, Offsets, Store, yield_to_requests};

/// What the task that follows the log can be asked to do.
pub enum Command {
    /// Read the log to its end, and reply.
    Sync(oneshot::Sender<Result<(Arc<Catalog>, Offsets)>>),
    /// Start whichever of this experiment's jobs are due.
    RunDue(Uid),
}

/// By the digests of their secrets.
pub type NamedKeys = Arc<ArcSwap<HashMap<[u8; 32], NamedKey>>>;

pub struct Engine {
    pub named_keys: NamedKeys,
    /// The version of the stored keys that those are.
    keys_version: tokio::sync::Mutex<u64>,
    pub(super) has_webhooks: bool,
    pub(super) store: Arc<dyn Store>,
    pub(super) clock: Clock,
    pub(super) catalog: ArcSwap<Catalog>,
    pub(super) follower: mpsc::UnboundedSender<Command>,
    /// When the follower last reached the end of the log, in monotonic time.
    pub(super) caught_up: AtomicI64,
    /// Whether the store answers, and yet the follower cannot read its log.
    pub(super) cannot_follow: AtomicBool,
    /// Runs fits and reports, below the priority of requests.
    background: rayon::ThreadPool,
    next_seed: AtomicU64,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Engine {
    pub(super) fn new(
        store: Arc<dyn Store>,
        clock: Clock,
        seed: u64,
        catalog: Catalog,
        follower: mpsc::UnboundedSender<Command>,
        has_webhooks: bool,
    ) -> Result<Self> {
        let background = rayon::ThreadPoolBuilder::new()
            // One long fit must not hold up every report.
            .num_threads(std::thread::available_parallelism().map_or(2, |n| n.get().max(2)))
            .thread_name(|_| "banditd-fit".into())
            .start_handler(|_| yield_to_requests(10))
            .panic_handler(|_| tracing::error!("a computation failed"))
            .build()
            .map_err(|error| Error::Unavailable(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            named_keys: Arc::default(),
            keys_version: Default::default(),
            has_webhooks,
            caught_up: AtomicI64::new(clock.monotonic().0),
            cannot_follow: AtomicBool::new(false),
            store,
            clock,
            catalog: ArcSwap::from_pointee(catalog),
            follower,
            background,
            next_seed: AtomicU64::new(SmallRng::seed_from_u64(seed).random()),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// Stops its tasks, and waits for them.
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

    /// Why traffic should go to another node, if it should.
    ///
    /// A shared store that is down is no reason. Every node has that problem, and still serves variants.
    pub fn unreadiness(&self) -> Option<&'static str> {
        if !self.store.is_shared() && self.store.health().failing {
            Some("a write to the disk has failed; see the log")
        } else if self.cannot_follow.load(Relaxed) || self.follower.is_closed() {
            Some("this node cannot follow the changes in its store; see the log")
        } else {
            None
        }
    }

    /// How far this node's counts may be behind the store's.
    pub fn lag(&self) -> Span {
        self.clock.monotonic() - Timestamp(self.caught_up.load(Relaxed))
    }

    /// The generated key of `role` that every node uses: `proposal`, unless there is one already.
    pub async fn agree_on_key(&self, role: &str, proposal: String) -> Result<String> {
        self.store.get_or_put(keys::generated_key(role), proposal).await
    }

    /// Replaces the generated key of `role` with `fresh`, unless it is among those `in_use`. A key
    /// that has been rotated out then never returns, not even from another node's copy of it.
    pub async fn withdraw_key(&self, role: &str, in_use: Vec<String>, fresh: String) -> Result<()> {
        let key = keys::generated_key(role);
        if self.store.get(&key).await?.is_none_or(|stored| in_use.contains(&stored)) {
            return Ok(());
        }
        self.store.transact(Synced, move |transaction| transaction.put(key.clone(), &fresh)).await
    }

    /// Reads the named keys again if they have changed.
    pub(super) async fn refresh_keys(&self) -> Result<()> {
        let mut known = self.keys_version.lock().await;
        let version = self.store.get(&keys::named_keys_version()).await?.unwrap_or(0);
        if version != *known {
            let all = self.store.get(&keys::named_keys()).await?.unwrap_or_default();
            self.named_keys.store(Arc::new(all.into_iter().map(|key| (key.digest, key)).collect()));
            *known = version;
        }
        Ok(())
    }

    /// Ends a session of the dashboard on every node. It would have lasted until it `expires`.
    pub async fn sign_out(&self, session: &str, expires: Timestamp) -> Result<()> {
        let key = keys::sign_out(session);
        self.store.transact(Synced, move |transaction| transaction.put(key.clone(), &expires)).await
    }

    pub async fn is_signed_out(&self, session: &str) -> Result<bool> {
        Ok(self.store.get(&keys::sign_out(session)).await?.is_some())
    }

    /// Returns once this node has taken in all that was acknowledged before the call.
    pub async fn sync(&self) -> Result<(Arc<Catalog>, Offsets)> {
        let (reply, synced) = oneshot::channel();
        let _ = self.follower.send(Command::Sync(reply));
        synced.await.unwrap_or_else(|_| Err(Error::Unavailable("the server is stopping".into())))
    }

    /// The experiments as this node knows them now, without a wait for the log.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    /// The ids of up to `most` experiments: those that `caller` may choose in.
    pub fn first_ids(&self, caller: &Caller, most: usize) -> Vec<Id> {
        let states = self.catalog.load().page(caller, "", most);
        states.iter().map(|state| state.experiment().id.clone()).collect()
    }

    pub(super) fn find(&self, id: &str) -> Result<Arc<ExperimentState>> {
        self.catalog.load().find(id)
    }

    /// Runs `work` where it cannot slow down a choice.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        // Closing waits for it, since it may hold the store open.
        let running = self.tasks.token();
        self.background.spawn(move || {
            if reply.is_closed() {
                drop(work)
            } else {
                drop(reply.send(work()))
            }
            drop(running);
        });
        result.await.unwrap_or_else(|_| Err(Error::Unavailable("a computation failed".into())))
    }

    pub(super) fn rng(&self) -> SmallRng {
        SmallRng::seed_from_u64(self.next_seed.fetch_add(1, Relaxed))
    }

    /// Runs `task` until it ends or the engine closes.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}
