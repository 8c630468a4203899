//! Reading whole tables, over connections of their own, so that a failover is an error and not a
//! gap in the result.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use redis::aio::MultiplexedConnection;
use redis::{ConnectionAddr, cmd};

use super::topology::Topology;
use super::{names, unreachable};
use crate::experiment::Result;
use crate::store::{Key, Records, Shard, Table};

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

pub fn scan(topology: Arc<Topology>, table: Table) -> BoxStream<'static, Result<Records>> {
    let servers = async move {
        let mut primaries: Vec<ConnectionAddr> = Vec::new();
        for shard in if table.is_spread() { 1..Shard::COUNT } else { 0..1 } {
            let primary = topology.primary(Shard(shard)).await?;
            primaries.extend((!primaries.contains(&primary)).then_some(primary));
        }
        let connections = primaries.iter().map(|primary| topology.connect(primary));
        let connections = futures_util::future::try_join_all(connections).await?;
        Result::Ok(stream::iter(connections).flat_map(move |server| pages(server, table)))
    };
    stream::once(servers).try_flatten().boxed()
}

fn pages(server: MultiplexedConnection, table: Table) -> BoxStream<'static, Result<Records>> {
    let step = move |cursor: Option<u64>| {
        let mut server = server.clone();
        async move {
            let Some(cursor) = cursor else { return Ok(None) };
            let (next, records) = page(&mut server, table, cursor).await.map_err(unreachable)?;
            Ok(Some((records, (next != 0).then_some(next))))
        }
    };
    stream::try_unfold(Some(0), step).boxed()
}

async fn page(
    server: &mut MultiplexedConnection,
    table: Table,
    cursor: u64,
) -> redis::RedisResult<(u64, Records)> {
    let (next, hashes, rows): (u64, Vec<Vec<u8>>, Vec<Fields>) = if table.is_spread() {
        let mut scan = cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(names::pattern(table)).arg("COUNT").arg(1_000);
        let (next, hashes): (u64, Vec<Vec<u8>>) = scan.query_async(server).await?;
        let mut reads = redis::pipe();
        for hash in &hashes {
            reads.hgetall(hash);
        }
        let rows = if hashes.is_empty() { Vec::new() } else { reads.query_async(server).await? };
        (next, hashes, rows)
    } else {
        let (hash, _) = names::place(&Key { table, bytes: Vec::new() });
        let mut scan = cmd("HSCAN");
        let (next, fields) =
            scan.arg(&hash).arg(cursor).arg("COUNT").arg(100).query_async(server).await?;
        (next, vec![hash], vec![fields])
    };
    let records = hashes.iter().zip(rows).flat_map(|(hash, fields)| {
        fields.into_iter().map(move |(field, value)| (names::key(table, hash, &field), value))
    });
    Ok((next, records.collect()))
}
