//! A connection for reading from a primary, made again whenever it fails.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, Pipeline};
use tokio::sync::watch;

use super::error::{for_callers, unreachable};
use super::topology::Topology;
use crate::base::{Error, Result, Shard};

const READ_DEADLINE: Duration = Duration::from_secs(1);
/// A read may have failed only because its record is large, so the next one gets longer.
const RETRY_DEADLINE: Duration = Duration::from_secs(10);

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
    /// Those that are always on one server, and so share this.
    pub shards: Vec<Shard>,
    pub fault: Fault,
    /// With the failovers since it was made.
    connection: tokio::sync::Mutex<Option<(MultiplexedConnection, watch::Receiver<()>)>>,
}

impl ShardConnection {
    pub fn new(topology: &Arc<Topology>, shards: Vec<Shard>) -> Self {
        let (connection, fault) = Default::default();
        Self { topology: topology.clone(), shards, connection, fault }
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

    /// The replies to `pipeline`. Whether there are any is noted as its fault.
    pub async fn probe(&self, pipeline: &Pipeline) -> Result<Vec<redis::Value>> {
        let limit = if self.fault.check().is_ok() { READ_DEADLINE } else { RETRY_DEADLINE };
        self.fault.note(self.query(pipeline, limit).await)
    }

    async fn connection(&self) -> Result<MultiplexedConnection> {
        let mut slot = self.connection.lock().await;
        if let Some((connection, failovers)) = &*slot
            && matches!(failovers.has_changed(), Ok(false))
        {
            return Ok(connection.clone());
        }
        let failovers = self.topology.failovers();
        let connection = self.topology.connect_to_primary(self.shards[0]).await?;
        Ok(slot.insert((connection, failovers)).0.clone())
    }
}
