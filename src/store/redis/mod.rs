//! The store that many nodes share: Valkey or Redis, standalone, with Sentinel or as a cluster.

mod batch;
mod committer;
mod connection;
mod dial;
mod error;
mod fetcher;
mod log;
mod names;
mod optimistic;
mod pool;
mod replicas;
mod requirements;
mod scan;
mod sender;
mod sentinel;
mod snapshot;
mod topology;
mod url;
mod visitor_events;

use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use metrics::Histogram;
use redis::Cmd;
use tokio::time::Instant;

use batch::Commit;
use error::{in_greeting, unusable};
use pool::{ConnectionPool, shards};
use scan::Servers;
use snapshot::RedisSnapshot;
use topology::Topology;

use super::job::{Job, Outcome};
use super::queue::Queue;
use super::schema::{Collection, Key, events, is_current_format};
use super::{Durability, Health, LogBatch, Offsets, Records, Snapshot, Store};
use crate::base::{Result, Shard, Uid};

#[derive(Clone)]
pub struct Redis(Arc<RedisInner>);

struct RedisInner {
    pool: ConnectionPool,
    queue: Queue,
    /// The one that it was connected on. Jobs run there, beside the connections.
    runtime: tokio::runtime::Handle,
    latency: Histogram,
}

impl RedisInner {
    async fn run(self: Arc<Self>, mut job: Box<dyn Job>, durability: Durability) {
        let began = Instant::now();
        let outcome = optimistic::run(&self.pool, &mut job, durability).await;
        self.queue.release(1);
        self.latency.record(began.elapsed());
        job.finish(outcome);
    }
}

impl Redis {
    /// Fails with `Unavailable` only if a later try may succeed.
    pub async fn connect(
        url: &str,
        are_replicas_optional: bool,
        latency: Histogram,
    ) -> Result<Self> {
        let topology = Topology::new(url).await?;
        try_join_all(shards().map(|shard| require_durable(&topology, shard))).await?;
        let pool = ConnectionPool::new(topology, are_replicas_optional).await?;
        let store = Self(Arc::new(RedisInner {
            pool,
            queue: Queue::default(),
            runtime: tokio::runtime::Handle::current(),
            latency,
        }));
        store.mark_format().await.map(|()| store)
    }

    /// Each shard has a marker of its own, since a script can read no other shard's keys.
    /// `commit.lua` raises it with the first commit, and refuses to commit under a newer one.
    async fn mark_format(&self) -> Result<()> {
        let is_marked = async |shard| {
            let marker: Option<String> =
                self.0.pool.read(shard, Cmd::get(names::name(shard, "format"))).await?;
            marker.map_or(Ok(false), |marker| is_current_format(&marker).map_err(unusable))
        };
        if try_join_all(shards().map(is_marked)).await?.contains(&false) {
            // The catalog goes first, since format 1 looks only at its marker.
            self.flush_shard(Shard::CATALOG).await?;
            self.flush().await?;
        }
        Ok(())
    }

    /// Appends an empty entry, and waits until it, and so all before it, is safe.
    async fn flush_shard(&self, shard: Shard) -> Result<()> {
        let commit = Commit { shard, events: events::encode(Vec::new()), ..Commit::default() };
        let deadline = Instant::now() + committer::patience(Durability::Synced);
        match self.0.pool.commit(commit, Durability::Synced, deadline).await {
            Some(Outcome::InDoubt(error) | Outcome::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Refuses a new store that has neither a log on disk nor a replica. One that is in use may be between
/// replicas, and only refuses writes until it has one.
async fn require_durable(topology: &Topology, shard: Shard) -> Result<()> {
    let connection = &mut topology.connect_to_primary(shard).await?;
    let questions =
        redis::pipe().cmd("WAIT").arg(0).arg(0).exists(names::name(shard, "format")).clone();
    let (replicas, is_in_use): (u32, bool) =
        questions.query_async(connection).await.map_err(in_greeting)?;
    match replicas > 0 || is_in_use || requirements::has_disk_log(connection).await? {
        true => Ok(()),
        false => {
            Err(unusable("it keeps no log on disk; set appendonly to yes, or give it a replica"))
        }
    }
}

#[async_trait::async_trait]
impl Store for Redis {
    fn submit(&self, job: Box<dyn Job>, durability: Durability) {
        if self.0.queue.push(job, durability) {
            let inner = self.0.clone();
            tokio::spawn(async move {
                let group = inner.queue.take_group().await;
                inner.runtime.clone().spawn(async move {
                    group.into_iter().for_each(|(job, durability)| {
                        drop(tokio::spawn(inner.clone().run(job, durability)))
                    })
                });
            });
        }
    }

    async fn get_bytes(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        self.0.pool.get(key).await
    }

    fn scan(&self, collections: &'static [Collection]) -> BoxStream<'static, Result<Records>> {
        let topology = self.0.pool.topology.clone();
        let scan = async move {
            let servers = Servers::connect(&topology).await?;
            Result::Ok(
                stream::iter(collections).flat_map(move |&collection| servers.scan(collection)),
            )
        };
        stream::once(scan).try_flatten().boxed()
    }

    async fn follow(&self, after: &Offsets) -> Result<LogBatch> {
        self.0.pool.follow(after).await
    }

    async fn visitor_events(
        &self,
        experiment: Uid,
        after: &Offsets,
        most: usize,
    ) -> Result<(Records, bool)> {
        let each = most.div_ceil(Shard::COUNT - 1);
        let read = async |shard| {
            let command = visitor_events::command(experiment, shard, after.of(shard), each);
            visitor_events::read(experiment, shard, self.0.pool.read(shard, command).await?)
        };
        let by_shard = try_join_all(shards().map(read)).await?;
        Ok((by_shard.concat(), by_shard.iter().any(|records| records.len() == each)))
    }

    async fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        Ok(Box::new(RedisSnapshot::take(&self.0.pool.topology).await?))
    }

    async fn flush(&self) -> Result<()> {
        try_join_all(shards().map(|shard| self.flush_shard(shard))).await.map(drop)
    }

    async fn trim(&self, offsets: &Offsets) -> Result<()> {
        let trim = |shard| self.0.pool.read::<()>(shard, log::trim(shard, offsets.of(shard)));
        try_join_all(shards().map(trim)).await.map(drop)
    }

    async fn reclaim(&self) -> Result<()> {
        Ok(())
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn health(&self) -> Health {
        let RedisInner { pool, queue, .. } = &*self.0;
        let unreachable = !pool.can_read();
        Health {
            failing: unreachable || !pool.can_write(),
            unreachable,
            queue_depth: queue.depth(),
        }
    }
}
