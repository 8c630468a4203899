//! Sending batches to one primary, and seeing that a failover loses none.
//!
//! A `Synced` batch waits until it is safe. Any other waits only briefly, since a visitor does too.
//! It is kept until it is safe, and sent again to a primary that lacks it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, Value, cmd, from_redis_value_ref};
use tokio::sync::watch;

use super::batch::{Batch, IfFull};
use super::error::{for_callers, unreachable};
use super::names;
use super::replicas::Replicas;
use super::topology::Topology;
use crate::base::{Error, Result, Shard};

const ATTEMPTS: usize = 3;
/// With `appendfsync everysec` the disk takes up to a second.
const LONGEST_WAIT: Duration = Duration::from_millis(2_500);
/// A batch that need not be synced waits this long for a replica. If that is in vain, the batches of
/// the next second do not wait.
const BRIEF_WAIT: Duration = Duration::from_millis(50);
const PAUSE_IN_WAITING: Duration = Duration::from_secs(1);
/// After a failover, rewards give every node this long to send its choices again.
const HEAD_START: Duration = Duration::from_millis(500);
/// The oldest batches are dropped beyond these. The age is half of a receipt's lifetime.
const KEPT_BYTES_PER_SHARD: usize = 2 << 20;
const KEPT_FOR: Duration = Duration::from_secs(1_800);

/// What the primary said to a batch.
pub struct Answer {
    /// One for each commit.
    pub results: Vec<u8>,
    pub is_safe: bool,
    pub is_full: bool,
}

pub struct Sender {
    topology: Arc<Topology>,
    shard: Shard,
    replicas: Arc<Replicas>,
    is_synced: bool,
    receipt: String,
    connection: Option<MultiplexedConnection>,
    /// Those since the connection was made.
    failovers: watch::Receiver<()>,
    /// The batches that were acknowledged and are not yet safe, each with its time, and their size.
    kept: VecDeque<(Batch, Instant)>,
    kept_bytes: usize,
    next_wait: Instant,
    /// Whether the latest batch may have been applied, though no answer said so.
    pub is_in_doubt: bool,
}

impl Sender {
    pub fn new(replicas: Arc<Replicas>, is_synced: bool) -> Self {
        let (topology, shard) = (replicas.reader.topology.clone(), replicas.reader.shards[0]);
        Self {
            receipt: names::name(shard, &format!("receipt:{:032x}", rand::random::<u128>())),
            failovers: topology.failovers(),
            topology,
            shard,
            replicas,
            is_synced,
            connection: None,
            kept: VecDeque::new(),
            kept_bytes: 0,
            next_wait: Instant::now(),
            is_in_doubt: false,
        }
    }

    pub fn has_kept(&self) -> bool {
        !self.kept.is_empty()
    }

    pub fn keep(&mut self, batch: Batch) {
        self.kept_bytes += batch.size();
        self.kept.extend((!batch.commits.is_empty()).then(|| (batch, Instant::now())));
        while let Some((oldest, time)) = self.kept.front()
            && (self.kept_bytes > KEPT_BYTES_PER_SHARD * self.replicas.reader.shards.len()
                || time.elapsed() > KEPT_FOR)
        {
            self.kept_bytes -= oldest.size();
            self.kept.pop_front();
        }
    }

    pub async fn send(&mut self, batch: &Batch) -> Result<Answer> {
        self.is_in_doubt = false;
        let mut answer = self.attempt(batch).await;
        for _ in 1..ATTEMPTS {
            if answer.is_err() {
                answer = self.attempt(batch).await;
            }
        }
        if answer.as_ref().is_ok_and(|answer| answer.is_safe) {
            (self.kept, self.kept_bytes) = Default::default();
        }
        answer.map_err(for_callers)
    }

    /// The connection is put back only if all goes well, so one that hangs is not used again.
    async fn attempt(&mut self, batch: &Batch) -> Result<Answer> {
        let has_failed_over = self.failovers.borrow_and_update().has_changed();
        let (mut failovers, usable) = (self.failovers.clone(), self.connection.take());
        let exchange = async {
            let mut connection = match usable.filter(|_| !has_failed_over) {
                Some(connection) => connection,
                None => self.connect(has_failed_over).await?,
            };
            let answer = self.commit(&mut connection, batch).await?;
            self.connection = Some(connection);
            Ok(answer)
        };
        let answer = tokio::select! {
            answer = exchange => answer,
            _ = failovers.changed() => return Err(unreachable("its primary is changing")),
        };
        match failovers.has_changed() {
            Ok(false) => answer,
            _ => Err(unreachable("its primary is changing")),
        }
    }

