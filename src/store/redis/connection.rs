//! A connection for reading from a shard's primary, made again whenever it fails.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, Pipeline};
use tokio::sync::watch;

use super::error::{for_callers, unreachable};
use super::topology::Topology;
use crate::base::{Error, Result, Shard};

/// Why a connection last failed, if it did. Callers then need not wait to find out that it is down.
#[derive(Default)]
pub struct Fault(Mutex<Option<Error>>);

impl Fault {
    pub fn check(&self) -> Result<()> {
        self.0.lock().clone().map_or(Ok(()), Err)
    }

    /// Remembers whether `result` is a failure, and passes it on.
    pub fn note<T>(&self, result: Result<T>) -> Result<T> {
        *self.0.lock() = result.as_ref().err().cloned();
        result
    }
}

pub struct ShardConnection {
    pub topology: Arc<Topology>,
    pub shard: Shard,
    pub fault: Fault,
    /// With the failovers since it was made.
    connection: tokio::sync::Mutex<Option<(MultiplexedConnection, watch::Receiver<()>)>>,
}

impl ShardConnection {
    pub fn new(topology: &Arc<Topology>, shard: Shard) -> Self {
        let (connection, fault) = Default::default();
        Self { topology: topology.clone(), shard, connection, fault }
    }

    pub async fn query<T: FromRedisValue>(
        &self,
        pipeline: &Pipeline,
        limit: Duration,
    ) -> Result<T> {
        let mut connection = self.connection().await.map_err(for_callers)?;
        let reply = tokio::time::timeout(limit, pipeline.query_async(&mut connection)).await;
        let reply = reply.map_err(unreachable).and_then(|reply| reply.map_err(unreachable));
        if reply.is_err() {
            self.connection.lock().await.take();
        }
        reply
    }

    async fn connection(&self) -> Result<MultiplexedConnection> {
        let mut slot = self.connection.lock().await;
        if let Some((connection, failovers)) = &*slot
            && matches!(failovers.has_changed(), Ok(false))
        {
            return Ok(connection.clone());
        }
        let failovers = self.topology.failovers();
        let connection = self.topology.connect_to_primary(self.shard).await?;
        Ok(slot.insert((connection, failovers)).0.clone())
    }
}
