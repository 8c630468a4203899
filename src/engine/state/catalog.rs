//! All experiments in memory: their checkpoints, and what the log has added since.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use dashmap::DashMap;
use futures_util::TryStreamExt;
use parking_lot::{RwLock, RwLockReadGuard};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::event_index::EventIndex;
use super::experiment_state::Arrival;
use super::{ExperimentState, Signer};
use crate::attribution::Owner;
use crate::base::{Caller, Error, Id, Result, SERVER_ITSELF, Timestamp, Uid};

use crate::engine::Clock;
use crate::experiment::{BrowserAccess, Experiment};
use crate::store::schema::{Checkpoint, Collection, Record, keys};
use crate::store::{Event, LogEntry, Offsets, Store};

type Ordered = RwLock<BTreeMap<Id, Arc<ExperimentState>>>;

/// An experiment whose definition or checkpoint this node cannot read. The others carry on.
#[derive(Debug)]
struct Unreadable {
    /// The stored definition. When that changes, reading is worth another try.
    definition: Vec<u8>,
    error: Error,
}

#[derive(Debug)]
pub struct Catalog {
    /// What [`keys::last_restore`] held when it was loaded.
    last_restore: Option<u64>,
    pub signer: Signer,
    by_id: DashMap<Id, Arc<ExperimentState>, FxBuildHasher>,
    by_uid: DashMap<Uid, Arc<ExperimentState>, FxBuildHasher>,
    ordered: Ordered,
    /// Those with `browser_access`.
    public: Ordered,
    events: RwLock<EventIndex>,
    unreadable: RwLock<BTreeMap<String, Unreadable>>,
    /// Whether a checkpoint or the log held fields that this node has dropped.
    has_unknown_counts: AtomicBool,
    /// How many events it has taken in since the last checkpoint.
    pub backlog: AtomicU64,
}

impl Catalog {
    /// Reads all that is stored. This node's own figures carry over from a `former` catalog.
    pub async fn load(
        store: &(dyn Store + 'static),
        clock: &Clock,
        former: Option<&Self>,
    ) -> Result<(Self, Offsets)> {
        let low_watermark =
            async || store.get(&keys::low_watermark()).await.map(Option::unwrap_or_default);
        'again: loop {
            let start = low_watermark().await?;
            let catalog = Self::from_checkpoints(store, clock, former).await?;
            let mut offsets = start.clone();
            loop {
                let batch = store.follow(&offsets).await?;
                if batch.gap && low_watermark().await? != start {
                    continue 'again;
                } else if batch.gap {
                    tracing::error!("the store has lost a part of its log, and so some counts");
                    store.flush().await?;
                }
                if catalog.apply(store, batch.entries, &mut offsets, clock.now()).await?.is_none() {
                    continue 'again;
                } else if !(batch.more || batch.gap) {
                    let (states, now) = (catalog.all(), clock.now());
                    let warm_up = move || states.iter().for_each(|state| state.warm_up(now));
                    tokio::task::spawn_blocking(warm_up)
                        .await
                        .map_err(|error| Error::Unavailable(error.to_string()))?;
                    return Ok((catalog, offsets));
                }
            }
        }
    }

