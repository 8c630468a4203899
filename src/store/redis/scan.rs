//! Reading whole collections, over connections of their own, so that a failover is an error and not a
//! gap in the result.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use redis::aio::MultiplexedConnection;
use redis::{ConnectionAddr, cmd};

use super::error::unreachable;
use super::names;
use super::topology::Topology;
use crate::base::{Result, Shard};
use crate::store::Records;
use crate::store::schema::{Collection, Key};

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

pub fn scan(
    topology: Arc<Topology>,
    collection: Collection,
) -> BoxStream<'static, Result<Records>> {
    let servers = async move {
        let mut primaries: Vec<ConnectionAddr> = Vec::new();
        for shard in if collection.is_sharded() { 1..Shard::COUNT } else { 0..1 } {
            let primary = topology.primary(Shard(shard)).await?;
            primaries.extend((!primaries.contains(&primary)).then_some(primary));
        }
        let connections = primaries.iter().map(|primary| topology.connect(primary));
        let connections = futures_util::future::try_join_all(connections).await?;
        Result::Ok(stream::iter(connections).flat_map(move |server| pages(server, collection)))
    };
    stream::once(servers).try_flatten().boxed()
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
        let (hash, _) = names::location(&Key { collection, bytes: Vec::new() });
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
