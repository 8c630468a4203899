//! Sending the reads that wait at the same time as one pipeline.

use std::sync::Arc;

use redis::{Cmd, FromRedisValue, Value};
use tokio::sync::{mpsc, oneshot};

use super::connection::ShardConnection;
use super::error::unreachable;
use crate::base::Result;
use crate::store::job::stopped;

const PIPELINE: usize = 2_048;

type Read = (Cmd, oneshot::Sender<Result<Value>>);

/// The store's limit on jobs bounds the reads that wait.
pub struct Fetcher(mpsc::UnboundedSender<Read>);

impl Fetcher {
    pub fn start(reader: Arc<ShardConnection>) -> Self {
        let (sender, mut inbox) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut reads = Vec::new();
            while inbox.recv_many(&mut reads, PIPELINE).await > 0 {
                tokio::spawn(send(reader.clone(), std::mem::take(&mut reads)));
            }
        });
        Self(sender)
    }

    /// Starts the read at once.
    pub fn read<T: FromRedisValue>(
        &self,
        command: Cmd,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let (reply, value) = oneshot::channel();
        let _ = self.0.send((command, reply));
        async { redis::from_redis_value(value.await.map_err(|_| stopped())??).map_err(unreachable) }
    }
}

async fn send(reader: Arc<ShardConnection>, reads: Vec<Read>) {
    let (mut pipeline, mut replies) =
        (redis::Pipeline::with_capacity(reads.len()), Vec::with_capacity(reads.len()));
    for (command, reply) in reads {
        pipeline.add_command(command);
        replies.push(reply);
    }
    match async {
        reader.fault.check()?;
        reader.probe(&pipeline).await
    }
    .await
    {
        Ok(values) => {
            replies.into_iter().zip(values).for_each(|(reply, value)| drop(reply.send(Ok(value))))
        }
        Err(error) => replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone())))),
    }
}