    async fn connect(&mut self, has_failed_over: bool) -> Result<MultiplexedConnection> {
        if has_failed_over && self.is_synced {
            tokio::time::sleep(HEAD_START).await;
        }
        let mut connection = self.topology.connect_to_primary(self.shard).await?;
        self.replicas.forget();
        if self.has_kept() {
            let last: Option<u64> = Cmd::hget(&self.receipt, "batch")
                .query_async(&mut connection)
                .await
                .map_err(unreachable)?;
            let is_missing = |(batch, time): &&(Batch, Instant)| {
                Some(batch.number) > last && time.elapsed() < KEPT_FOR
            };
            for (batch, _) in self.kept.iter().filter(is_missing) {
                let script = batch.script(&self.receipt, IfFull::Commit);
                run(&mut connection, script)
                    .await?
                    .swap_remove(0)
                    .extract_error()
                    .map_err(unreachable)?;
            }
        }
        Ok(connection)
    }

    async fn commit(
        &mut self,
        connection: &mut MultiplexedConnection,
        batch: &Batch,
    ) -> Result<Answer> {
        let needs_replica = self.replicas.are_needed().await?;
        let wait = match (needs_replica, self.is_synced) {
            (true, _) if self.is_synced || self.next_wait <= Instant::now() => {
                Some(self.wait_for(1))
            }
            (false, true) => {
                Some(cmd("WAITAOF").arg(1).arg(0).arg(LONGEST_WAIT.as_millis() as u64).clone())
            }
            _ => None,
        };
        let mut if_full = IfFull::Fail;
        let replies = loop {
            let mut script = batch.script(&self.receipt, if_full);
            wait.iter().for_each(|wait| _ = script.add_command(wait.clone()));
            let was_in_doubt = std::mem::replace(&mut self.is_in_doubt, true);
            let replies = run(connection, script).await?;
            let Value::ServerError(error) = &replies[0] else { break replies };
            self.is_in_doubt = was_in_doubt;
            match error.code() {
                "OOM" if if_full == IfFull::Fail => if_full = IfFull::Shrink,
                code => {
                    if code == "READONLY" {
                        self.topology.note_failover();
                    }
                    return Err(unreachable(error));
                }
            }
        };
        let is_safe = match replies.get(1) {
            None => !needs_replica,
            Some(Value::Int(copies)) => self.is_replicated(connection, *copies).await?,
            Some(reply) => {
                !needs_replica && reply.as_sequence().and_then(<[_]>::first) == Some(&Value::Int(1))
            }
        };
        if !is_safe && wait.is_some() {
            self.next_wait = Instant::now() + PAUSE_IN_WAITING;
        }
        let results = from_redis_value_ref(&replies[0]).map_err(unreachable)?;
        Ok(Answer { results, is_safe, is_full: if_full == IfFull::Shrink })
    }

    fn longest_wait(&self) -> Duration {
        if self.is_synced { LONGEST_WAIT } else { BRIEF_WAIT }
    }

    fn wait_for(&self, replicas: i64) -> Cmd {
        cmd("WAIT").arg(replicas).arg(self.longest_wait().as_millis() as u64).clone()
    }

    /// Sentinel can promote one replica while another still confirms the old primary's writes. So
    /// either all of them must confirm, or the Sentinels must say that no such thing is going on.
    async fn is_replicated(
        &self,
        connection: &mut MultiplexedConnection,
        copies: i64,
    ) -> Result<bool> {
        let all = self.topology.promotable_replicas();
        if copies == 0 || copies >= all {
            return Ok(copies > 0);
        }
        if tokio::time::timeout(self.longest_wait(), self.topology.ask_sentinels()).await
            == Ok(true)
        {
            return Ok(true);
        }
        Ok(self.wait_for(all).query_async::<i64>(connection).await.map_err(unreachable)? >= all)
    }
}

/// The replies to a script and to what follows it. A script that meets the start of a snapshot is run again.
async fn run(connection: &mut MultiplexedConnection, mut script: Pipeline) -> Result<Vec<Value>> {
    loop {
        let replies: Vec<Value> =
            script.ignore_errors().query_async(connection).await.map_err(unreachable)?;
        if replies.first().is_some_and(|reply| *reply != Value::Nil) {
            return Ok(replies);
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub fn unconfirmed() -> Error {
    Error::Unavailable(
        "the store has not confirmed the write on a replica, or on its disk if it has had none; bring \
         a replica back, or see --replica-optional"
            .into(),
    )
}
