//! A node's connections to the primaries of all shards.

use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use redis::{Cmd, FromRedisValue};
use tokio::time::Instant;

use super::batch::Commit;
use super::committer::Committer;
use super::connection::ShardConnection;
use super::error::unreachable;
use super::fetcher::Fetcher;
use super::replicas::{CHECK_EVERY, Replicas};
use super::topology::Topology;
use super::{log, names};
use crate::base::{Result, Shard};
use crate::store::job::Outcome;
use crate::store::schema::Key;
use crate::store::{Durability, LogBatch, Offsets};

pub struct ConnectionPool {
    pub topology: Arc<Topology>,
    /// One for each shard of a cluster, where each can move by itself, and otherwise one for all.
    primaries: Vec<Primary>,
}

/// It has three connections, since one that waits for a replica or the disk can do nothing else.
struct Primary {
    reader: Arc<ShardConnection>,
    fetcher: Fetcher,
    written: Committer,
    synced: Committer,
}

pub fn shards() -> impl Iterator<Item = Shard> {
    (0..Shard::COUNT).map(Shard)
}

impl ConnectionPool {
    pub async fn new(topology: Arc<Topology>, are_replicas_optional: bool) -> Result<Self> {
        let primary = |shards: &[Shard]| {
            let reader = Arc::new(ShardConnection::new(&topology, shards.into()));
            let replicas = Arc::new(Replicas::new(reader.clone(), are_replicas_optional));
            tokio::spawn(watch_replicas(Arc::downgrade(&replicas)));
            let [written, synced] = [Durability::Written, Durability::Synced]
                .map(|kind| Committer::start(replicas.clone(), kind));
            Primary { fetcher: Fetcher::start(reader.clone()), reader, written, synced }
        };
        let together = if topology.is_cluster().await? { 1 } else { Shard::COUNT };
        Ok(Self {
            primaries: shards().collect::<Vec<_>>().chunks(together).map(primary).collect(),
            topology,
        })
    }

    fn of(&self, shard: Shard) -> &Primary {
        &self.primaries[shard.0 % self.primaries.len()]
    }

    pub async fn commit(
        &self,
        commit: Commit,
        durability: Durability,
        deadline: Instant,
    ) -> Option<Outcome> {
        let Primary { reader, written, synced, .. } = self.of(commit.shard);
        if let Err(error) = reader.fault.check() {
            return Some(Outcome::Failed(error));
        }
        if durability == Durability::Synced { synced } else { written }
            .commit(commit, deadline)
            .await
    }

    /// Starts at once, and fails soon if the shard is known to be down.
    pub fn read<T: FromRedisValue>(
        &self,
        shard: Shard,
        command: Cmd,
    ) -> impl Future<Output = Result<T>> + use<T> {
        self.of(shard).fetcher.read(command)
    }

    pub fn get(&self, key: &Key) -> impl Future<Output = Result<Option<Vec<u8>>>> + use<> {
        let (hash, field) = names::location(key);
        let mut command = Cmd::with_capacity(3, 4 + hash.len() + field.len());
        command.arg("HGET").arg(hash).arg(&*field);
        self.read(key.shard(), command)
    }

    /// Reads even from a shard that is known to be down, and so finds out when it is back.
    pub async fn follow(&self, after: &Offsets) -> Result<LogBatch> {
        let follow = async |Primary { reader, .. }: &Primary| {
            let mut pipeline = redis::pipe();
            pipeline.add_command(log::tails(&reader.shards, after));
            let reply = redis::from_redis_value(reader.probe(&pipeline).await?.swap_remove(0))
                .map_err(unreachable)?;
            log::read_tails(&reader.shards, after, reply)
        };
        let others = join_all(self.primaries[1..].iter().map(follow)).await;
        // The catalog is read no earlier, so that it defines every experiment that the others count for.
        let mut batches = follow(&self.primaries[0]).await?;
        for own in others {
            batches.extend(own?);
        }
        Ok(log::joined(batches))
    }

    pub fn can_read(&self) -> bool {
        self.primaries.iter().all(|primary| primary.reader.fault.check().is_ok())
    }

    pub fn can_write(&self) -> bool {
        self.primaries.iter().all(|primary| primary.written.is_well() && primary.synced.is_well())
    }
}

/// A primary must be known to have had a replica even if nothing was written to it at the time.
async fn watch_replicas(primary: Weak<Replicas>) {
    while let Some(replicas) = primary.upgrade() {
        let _ = replicas.are_needed().await;
        tokio::time::sleep(2 * CHECK_EVERY).await;
    }
}
