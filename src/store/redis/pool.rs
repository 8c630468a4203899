//! A node's connections to every shard.

use std::sync::{Arc, Weak};
use std::time::Duration;

use redis::{Cmd, FromRedisValue};
use tokio::time::Instant;

use super::batch::Commit;
use super::committer::Committer;
use super::connection::ShardConnection;
use super::names;
use super::replicas::{CHECK_EVERY, Replicas};
use super::topology::Topology;
use crate::base::{Result, Shard};
use crate::store::Durability;
use crate::store::job::Outcome;
use crate::store::schema::Key;

const READ_DEADLINE: Duration = Duration::from_secs(1);
/// A read may have failed only because its record is large, so the next one gets longer.
const RETRY_DEADLINE: Duration = Duration::from_secs(10);

/// Each shard has three connections, since one that waits for a replica or the disk can do nothing else.
pub struct ConnectionPool {
    pub topology: Arc<Topology>,
    readers: Vec<Arc<ShardConnection>>,
    written: Vec<Committer>,
    synced: Vec<Committer>,
}

pub fn shards() -> impl Iterator<Item = Shard> {
    (0..Shard::COUNT).map(Shard)
}

impl ConnectionPool {
    pub fn new(topology: Arc<Topology>, are_replicas_optional: bool) -> Self {
        let of = |shard| {
            Replicas::new(Arc::new(ShardConnection::new(&topology, shard)), are_replicas_optional)
        };
        let replicas: Vec<Arc<Replicas>> = shards().map(of).map(Arc::new).collect();
        let committers =
            |kind| replicas.iter().map(|shard| Committer::start(shard.clone(), kind)).collect();
        replicas.iter().for_each(|shard| drop(tokio::spawn(watch_replicas(Arc::downgrade(shard)))));
        Self {
            readers: replicas.iter().map(|shard| shard.reader.clone()).collect(),
            written: committers(Durability::Written),
            synced: committers(Durability::Synced),
            topology,
        }
    }

    pub async fn commit(
        &self,
        shard: Shard,
        commit: Commit,
        durability: Durability,
        deadline: Instant,
    ) -> Option<Outcome> {
        if let Err(error) = self.readers[shard.0].fault.check() {
            return Some(Outcome::Failed(error));
        }
        let committers =
            if durability == Durability::Synced { &self.synced } else { &self.written };
        committers[shard.0].commit(commit, deadline).await
    }

    /// Fails at once if the shard is known to be down.
    pub async fn read<T: FromRedisValue>(&self, shard: Shard, command: Cmd) -> Result<T> {
        self.readers[shard.0].fault.check()?;
        self.probe(shard, command).await
    }

    /// Reads even from a shard that is known to be down, and so finds out when it is back.
    pub async fn probe<T: FromRedisValue>(&self, shard: Shard, command: Cmd) -> Result<T> {
        let (reader, mut pipeline) = (&self.readers[shard.0], redis::pipe());
        pipeline.add_command(command);
        let limit = if reader.fault.check().is_ok() { READ_DEADLINE } else { RETRY_DEADLINE };
        reader.fault.note(reader.query(&pipeline, limit).await.map(|(reply,)| reply))
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let (hash, field) = names::location(key);
        self.read(key.shard(), Cmd::hget(hash, &*field)).await
    }

    pub fn can_read(&self) -> bool {
        self.readers.iter().all(|reader| reader.fault.check().is_ok())
    }

    pub fn can_write(&self) -> bool {
        self.written.iter().chain(&self.synced).all(Committer::is_well)
    }
}

/// A primary must be known to have had a replica even if nothing was written to it at the time.
async fn watch_replicas(shard: Weak<Replicas>) {
    while let Some(replicas) = shard.upgrade() {
        let _ = replicas.are_needed().await;
        tokio::time::sleep(CHECK_EVERY).await;
    }
}