    async fn from_checkpoints(
        store: &(dyn Store + 'static),
        clock: &Clock,
        former: Option<&Self>,
    ) -> Result<Self> {
        let catalog = Self {
            last_restore: store.get(&keys::last_restore()).await?,
            signer: Signer::new(store.get_or_put(keys::secret(), rand::random()).await?),
            by_id: DashMap::default(),
            by_uid: DashMap::default(),
            ordered: RwLock::default(),
            public: RwLock::default(),
            events: RwLock::default(),
            unreadable: RwLock::default(),
            has_unknown_counts: AtomicBool::new(false),
            backlog: AtomicU64::new(0),
        };
        let add = |experiment: Experiment, checkpoint: Checkpoint| {
            catalog.has_unknown_counts.fetch_or(checkpoint.has_unknown_fields, Relaxed);
            let local = former.and_then(|former| former.by_uid(experiment.uid));
            let local = local.map(|state| state.local.clone()).unwrap_or_default();
            catalog.insert(Arc::new(ExperimentState::new(
                experiment,
                checkpoint,
                local,
                clock.now(),
            )));
        };
        let mut waiting: FxHashMap<Uid, Experiment> = FxHashMap::default();
        let mut pages = store.scan(&[Collection::Definitions, Collection::Checkpoints]);
        while let Some(records) = pages.try_next().await? {
            for (key, bytes) in records {
                if key.collection == Collection::Definitions {
                    match Experiment::decode(&bytes) {
                        Ok(experiment) => drop(waiting.insert(experiment.uid, experiment)),
                        Err(error) => {
                            catalog.set_aside(&String::from_utf8_lossy(&key.bytes), bytes, &error)
                        }
                    }
                } else if let Some(experiment) = key.uid().and_then(|uid| waiting.remove(&uid)) {
                    match Checkpoint::decode(&bytes) {
                        Ok(checkpoint) => add(experiment, checkpoint),
                        Err(error) => {
                            let id = experiment.id.as_str();
                            let definition = store.get_bytes(&keys::definition(id).raw).await?;
                            catalog.set_aside(id, definition.unwrap_or_default(), &error);
                        }
                    }
                }
            }
        }
        waiting.into_values().for_each(|experiment| add(experiment, Checkpoint::default()));
        Ok(catalog)
    }

    /// Takes in `entries`, moves `offsets` past them, and returns the experiments that they touched.
    /// `None` means that this catalog is no longer of use, and a new one must be loaded.
    pub async fn apply(
        &self,
        store: &(dyn Store + 'static),
        mut entries: Vec<LogEntry>,
        offsets: &mut Offsets,
        now: Timestamp,
    ) -> Result<Option<Vec<Arc<ExperimentState>>>> {
        let (mut defined, mut counts, mut restored) =
            (BTreeSet::new(), BTreeMap::<Uid, Vec<_>>::new(), false);
        for entry in &mut entries {
            self.backlog.fetch_add(entry.events.len() as u64, Relaxed);
            self.has_unknown_counts.fetch_or(entry.has_unknown_fields, Relaxed);
            for event in std::mem::take(&mut entry.events) {
                match event {
                    Event::Defined(id) => drop(defined.insert(id)),
                    Event::Counted(uid, count) => {
                        counts.entry(uid).or_default().push((entry.shard, entry.offset, count))
                    }
                    Event::Restored => restored = true,
                }
            }
        }
        if restored && store.get(&keys::last_restore()).await? != self.last_restore {
            return Ok(None);
        }
        let mut touched = Vec::new();
        for id in &defined {
            let stored = store.get_bytes(&keys::definition(id.as_str()).raw).await?;
            let unreadable =
                self.unreadable.read().get(id.as_str()).map(|found| found.definition.clone());
            match (stored, unreadable) {
                (None, _) => {
                    self.remove(id);
                    self.unreadable.write().remove(id.as_str());
                }
                (Some(stored), Some(unreadable)) if stored == unreadable => {}
                // Its counts have been passed over, so they must be read from the start.
                (Some(_), Some(_)) => return Ok(None),
                (Some(stored), None) => match Experiment::decode(&stored) {
                    Ok(experiment) => touched.push(self.define(experiment, now)),
                    Err(error) => {
                        self.set_aside(id.as_str(), stored, &error);
                        self.remove(id);
                    }
                },
            }
        }
        entries.iter().for_each(|entry| offsets.advance(entry.shard, entry.offset));
        for (uid, counts) in counts {
            let Some(state) = self.by_uid(uid) else { continue };
            state.add(Arrival { counts, offsets: offsets.clone(), time: now });
            touched.push(state);
        }
        Ok(Some(touched))
    }

    fn define(&self, experiment: Experiment, now: Timestamp) -> Arc<ExperimentState> {
        let state = match self.by_uid(experiment.uid) {
            Some(state) if state.experiment().version() == experiment.version() => state,
            Some(state) => {
                state.define(experiment, now);
                state
            }
            None => {
                // An experiment of the same id may have been deleted before this one was made.
                self.remove(&experiment.id);
                let (checkpoint, local) = Default::default();
                Arc::new(ExperimentState::new(experiment, checkpoint, local, now))
            }
        };
        self.insert(state.clone());
        state
    }

    fn insert(&self, state: Arc<ExperimentState>) {
        let experiment = state.experiment();
        let id = || experiment.id.clone();
        if let Err(error) = experiment.require_supported() {
            tracing::warn!("{error}");
        }
        match experiment.settings.browser_access {
            BrowserAccess::None => self.public.write().remove(&experiment.id),
            _ => self.public.write().insert(id(), state.clone()),
        };
        self.events.write().insert(&experiment);
        self.by_uid.insert(state.uid, state.clone());
        self.ordered.write().insert(id(), state.clone());
        self.by_id.insert(id(), state);
    }

    fn remove(&self, id: &Id) {
        if let Some((_, gone)) = self.by_id.remove(id) {
            self.by_uid.remove(&gone.uid);
            self.ordered.write().remove(id);
            self.public.write().remove(id);
            self.events.write().remove(id);
        }
    }

    fn set_aside(&self, id: &str, definition: Vec<u8>, cause: &Error) {
        let error = Error::Unavailable(format!("experiment \"{id}\" cannot be served: {cause}"));
        tracing::error!("{error}");
        self.unreadable.write().insert(id.into(), Unreadable { definition, error });
    }

    pub fn find(&self, id: &str) -> Result<Arc<ExperimentState>> {
        if let Some(state) = self.by_id.get(id) {
            return Ok(state.clone());
        }
        Id::check("experiment_id", id)?;
        let unreadable = self.unreadable.read();
        Err(unreadable.get(id).map_or_else(|| no_such_experiment(id), |found| found.error.clone()))
    }

    fn by_uid(&self, uid: Uid) -> Option<Arc<ExperimentState>> {
        self.by_uid.get(&uid).map(|state| state.clone())
    }

    /// Fails with `NotFound` only if the experiment has surely been deleted. It may instead be one
    /// that cannot be read, whose uid is not known.
    pub fn find_uid(&self, uid: Uid) -> Result<Arc<ExperimentState>> {
        self.by_uid(uid).ok_or_else(|| {
            let deleted =
                || Error::NotFound("the experiment of this decision has been deleted".into());
            self.first_unreadable().unwrap_or_else(deleted)
        })
    }

    pub fn experiment(&self, uid: Uid) -> Option<Arc<Experiment>> {
        self.by_uid(uid).map(|state| state.experiment())
    }

    pub fn events(&self) -> RwLockReadGuard<'_, EventIndex> {
        self.events.read()
    }

    pub fn owner(&self, uid: Uid) -> Owner {
        match self.find_uid(uid) {
            Ok(state) => Owner::Known(state.experiment()),
            Err(Error::NotFound(_)) => Owner::Deleted,
            Err(_) => Owner::Unknown,
        }
    }

    fn first_unreadable(&self) -> Option<Error> {
        self.unreadable.read().values().next().map(|found| found.error.clone())
    }

    /// Fails if the store has counts that this node lacks. A checkpoint or a backup that it wrote
    /// would lose them.
    pub fn require_all_counts(&self) -> Result<()> {
        if self.has_unknown_counts.load(Relaxed) {
            let message =
                "a newer banditd has stored counts that this node cannot keep; run that version";
            return Err(Error::Unavailable(message.into()));
        }
        self.first_unreadable().map_or(Ok(()), Err)
    }

    /// The experiments that this node can report on, and for each of the others why it cannot.
    pub fn supported(&self) -> (Vec<Arc<ExperimentState>>, Vec<Error>) {
        let mut errors: Vec<Error> =
            self.unreadable.read().values().map(|found| found.error.clone()).collect();
        let mut states = self.all();
        states.retain(|state| {
            state.experiment().require_supported().map_err(|error| errors.push(error)).is_ok()
        });
        (states, errors)
    }

    pub fn count(&self, caller: &Caller) -> usize {
        if caller.prefix.is_empty() {
            self.ordered.read().len()
        } else {
            self.page(caller, "", usize::MAX).len()
        }
    }

    /// Up to `most` of the experiments that `caller` reaches, whose ids come after `after`.
    pub fn page(&self, caller: &Caller, after: &str, most: usize) -> Vec<Arc<ExperimentState>> {
        let (ordered, prefix) = (
            if caller.is_browser() { &self.public } else { &self.ordered }.read(),
            caller.prefix.as_str(),
        );
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let rest = ordered
            .range::<str, _>((start, Bound::Unbounded))
            .take_while(|(id, _)| caller.reaches(id.as_str()));
        rest.take(most).map(|(_, state)| state.clone()).collect()
    }

    pub fn all(&self) -> Vec<Arc<ExperimentState>> {
        self.page(&SERVER_ITSELF, "", usize::MAX)
    }
}

pub fn no_such_experiment(id: &str) -> Error {
    Error::NotFound(format!(
        "there is no experiment \"{id}\"; `banditd list` shows those there are"
    ))
}
