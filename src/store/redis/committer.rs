//! Committing transactions to one shard, in numbered batches that are safe to send twice.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{InfoDict, Pipeline, Value, from_redis_value_ref};
use tokio::sync::{mpsc, oneshot};

use super::connection::ShardConnection;
use super::error::unreachable;
use super::names;
use crate::base::Result;
use crate::store::job::stopped;
use crate::store::schema::{FORMAT, Key};
use crate::store::{Durability, Write};

const SCRIPT: &str = include_str!("commit.lua");
const BATCH: usize = 256;
const ATTEMPTS: usize = 3;
/// With `appendfsync everysec` the disk takes up to a second.
const LONGEST_WAIT: Duration = Duration::from_millis(2_500);
const PROBE_EVERY: Duration = Duration::from_millis(100);

/// The part of one transaction that falls in one shard.
#[derive(Default)]
pub struct Commit {
    /// What it read.
    pub records: Vec<Write>,
    /// For each prefix whose records it read, how many there were.
    pub prefixes: Vec<(Key, usize)>,
    pub writes: Vec<Write>,
    pub events: Vec<u8>,
}

type QueuedCommit = (Commit, oneshot::Sender<Result<bool>>);

pub struct Committer {
    pub connection: Arc<ShardConnection>,
    /// Bounded by the store's limit on jobs.
    requests: mpsc::UnboundedSender<QueuedCommit>,
}

impl Committer {
    pub fn start(connection: ShardConnection, durability: Durability) -> Self {
        let (connection, (requests, inbox)) = (Arc::new(connection), mpsc::unbounded_channel());
        let receipt =
            names::name(connection.shard, &format!("receipt:{:032x}", rand::random::<u128>()));
        let sender = BatchSender {
            connection: connection.clone(),
            durability,
            receipt,
            batch: 0,
            replicas: None,
        };
        tokio::spawn(sender.run(inbox));
        Self { connection, requests }
    }

    /// Applies `commit` unless something that it read has changed, and returns whether it did.
    pub async fn commit(&self, commit: Commit) -> Result<bool> {
        self.connection.check()?;
        let (reply, result) = oneshot::channel();
        self.requests.send((commit, reply)).map_err(|_| stopped())?;
        result.await.unwrap_or_else(|_| Err(stopped()))
    }
}

struct BatchSender {
    connection: Arc<ShardConnection>,
    durability: Durability,
    receipt: String,
    batch: u64,
    /// Whether the primary had replicas, and when that was seen.
    replicas: Option<(bool, Instant)>,
}

impl BatchSender {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<QueuedCommit>) {
        while !inbox.is_closed() {
            let mut requests = Vec::new();
            let arrival = inbox.recv_many(&mut requests, BATCH);
            if self.connection.check().is_ok() {
                arrival.await;
            } else {
                // Nobody sends while the connection is down, so an empty batch finds out when it is back.
                let _ = tokio::time::timeout(PROBE_EVERY, arrival).await;
            }
            requests.retain(|(_, reply)| !reply.is_closed());
            let script = self.script(requests.iter().map(|(commit, _)| commit));
            let mut results = self.send(script.clone()).await;
            for _ in 1..ATTEMPTS {
                if results.is_err() {
                    self.replicas = None;
                    results = self.send(script.clone()).await;
                }
            }
            let results = self.connection.note(results);
            for (i, (_, reply)) in requests.into_iter().enumerate() {
                let held = |results: &Vec<u8>| results.get(i) == Some(&b'1');
                let _ = reply.send(results.as_ref().map(held).map_err(Clone::clone));
            }
        }
    }

    fn script<'a>(&mut self, commits: impl Iterator<Item = &'a Commit>) -> Pipeline {
        self.batch += 1;
        let [log, marker] = ["log", "format"].map(|what| names::name(self.connection.shard, what));
        let mut keys = [self.receipt.clone(), log, marker].map(String::into_bytes).to_vec();
        let number = |number: usize| number.to_string().into_bytes();
        let mut arguments = vec![self.batch.to_string().into_bytes(), number(FORMAT.into())];
        for Commit { records, prefixes, writes, events } in commits {
            arguments.extend([
                number(records.len() + prefixes.len()),
                number(writes.len()),
                events.clone(),
            ]);
            let value = |value: &Option<Vec<u8>>| value.clone().unwrap_or_default();
            let change = |value: &Option<_>| if value.is_some() { "set" } else { "delete" };
            let operations = (records.iter().map(|(key, seen)| ("is", key, value(seen))))
                .chain(prefixes.iter().map(|(key, size)| ("size", key, number(*size))))
                .chain(writes.iter().map(|(key, new)| (change(new), key, value(new))));
            for (operation, key, value) in operations {
                let (hash, field) = names::location(key);
                keys.push(hash);
                arguments.extend([operation.into(), number(keys.len()), field.to_vec(), value]);
            }
        }
        let mut pipeline = redis::pipe();
        pipeline.cmd("EVAL").arg(SCRIPT).arg(keys.len()).arg(keys).arg(arguments);
        pipeline
    }

    async fn send(&mut self, mut pipeline: Pipeline) -> Result<Vec<u8>> {
        let milliseconds = LONGEST_WAIT.as_millis() as u64;
        if self.has_replicas().await? {
            pipeline.cmd("WAIT").arg(1).arg(milliseconds);
        } else if self.durability == Durability::Synced {
            pipeline.cmd("WAITAOF").arg(1).arg(0).arg(milliseconds);
        }
        let replies: Vec<Value> = self.connection.query(&pipeline, 2 * LONGEST_WAIT).await?;
        let copies =
            replies.get(1).and_then(|reply| reply.as_sequence().map_or(Some(reply), <[_]>::first));
        if copies == Some(&Value::Int(0)) {
            return Err(unreachable("neither a replica nor the disk confirmed the write in time"));
        }
        from_redis_value_ref(replies.first().unwrap_or(&Value::Nil)).map_err(unreachable)
    }

    async fn has_replicas(&mut self) -> Result<bool> {
        if let Some((any, seen)) = self.replicas
            && seen.elapsed() < Duration::from_secs(1)
        {
            return Ok(any);
        }
        let question = redis::pipe().cmd("INFO").arg("replication").clone();
        let (info,): (InfoDict,) = self.connection.query(&question, LONGEST_WAIT).await?;
        // A replica that is still copying the data cannot confirm anything.
        let count = info.get("connected_slaves").unwrap_or(0);
        let mut replicas = (0..count).filter_map(|i| info.get::<String>(&format!("slave{i}")));
        let any = replicas.any(|replica| replica.contains("state=online"));
        Ok(self.replicas.insert((any, Instant::now())).0)
    }
}
