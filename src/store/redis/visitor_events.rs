//! Reading visitors' events, which are one stream for each experiment and shard.

use std::collections::BTreeSet;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, Cmd, Value, cmd};

use super::error::unreachable;
use super::names;
use crate::base::{Result, Shard, Uid};
use crate::store::Records;
use crate::store::schema::{Collection, keys};

const PAGE: usize = 2_000;

/// Asks for up to `most` events that come after the offset `after`.
pub fn command(experiment: Uid, shard: Shard, after: u64, most: usize) -> Cmd {
    let key = keys::visitor_event(experiment, shard, after).raw;
    let (stream, id) = names::location(&key);
    cmd("XRANGE").arg(stream).arg([b"(", &id[..]].concat()).arg("+").arg("COUNT").arg(most).clone()
}

/// Takes that command's reply.
pub fn read(experiment: Uid, shard: Shard, found: Vec<Value>) -> Result<Records> {
    let record = |entry| {
        let (id, (_, bytes)): (String, (String, Vec<u8>)) =
            redis::from_redis_value(entry).map_err(unreachable)?;
        let offset = names::offset_of(&id).ok_or_else(|| unreachable("it has a foreign event"))?;
        Ok((keys::visitor_event(experiment, shard, offset).raw, bytes))
    };
    found.into_iter().map(record).collect()
}

/// All the events on one server, each once. A page holds those of one stream.
pub fn scan(server: MultiplexedConnection) -> BoxStream<'static, Result<Records>> {
    let streams = async move {
        let (mut lister, mut streams) = (server.clone(), BTreeSet::new());
        let options = redis::ScanOptions::default()
            .with_pattern(names::pattern(Collection::VisitorEvents))
            .with_count(1_000);
        let mut found = lister.scan_options::<Vec<u8>>(options).await.map_err(unreachable)?;
        while let Some(name) = found.next_item().await {
            streams.extend(names::event_stream(&name.map_err(unreachable)?));
        }
        Result::Ok(
            stream::iter(streams)
                .flat_map(move |(experiment, shard)| pages(server.clone(), experiment, shard)),
        )
    };
    stream::once(streams).try_flatten().boxed()
}

fn pages(
    server: MultiplexedConnection,
    experiment: Uid,
    shard: Shard,
) -> BoxStream<'static, Result<Records>> {
    let step = move |after: u64| {
        let mut server = server.clone();
        async move {
            let found = command(experiment, shard, after, PAGE)
                .query_async(&mut server)
                .await
                .map_err(unreachable)?;
            let records = read(experiment, shard, found)?;
            let last = records.last().and_then(|(key, _)| key.event_offset());
            Ok(last.map(|last| (records, last)))
        }
    };
    stream::try_unfold(0, step).boxed()
}
