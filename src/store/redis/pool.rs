//! A node's connections to every shard.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue};

use super::committer::Committer;
use super::connection::ShardConnection;
use super::names;
use super::topology::Topology;
use crate::base::{Result, Shard};
use crate::store::Durability;
use crate::store::schema::Key;

const READ_DEADLINE: Duration = Duration::from_secs(1);
/// A read may have failed only because its record is large, so the next one gets longer.
const RETRY_DEADLINE: Duration = Duration::from_secs(10);

/// Each shard has three connections, since one that waits for a replica or the disk can do nothing else.
pub struct ConnectionPool {
    pub topology: Arc<Topology>,
    readers: Vec<ShardConnection>,
    written: Vec<Committer>,
    synced: Vec<Committer>,
}

pub fn shards() -> impl Iterator<Item = Shard> {
    (0..Shard::COUNT).map(Shard)
}

impl ConnectionPool {
    pub fn new(topology: Topology) -> Self {
        let topology = Arc::new(topology);
        let connection = |shard| ShardConnection::new(&topology, shard);
        let committers =
            |kind| shards().map(|shard| Committer::start(connection(shard), kind)).collect();
        Self {
            readers: shards().map(connection).collect(),
            written: committers(Durability::Written),
            synced: committers(Durability::Synced),
            topology,
        }
    }

    pub fn committer(&self, shard: Shard, durability: Durability) -> &Committer {
        &(if durability == Durability::Synced { &self.synced } else { &self.written })[shard.0]
    }

    /// Fails at once if the shard is known to be down.
    pub async fn read<T: FromRedisValue>(&self, shard: Shard, command: Cmd) -> Result<T> {
        self.readers[shard.0].check()?;
        self.probe(shard, command).await
    }

    /// Reads even from a shard that is known to be down, and so finds out when it is back.
    pub async fn probe<T: FromRedisValue>(&self, shard: Shard, command: Cmd) -> Result<T> {
        let (reader, mut pipeline) = (&self.readers[shard.0], redis::pipe());
        pipeline.add_command(command);
        let limit = if reader.check().is_ok() { READ_DEADLINE } else { RETRY_DEADLINE };
        reader.note(reader.query(&pipeline, limit).await.map(|(reply,)| reply))
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let (hash, field) = names::location(key);
        self.read(key.shard(), Cmd::hget(hash, field)).await
    }

    pub fn can_read(&self) -> bool {
        self.readers.iter().all(|reader| reader.check().is_ok())
    }

    pub fn can_write(&self) -> bool {
        self.written
            .iter()
            .chain(&self.synced)
            .all(|committer| committer.connection.check().is_ok())
    }
}
