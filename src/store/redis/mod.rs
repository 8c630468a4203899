//! The store that many nodes share: Valkey or Redis, standalone or as a cluster.

mod committer;
mod connection;
mod error;
mod log;
mod names;
mod optimistic;
mod pool;
mod scan;
mod topology;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use futures_util::stream::{self, BoxStream, StreamExt};
use metrics::Histogram;
use redis::Cmd;

use committer::Commit;
use error::unreachable;
use pool::{ConnectionPool, shards};
use topology::Topology;

use super::backend::QUEUE_LIMIT;
use super::job::Job;
use super::schema::{Collection, Key, events, is_current_format};
use super::{Durability, Health, LogBatch, Offsets, Records, Store};
use crate::base::{Error, Result, Shard};

/// A visitor waits no longer than this for a store that has just stopped answering.
const WRITTEN_DEADLINE: Duration = Duration::from_millis(500);
const SYNCED_DEADLINE: Duration = Duration::from_secs(10);
const ENTRIES_PER_READ: usize = 1_000;

#[derive(Clone)]
pub struct Redis(Arc<RedisInner>);

struct RedisInner {
    pool: ConnectionPool,
    queue_depth: AtomicUsize,
    latency: Histogram,
}

impl Redis {
    pub async fn connect(url: &str, latency: Histogram) -> Result<Self> {
        let (pool, queue_depth) = (ConnectionPool::new(Topology::new(url)?), AtomicUsize::new(0));
        let store = Self(Arc::new(RedisInner { pool, queue_depth, latency }));
        store.mark_format().await.map(|()| store)
    }

    /// Each shard has a marker of its own, since a script can read no other shard's keys.
    /// `commit.lua` raises it with the first commit, and refuses to commit under a newer one.
    async fn mark_format(&self) -> Result<()> {
        let is_marked = async |shard| {
            let marker: Option<String> =
                self.0.pool.read(shard, Cmd::get(names::name(shard, "format"))).await?;
            marker.map_or(Ok(false), |marker| is_current_format(&marker))
        };
        if try_join_all(shards().map(is_marked)).await?.contains(&false) {
            // The catalog goes first, since format 1 looks only at its marker.
            self.flush_shard(Shard::CATALOG).await?;
            self.flush().await?;
        }
        Ok(())
    }

    /// Appends an empty entry, and waits until it, and so all before it, is safe.
    async fn flush_shard(&self, shard: Shard) -> Result<bool> {
        let commit = Commit { events: events::encode(Vec::new()), ..Commit::default() };
        self.0.pool.committer(shard, Durability::Synced).commit(commit).await
    }
}

#[async_trait::async_trait]
impl Store for Redis {
    fn submit(&self, mut job: Box<dyn Job>, durability: Durability) {
        let inner = self.0.clone();
        if inner.queue_depth.fetch_add(1, Relaxed) >= QUEUE_LIMIT {
            inner.queue_depth.fetch_sub(1, Relaxed);
            return job.finish(Err(Error::Busy));
        }
        tokio::spawn(async move {
            let began = Instant::now();
            let deadline =
                if durability == Durability::Synced { SYNCED_DEADLINE } else { WRITTEN_DEADLINE };
            let run = optimistic::run(&inner.pool, &mut job, durability);
            let committed = tokio::time::timeout(deadline, run).await;
            inner.queue_depth.fetch_sub(1, Relaxed);
            inner.latency.record(began.elapsed());
            job.finish(committed.unwrap_or_else(|_| Err(unreachable("it did not answer in time"))));
        });
    }

    async fn get_bytes(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        self.0.pool.get(key).await
    }

    fn scan(&self, collections: &'static [Collection]) -> BoxStream<'static, Result<Records>> {
        let topology = self.0.pool.topology.clone();
        let scan = move |&collection| scan::scan(topology.clone(), collection);
        stream::iter(collections).flat_map(scan).boxed()
    }

    async fn follow(&self, after: &Offsets) -> Result<LogBatch> {
        let follow = |shard, most| log::follow(&self.0.pool, shard, after.of(shard), most);
        let others = join_all(shards().skip(1).map(|shard| follow(shard, ENTRIES_PER_READ))).await;
        // Read last and whole, so that it defines every experiment that the others count for.
        let mut batch = follow(Shard::CATALOG, u32::MAX as usize).await?;
        for other in others {
            let LogBatch { entries, more, gap } = other?;
            batch.entries.extend(entries);
            (batch.more, batch.gap) = (batch.more || more, batch.gap || gap);
        }
        Ok(batch)
    }

    async fn flush(&self) -> Result<()> {
        try_join_all(shards().map(|shard| self.flush_shard(shard))).await.map(drop)
    }

    async fn trim(&self, offsets: &Offsets) -> Result<()> {
        let trim = |shard| log::trim(&self.0.pool, shard, offsets.of(shard));
        try_join_all(shards().map(trim)).await.map(drop)
    }

    async fn reclaim(&self) -> Result<()> {
        Ok(())
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn health(&self) -> Health {
        let RedisInner { pool, queue_depth, .. } = &*self.0;
        let unreachable = !pool.can_read();
        Health {
            failing: unreachable || !pool.can_write(),
            unreachable,
            queue_depth: queue_depth.load(Relaxed),
        }
    }
}
