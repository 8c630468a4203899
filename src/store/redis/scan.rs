//! Reading whole collections, over connections of their own, so that a failover is an error and not a
//! gap in the result.

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, cmd};

use super::error::{for_callers, unreachable};
use super::pool::shards;
use super::topology::Topology;
use super::{names, visitor_events};
use crate::base::{Result, Shard};
use crate::store::Records;
use crate::store::schema::{Collection, Key};

pub type Fields = Vec<(Vec<u8>, Vec<u8>)>;

pub struct Servers {
    /// A connection to each primary, the catalog's first.
    primaries: Vec<MultiplexedConnection>,
    /// For each shard, which of them holds it.
    holders: Vec<usize>,
}

impl Servers {
    pub async fn connect(topology: &Topology) -> Result<Self> {
        let (mut addresses, mut primaries, mut holders) = (Vec::new(), Vec::new(), Vec::new());
        for shard in shards() {
            let address = topology.primary(shard).await.map_err(for_callers)?;
            if !addresses.contains(&address) {
                primaries.push(topology.connect(&address).await.map_err(for_callers)?);
                addresses.push(address.clone());
            }
            holders.extend(addresses.iter().position(|known| *known == address));
        }
        Ok(Self { primaries, holders })
    }

    pub fn of(&self, shard: Shard) -> MultiplexedConnection {
        self.primaries[self.holders[shard.0]].clone()
    }

    pub async fn query<T: FromRedisValue>(&self, shard: Shard, command: Cmd) -> Result<T> {
        command.query_async(&mut self.of(shard)).await.map_err(unreachable)
    }

    pub fn scan(&self, collection: Collection) -> BoxStream<'static, Result<Records>> {
        if collection == Collection::VisitorEvents {
            return stream::iter(self.primaries.clone()).flat_map(visitor_events::scan).boxed();
        }
        let count = if collection.is_sharded() { self.primaries.len() } else { 1 };
        stream::iter(self.primaries[..count].to_vec())
            .flat_map(move |server| pages(server, collection))
            .boxed()
    }
}

fn pages(
    server: MultiplexedConnection,
    collection: Collection,
) -> BoxStream<'static, Result<Records>> {
    let step = move |cursor: Option<u64>| {
        let mut server = server.clone();
        async move {
            let Some(cursor) = cursor else { return Ok(None) };
            let (next, records) =
                page(&mut server, collection, cursor).await.map_err(unreachable)?;
            Ok(Some((records, (next != 0).then_some(next))))
        }
    };
    stream::try_unfold(Some(0), step).boxed()
}

async fn page(
    server: &mut MultiplexedConnection,
    collection: Collection,
    cursor: u64,
) -> redis::RedisResult<(u64, Records)> {
    let (next, hashes, rows): (u64, Vec<Vec<u8>>, Vec<Fields>) = if collection.is_sharded() {
        let mut scan = cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(names::pattern(collection)).arg("COUNT").arg(1_000);
        let (next, hashes): (u64, Vec<Vec<u8>>) = scan.query_async(server).await?;
        let mut reads = redis::pipe();
        for hash in &hashes {
            reads.hgetall(hash);
        }
        let rows = if hashes.is_empty() { Vec::new() } else { reads.query_async(server).await? };
        (next, hashes, rows)
    } else {
        let (hash, _) = names::location(&Key { collection, bytes: Default::default() });
        let mut scan = cmd("HSCAN");
        let (next, fields) =
            scan.arg(&hash).arg(cursor).arg("COUNT").arg(100).query_async(server).await?;
        (next, vec![hash], vec![fields])
    };
    let records = hashes.iter().zip(rows).flat_map(|(hash, fields)| {
        fields.into_iter().map(move |(field, value)| (names::key(collection, hash, &field), value))
    });
    Ok((next, records.collect()))
}
