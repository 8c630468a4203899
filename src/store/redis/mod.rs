//! The store that many nodes share: Valkey or Redis, standalone or as a cluster.

mod committer;
mod line;
mod names;
mod optimistic;
mod scan;
mod topology;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use futures_util::stream::{self, BoxStream, StreamExt};
use metrics::Histogram;
use redis::{Cmd, FromRedisValue, cmd};

use committer::{Commit, Committer};
use line::Line;
use topology::Topology;

use super::log::encode_events;
use super::{
    Durability, Entry, FORMAT, Health, Job, Key, Page, Position, QUEUE_LIMIT, Records, Shard,
    Store, Table,
};
use crate::experiment::{Error, Result};

/// A visitor waits no longer than this for a store that has just stopped answering.
const WRITTEN_DEADLINE: Duration = Duration::from_millis(500);
const SYNCED_DEADLINE: Duration = Duration::from_secs(10);
const READ_DEADLINE: Duration = Duration::from_secs(1);
const PAGE_ENTRIES: usize = 1_000;

/// A mark is a stream id: its milliseconds, and its sequence number in this many bits.
const SEQUENCE_BITS: u32 = 20;

pub struct Redis(Arc<Lines>);

/// Each shard has three connections, since one that waits for a replica or the disk can do nothing else.
struct Lines {
    topology: Arc<Topology>,
    readers: Vec<Line>,
    written: Vec<Committer>,
    synced: Vec<Committer>,
    depth: AtomicUsize,
    latency: Histogram,
}

fn unreachable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("the store cannot be reached: {cause}"))
}

fn shards() -> impl Iterator<Item = Shard> {
    (0..Shard::COUNT).map(Shard)
}

/// Where nothing has been read, the id is that of the entry that every log starts with.
fn stream_id(mark: u64) -> String {
    format!("{}-{}", mark >> SEQUENCE_BITS, mark.max(1) % (1 << SEQUENCE_BITS))
}

fn mark_of(id: &str) -> Option<u64> {
    let (milliseconds, sequence) = id.split_once('-')?;
    Some((milliseconds.parse::<u64>().ok()? << SEQUENCE_BITS) + sequence.parse::<u64>().ok()?)
}

impl Redis {
    pub async fn connect(url: &str, latency: Histogram) -> Result<Self> {
        let topology = Arc::new(Topology::new(url)?);
        let line = |shard| Line::new(&topology, shard);
        let committers = |kind| shards().map(|shard| Committer::start(line(shard), kind)).collect();
        let lines = Lines {
            readers: shards().map(line).collect(),
            written: committers(Durability::Written),
            synced: committers(Durability::Synced),
            depth: AtomicUsize::new(0),
            topology,
            latency,
        };
        try_join_all(shards().map(|shard| lines.read::<()>(shard, cmd("PING")))).await?;
        let mut mark = cmd("SET");
        mark.arg(names::name(Shard::CATALOG, "format")).arg(FORMAT).arg("NX").arg("GET");
        match lines.read::<Option<String>>(Shard::CATALOG, mark).await? {
            Some(format) if format != FORMAT.to_string() => Err(Error::Unavailable(format!(
                "the store is in format {format:.20}, and this banditd reads format {FORMAT}; run a newer banditd"
            ))),
            _ => Ok(Self(Arc::new(lines))),
        }
    }
}

impl Lines {
    fn committer(&self, shard: Shard, durability: Durability) -> &Committer {
        &(if durability == Durability::Synced { &self.synced } else { &self.written })[shard.0]
    }

    async fn read<T: FromRedisValue>(&self, shard: Shard, command: Cmd) -> Result<T> {
        self.readers[shard.0].check()?;
        self.probe(shard, command).await
    }

    /// Reads even from a shard that is thought to be down, and so finds out when it is back.
    async fn probe<T: FromRedisValue>(&self, shard: Shard, command: Cmd) -> Result<T> {
        let (line, mut pipeline) = (&self.readers[shard.0], redis::pipe());
        pipeline.add_command(command);
        // Only after a failure is there time to wait for a large record.
        let limit = if line.check().is_ok() { READ_DEADLINE } else { SYNCED_DEADLINE };
        line.note(line.query(&pipeline, limit).await.map(|(reply,)| reply))
    }

