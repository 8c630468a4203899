//! A snapshot of all shards, by copy on write.
//!
//! All shards are frozen for a moment, so that they are seen at one instant. From then on, `commit.lua`
//! saves a record's old value in the shard's snapshot hash before it first changes the record.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use redis::cmd;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::error::unreachable;
use super::pool::shards;
use super::scan::{Fields, Servers};
use super::topology::Topology;
use super::{log, names};
use crate::base::{Error, Result, Shard};
use crate::store::schema::{Collection, Key};
use crate::store::{LogBatch, Offsets, Records, Snapshot};

const SCRIPT: &str = include_str!("snapshot.lua");
/// If this node dies, the shards thaw and the snapshot ends after these.
const LONGEST_FREEZE: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(200);

pub struct RedisSnapshot {
    shards: Arc<Shards>,
    /// Where each log ended.
    ends: Vec<u64>,
    _lease: DropGuard,
}

struct Shards {
    servers: Servers,
    id: u64,
}

impl RedisSnapshot {
    /// A store has one snapshot at a time, so this waits for any other to end.
    pub async fn take(topology: &Topology) -> Result<Self> {
        let all =
            Arc::new(Shards { servers: Servers::connect(topology).await?, id: rand::random() });
        while all.step(Shard::CATALOG, "claim", LONGEST_FREEZE).await?.is_none() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
        let (lease, holder) = (CancellationToken::new(), all.clone());
        let guard = lease.clone().drop_guard();
        tokio::spawn(async move {
            while tokio::time::timeout(LEASE / 6, lease.cancelled()).await.is_err() {
                let _ = holder.step_all("open", LEASE).await;
            }
            let _ = holder.step_all("end", LEASE).await;
        });
        try_join_all(shards().skip(1).map(|shard| all.step(shard, "freeze", LONGEST_FREEZE)))
            .await?;
        let ends = all.step_all("open", LEASE).await?.into_iter().collect::<Option<_>>();
        Ok(Self { ends: ends.ok_or_else(lapsed)?, shards: all, _lease: guard })
    }
}

fn lapsed() -> Error {
    unreachable("its snapshot has lapsed")
}

impl Shards {
    /// Returns where the shard's log ends, or `None` if this is not its snapshot.
    async fn step(&self, shard: Shard, step: &str, lifetime: Duration) -> Result<Option<u64>> {
        let mut script = cmd("EVAL");
        script.arg(SCRIPT).arg(2).arg(&["snapshot", "log"].map(|what| names::name(shard, what)));
        script.arg(step).arg(self.id).arg(lifetime.as_millis() as u64);
        let last: Option<String> = self.servers.query(shard, script).await?;
        Ok(last.as_deref().and_then(names::offset_of))
    }

    async fn step_all(&self, step: &str, lifetime: Duration) -> Result<Vec<Option<u64>>> {
        try_join_all(shards().map(|shard| self.step(shard, step, lifetime))).await
    }

    /// Those of `records` that had not changed since the snapshot when they were read.
    async fn unchanged(self: Arc<Self>, mut records: Records) -> Result<Records> {
        if let Some((key, _)) =
            records.first().filter(|(key, _)| key.collection == Collection::VisitorEvents)
        {
            let question =
                redis::Cmd::hget(names::name(key.shard(), "snapshot"), names::location(key).0);
            let first_later: Option<String> = self.servers.query(key.shard(), question).await?;
            let end = first_later.as_deref().and_then(names::offset_of).unwrap_or(u64::MAX);
            records.retain(|(key, _)| key.event_offset() < Some(end));
            return Ok(records);
        }
        records.sort_by_key(|(key, _)| key.shard());
        let ask = async |records: &[(Key, Vec<u8>)]| {
            let (mut questions, shard) = (redis::pipe(), records[0].0.shard());
            for (key, _) in records {
                questions.hexists(names::name(shard, "snapshot"), names::saved_field(key));
            }
            questions
                .query_async::<Vec<bool>>(&mut self.servers.of(shard))
                .await
                .map_err(unreachable)
        };
        let by_shard = records.chunk_by(|a, b| a.0.shard() == b.0.shard());
        let mut changed = try_join_all(by_shard.map(ask)).await?.into_iter().flatten();
        records.retain(|_| changed.next() == Some(false));
        Ok(records)
    }

    /// The old values of a shard's records that have changed, from `cursor` on, and the next cursor.
    async fn saved(
        &self,
        shard: Shard,
        collection: Collection,
        cursor: u64,
    ) -> Result<(Records, Option<u64>)> {
        let mut scan = cmd("HSCAN");
        scan.arg(names::name(shard, "snapshot")).arg(cursor).arg("COUNT").arg(1_000);
        let prefix = format!("{}:", names::name(shard, collection.name()));
        scan.arg("MATCH").arg(format!("{prefix}*"));
        let (next, fields): (u64, Fields) = self.servers.query(shard, scan).await?;
        if next == 0 {
            self.step(shard, "open", LEASE).await?.ok_or_else(lapsed)?;
        }
        let existed = fields
            .into_iter()
            .filter(|(_, value)| !value.is_empty() && collection != Collection::VisitorEvents);
        let records = existed.map(|(field, value)| (names::key(collection, &field, &[]), value));
        Ok((records.collect(), (next != 0).then_some(next)))
    }
}

#[async_trait::async_trait]
impl Snapshot for RedisSnapshot {
    fn scan(&self, collections: &'static [Collection]) -> BoxStream<'static, Result<Records>> {
        let all = self.shards.clone();
        let scan = move |&collection: &Collection| {
            let (checker, all) = (all.clone(), all.clone());
            let unchanged = all
                .servers
                .scan(collection)
                .and_then(move |records| checker.clone().unchanged(records));
            let saved = move |shard| {
                stream::try_unfold((all.clone(), Some(0)), move |(all, cursor)| async move {
                    let Some(cursor) = cursor else { return Ok(None) };
                    let (records, next) = all.saved(shard, collection, cursor).await?;
                    Ok(Some((records, (all, next))))
                })
            };
            unchanged.chain(stream::iter(shards()).flat_map(saved))
        };
        stream::iter(collections).flat_map(scan).boxed()
    }

    async fn follow(&self, after: &Offsets) -> Result<LogBatch> {
        let follow = async |shard: Shard| {
            let (after, end) = (after.of(shard), self.ends[shard.0]);
            let found: redis::streams::StreamRangeReply =
                self.shards.servers.query(shard, log::range(shard, after, end)).await?;
            log::read(shard, after, end, found.ids)
        };
        Ok(log::joined(try_join_all(shards().map(follow)).await?))
    }
}
