//! All experiments in memory: their checkpoints, and what the log has added since.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dashmap::DashMap;
use futures_util::TryStreamExt;
use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::checkpoint::{self, Checkpoint};
use super::signer::Signer;
use super::{Clock, Live};
use crate::experiment::{BrowserAccess, Experiment, Id, Result, Timestamp, Uid};
use crate::store::{Entry, Event, Key, Position, Store, Table, decode};

type Ordered = RwLock<BTreeMap<Id, Arc<Live>>>;

#[derive(Debug)]
pub struct Catalog {
    /// What [`restored_key`] held when it was loaded.
    restored: Option<Vec<u8>>,
    pub signer: Signer,
    by_id: DashMap<Id, Arc<Live>, FxBuildHasher>,
    by_uid: DashMap<Uid, Arc<Live>, FxBuildHasher>,
    ordered: Ordered,
    /// Those with `browser_access`.
    public: Ordered,
    /// How many events it has taken in since the last checkpoint.
    pub backlog: AtomicU64,
}

impl Catalog {
    /// Reads all that is stored. This node's own figures carry over from a `former` catalog.
    pub async fn load(
        store: &dyn Store,
        clock: &Clock,
        former: Option<&Self>,
    ) -> Result<(Self, Position)> {
        'anew: loop {
            let floor = checkpoint::floor(store).await?;
            let catalog = Self::from_checkpoints(store, clock, former).await?;
            let mut position = floor.clone();
            loop {
                let page = store.follow(&position).await?;
                if page.gap && checkpoint::floor(store).await? != floor {
                    continue 'anew;
                } else if page.gap {
                    tracing::error!("the store has lost a part of its log, and so some counts");
                    store.secure().await?;
                }
                if page.entries.iter().any(restores) && !catalog.is_current(store).await? {
                    continue 'anew;
                }
                catalog.apply(store, &page.entries, &mut position, clock.now()).await?;
                if !(page.more || page.gap) {
                    return Ok((catalog, position));
                }
            }
        }
    }

    async fn from_checkpoints(
        store: &dyn Store,
        clock: &Clock,
        former: Option<&Self>,
    ) -> Result<Self> {
        let catalog = Self {
            restored: store.get(&restored_key()).await?,
            signer: Signer::load(store).await?,
            by_id: DashMap::default(),
            by_uid: DashMap::default(),
            ordered: RwLock::default(),
            public: RwLock::default(),
            backlog: AtomicU64::new(0),
        };
        let mut definitions: FxHashMap<Uid, Experiment> = FxHashMap::default();
        let add = |experiment: Experiment, checkpoint: Checkpoint| {
            let desk = former.and_then(|former| former.by_uid(experiment.uid));
            let desk = desk.map(|live| live.desk.lock().clone()).unwrap_or_default();
            catalog.insert(Arc::new(Live::new(experiment, checkpoint, desk, clock.now())));
        };
        let mut pages = store.scan(&[Table::Definitions, Table::Checkpoints]);
        while let Some(records) = pages.try_next().await? {
            for (key, bytes) in records {
                if key.table == Table::Definitions {
                    let experiment = Experiment::from_record(&bytes)?;
                    definitions.insert(experiment.uid, experiment);
                } else if let Some(experiment) = key.uid().and_then(|uid| definitions.remove(&uid))
                {
                    add(experiment, decode(&bytes)?);
                }
            }
        }
        definitions.into_values().for_each(|experiment| add(experiment, Checkpoint::default()));
        Ok(catalog)
    }

    /// Whether no backup has been restored since it was loaded.
    async fn is_current(&self, store: &dyn Store) -> Result<bool> {
        Ok(store.get(&restored_key()).await? == self.restored)
    }

    /// Takes in `entries`, moves `position` past them, and returns the experiments that they touched.
    pub async fn apply(
        &self,
        store: &dyn Store,
        entries: &[Entry],
        position: &mut Position,
        now: Timestamp,
    ) -> Result<Vec<Arc<Live>>> {
        let (mut defined, mut counts) = (BTreeSet::new(), Vec::new());
        for entry in entries {
            self.backlog.fetch_add(entry.events.len() as u64, Relaxed);
            for event in &entry.events {
                match event {
                    Event::Defined(id) => drop(defined.insert(id)),
                    Event::Counted(uid, count) => counts.push((*uid, entry, count)),
                    Event::Restored => {}
                }
            }
        }
        let mut touched = Vec::new();
        for id in defined {
            let stored = store.get(&Key::definition(id.as_str())).await?;
            let experiment = stored.as_deref().map(Experiment::from_record).transpose()?;
            touched.extend(self.define(id, experiment, now));
        }
        entries.iter().for_each(|entry| position.advance(entry.shard, entry.mark));
        counts.sort_by_key(|count| count.0);
        for counts in counts.chunk_by(|a, b| a.0 == b.0) {
            let Some(live) = self.by_uid(counts[0].0) else { continue };
            let mut ledger = live.ledger.lock();
            // Its checkpoint may be ahead of the one that the log was trimmed to.
            let mut held = std::mem::take(&mut ledger.position);
            let new = counts.iter().filter(|(_, entry, _)| entry.mark > held.mark(entry.shard));
            ledger.add(new.clone().map(|count| count.2), now);
            let rewards = new.map(|count| count.2).filter(|count| count.tally.conversions > 0);
            rewards.for_each(|count| live.desk.lock().periods.observe(count));
            held.catch_up(position);
            ledger.position = held;
            drop(ledger);
            touched.push(live);
        }
        Ok(touched)
    }

    fn define(&self, id: &Id, experiment: Option<Experiment>, now: Timestamp) -> Option<Arc<Live>> {
        let known = self.by_id(id.as_str());
        let live = experiment.map(|experiment| match &known {
            Some(live) if live.uid == experiment.uid => {
                if live.experiment().revision != experiment.revision {
                    live.define(experiment, now);
                }
                live.clone()
            }
            _ => Arc::new(Live::new(experiment, Checkpoint::default(), Default::default(), now)),
        });
        if let Some(gone) = known.filter(|known| live.as_ref().is_none_or(|l| l.uid != known.uid)) {
            self.by_id.remove(id);
            self.by_uid.remove(&gone.uid);
            self.ordered.write().remove(id);
            self.public.write().remove(id);
        }
        live.inspect(|live| self.insert(live.clone()))
    }

    fn insert(&self, live: Arc<Live>) {
        let experiment = live.experiment();
        let id = || experiment.id.clone();
        match experiment.settings.browser_access {
            BrowserAccess::None => self.public.write().remove(&experiment.id),
            _ => self.public.write().insert(id(), live.clone()),
        };
        self.by_uid.insert(live.uid, live.clone());
        self.ordered.write().insert(id(), live.clone());
        self.by_id.insert(id(), live);
    }

    pub fn by_id(&self, id: &str) -> Option<Arc<Live>> {
        self.by_id.get(id).map(|live| live.clone())
    }

    pub fn by_uid(&self, uid: Uid) -> Option<Arc<Live>> {
        self.by_uid.get(&uid).map(|live| live.clone())
    }

    pub fn count(&self) -> usize {
        self.ordered.read().len()
    }

    /// Up to `most` experiments whose ids come after `after`.
    pub fn page(&self, after: &str, most: usize) -> Vec<Arc<Live>> {
        let ordered = self.ordered.read();
        let rest = ordered.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        rest.take(most).map(|(_, live)| live.clone()).collect()
    }

    pub fn all(&self) -> Vec<Arc<Live>> {
        self.page("", usize::MAX)
    }

    pub fn public(&self, most: usize) -> Vec<Arc<Live>> {
        self.public.read().values().take(most).cloned().collect()
    }
}

/// Holds a value that changes with each restore.
pub fn restored_key() -> Key {
    Key::meta("restored")
}

pub fn restores(entry: &Entry) -> bool {
    entry.events.contains(&Event::Restored)
}