    async fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let (hash, field) = names::place(key);
        self.read(key.shard(), Cmd::hget(hash, field)).await
    }

    async fn follow(&self, shard: Shard, after: u64, most: usize) -> Result<Page> {
        let mut range = cmd("XRANGE");
        range.arg(names::name(shard, "log")).arg(stream_id(after)).arg("+").arg("COUNT").arg(most);
        // Nested lists would be read as one flat list of pairs.
        let found: Vec<redis::Value> = self.probe(shard, range).await?;
        let mut page = Page { entries: Vec::new(), more: found.len() >= most, gap: after > 1 };
        for (i, entry) in found.into_iter().enumerate() {
            let (id, (_, events)): (String, (String, Vec<u8>)) =
                redis::from_redis_value(entry).map_err(unreachable)?;
            let mark = mark_of(&id).ok_or_else(|| unreachable("its log has a foreign entry"))?;
            page.gap = if i == 0 { mark != after.max(1) } else { page.gap };
            if mark > after.max(1) {
                page.entries.push(Entry::decode(shard, mark, &events)?);
            }
        }
        Ok(page)
    }
}

#[async_trait::async_trait]
impl Store for Redis {
    fn submit(&self, mut job: Box<dyn Job>, durability: Durability) {
        let lines = self.0.clone();
        if lines.depth.fetch_add(1, Relaxed) >= QUEUE_LIMIT {
            lines.depth.fetch_sub(1, Relaxed);
            return job.finish(Err(Error::Busy));
        }
        tokio::spawn(async move {
            let began = Instant::now();
            let deadline =
                if durability == Durability::Synced { SYNCED_DEADLINE } else { WRITTEN_DEADLINE };
            let committed = tokio::time::timeout(deadline, lines.run(&mut job, durability)).await;
            lines.depth.fetch_sub(1, Relaxed);
            lines.latency.record(began.elapsed());
            job.finish(committed.unwrap_or_else(|_| Err(unreachable("it did not answer in time"))));
        });
    }

    async fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        self.0.get(key).await
    }

    fn scan(&self, tables: &'static [Table]) -> BoxStream<'static, Result<Records>> {
        let topology = self.0.topology.clone();
        stream::iter(tables).flat_map(move |&table| scan::scan(topology.clone(), table)).boxed()
    }

    async fn follow(&self, after: &Position) -> Result<Page> {
        let spread = shards().skip(1).map(|s| self.0.follow(s, after.mark(s), PAGE_ENTRIES));
        let spread = join_all(spread).await;
        // Read last and whole, so that it defines every experiment that the others count for.
        let mut page =
            self.0.follow(Shard::CATALOG, after.mark(Shard::CATALOG), u32::MAX as usize).await?;
        for other in spread {
            let Page { entries, more, gap } = other?;
            page.entries.extend(entries);
            (page.more, page.gap) = (page.more || more, page.gap || gap);
        }
        Ok(page)
    }

    async fn secure(&self) -> Result<()> {
        let events = encode_events(Vec::new())?;
        let commit = || Commit { events: events.clone(), ..Commit::default() };
        try_join_all(self.0.synced.iter().map(|shard| shard.commit(commit()))).await.map(drop)
    }

    async fn trim(&self, position: &Position) -> Result<()> {
        let trim = |shard| {
            let mut trim = cmd("XTRIM");
            trim.arg(names::name(shard, "log")).arg("MINID").arg(stream_id(position.mark(shard)));
            self.0.read::<()>(shard, trim)
        };
        try_join_all(shards().map(trim)).await.map(drop)
    }

    async fn reclaim(&self) -> Result<()> {
        Ok(())
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn health(&self) -> Health {
        let Lines { readers, written, synced, depth, .. } = &*self.0;
        let mut lines = readers.iter().chain(written.iter().chain(synced).map(|c| &*c.line));
        Health {
            failing: lines.any(|line| line.check().is_err()),
            queue_depth: depth.load(Relaxed),
        }
    }
}
