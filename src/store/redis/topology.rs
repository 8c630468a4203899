//! Finding the primary that holds a shard, and checking that it will keep our data.

use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, InfoDict, IntoConnectionInfo,
    Value, cmd, from_redis_value_ref,
};

use super::error::unreachable;
use super::names;
use crate::base::{Error, Result, Shard};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Topology {
    settings: ConnectionInfo,
    /// The server that was named, and the rest of its cluster. The one that answered last is first.
    known: Mutex<Vec<ConnectionAddr>>,
}

impl Topology {
    pub fn new(url: &str) -> Result<Self> {
        let settings = url.into_connection_info().map_err(|error| {
            Error::invalid("--store", format!("is no URL such as redis://host:6379: {error}"))
        })?;
        Ok(Self { known: Mutex::new(vec![settings.addr().clone()]), settings })
    }

    pub async fn connect(&self, address: &ConnectionAddr) -> Result<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(Duration::from_secs(60)));
        let client = Client::open(self.settings.clone().set_addr(address.clone()));
        let client = client.map_err(unreachable)?;
        client.get_multiplexed_async_connection_with_config(&config).await.map_err(unreachable)
    }

    pub async fn primary(&self, shard: Shard) -> Result<ConnectionAddr> {
        let mut failure = unreachable("no server is known");
        let known = self.known.lock().clone();
        for address in known {
            match tokio::time::timeout(CONNECT_TIMEOUT, self.ask(&address, shard)).await {
                Ok(Ok(primary)) => {
                    self.known.lock().sort_by_key(|known| *known != address);
                    return Ok(primary);
                }
                Ok(Err(error)) => failure = error,
                Err(_) => failure = unreachable(format_args!("{address} does not answer")),
            }
        }
        Err(failure)
    }

    async fn ask(&self, address: &ConnectionAddr, shard: Shard) -> Result<ConnectionAddr> {
        let connection = &mut self.connect(address).await?;
        let info: InfoDict =
            cmd("INFO").arg("cluster").query_async(connection).await.map_err(unreachable)?;
        if info.get("cluster_enabled") != Some(1) {
            return Ok(address.clone());
        }
        let mut questions = redis::pipe();
        questions.cmd("CLUSTER").arg("KEYSLOT").arg(names::name(shard, "log"));
        questions.cmd("CLUSTER").arg("SLOTS");
        let (slot, ranges): (i64, Vec<Vec<Value>>) =
            questions.query_async(connection).await.map_err(unreachable)?;
        let (mut primary, mut known) = (None, self.known.lock());
        for range in &ranges {
            let [Value::Int(first), Value::Int(last), servers @ ..] = &range[..] else { continue };
            let servers: Vec<_> = servers.iter().filter_map(|s| address_of(address, s)).collect();
            if (*first..=*last).contains(&slot) {
                primary = servers.first().cloned();
            }
            let new: Vec<_> = servers.into_iter().filter(|s| !known.contains(s)).collect();
            known.extend(new);
        }
        primary.ok_or_else(|| unreachable(format_args!("no server holds slot {slot}")))
    }
}

/// The address of a `server` that the one at `address` described, with the same kind of transport.
fn address_of(address: &ConnectionAddr, server: &Value) -> Option<ConnectionAddr> {
    let [new_host, new_port, ..] = server.as_sequence()? else { return None };
    let mut address = address.clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
        &mut address
    {
        let named = from_redis_value_ref::<String>(new_host).ok().filter(|name| !name.is_empty());
        *host = named.unwrap_or_else(|| host.clone());
        *port = from_redis_value_ref(new_port).ok()?;
    }
    Some(address)
}

/// Refuses a server that could lose what it has acknowledged, and names the setting to change.
pub fn check_settings(info: &InfoDict) -> Result<()> {
    let text = |name: &str| info.get::<String>(name).unwrap_or_default();
    let (version, policy) = (text("redis_version"), text("maxmemory_policy"));
    let numbers: Vec<u32> = version.split('.').filter_map(|part| part.parse().ok()).collect();
    let fault = if numbers < vec![7, 2] {
        format!("it is Redis {version}; use Valkey, or Redis 7.2 or later")
    } else if policy != "noeviction" {
        format!("it may evict keys, by the policy {policy}; set maxmemory-policy to noeviction")
    } else if text("aof_enabled") != "1" {
        "it keeps no log on disk; set appendonly to yes".into()
    } else if text("role") != "master" {
        "it is a replica; name its primary".into()
    } else {
        return Ok(());
    };
    Err(Error::Unavailable(format!("the store is not safe to use: {fault}")))
}
