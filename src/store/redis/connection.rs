//! One connection to a shard's primary, made again whenever it fails.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, Pipeline, cmd};

use super::error::unreachable;
use super::topology::{Topology, check_settings};
use crate::base::{Error, Result, Shard};

pub struct ShardConnection {
    topology: Arc<Topology>,
    pub shard: Shard,
    connection: tokio::sync::Mutex<Option<MultiplexedConnection>>,
    /// Why the last query failed, if it did.
    fault: Mutex<Option<Error>>,
}

impl ShardConnection {
    pub fn new(topology: &Arc<Topology>, shard: Shard) -> Self {
        let (connection, fault) = Default::default();
        Self { topology: topology.clone(), shard, connection, fault }
    }

    /// Fails if the connection is known to be down, so that callers need not wait to find that out.
    pub fn check(&self) -> Result<()> {
        self.fault.lock().clone().map_or(Ok(()), Err)
    }

    /// Remembers whether `result` is a failure, and passes it on.
    pub fn note<T>(&self, result: Result<T>) -> Result<T> {
        *self.fault.lock() = result.as_ref().err().cloned();
        result
    }

    pub async fn query<T: FromRedisValue>(
        &self,
        pipeline: &Pipeline,
        limit: Duration,
    ) -> Result<T> {
        let mut connection = self.connection().await?;
        let reply = tokio::time::timeout(limit, pipeline.query_async(&mut connection)).await;
        let reply = reply.map_err(unreachable).and_then(|reply| reply.map_err(unreachable));
        if reply.is_err() {
            self.connection.lock().await.take();
        }
        reply
    }

    async fn connection(&self) -> Result<MultiplexedConnection> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = &*slot {
            return Ok(connection.clone());
        }
        let primary = self.topology.primary(self.shard).await?;
        let mut connection = self.topology.connect(&primary).await?;
        check_settings(&cmd("INFO").query_async(&mut connection).await.map_err(unreachable)?)?;
        Ok(slot.insert(connection).clone())
    }
}
