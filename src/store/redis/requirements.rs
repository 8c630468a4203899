//! Refusing a server that could lose what it has acknowledged, and naming the setting to change.
//!
//! Only the policy of eviction needs `INFO`, which many users may not call.

use std::collections::HashMap;
use std::sync::Once;

use redis::aio::MultiplexedConnection;
use redis::{InfoDict, Value, cmd, from_redis_value_ref};

use super::error::{in_greeting, unreachable, unusable};
use super::url::SENTINEL_EXAMPLE;
use crate::base::Result;

/// What a server tells any user about itself.
pub struct Greeting(HashMap<String, Value>);

impl Greeting {
    pub async fn of(connection: &mut MultiplexedConnection) -> Result<Self> {
        cmd("HELLO").query_async(connection).await.map(Self).map_err(in_greeting)
    }

    pub fn fact(&self, name: &str) -> String {
        self.0.get(name).and_then(|value| from_redis_value_ref(value).ok()).unwrap_or_default()
    }
}

/// A server that Sentinel has `announced` is a replica only for a moment, during a failover.
pub async fn check(connection: &mut MultiplexedConnection, announced: bool) -> Result<()> {
    let greeting = Greeting::of(connection).await?;
    let version = greeting.fact("version");
    let numbers: Vec<u32> = version.split('.').filter_map(|part| part.parse().ok()).collect();
    if numbers < vec![7, 2] {
        return Err(unusable(format_args!(
            "it is Redis {version}; use Valkey, or Redis 7.2 or later"
        )));
    } else if greeting.fact("mode") == "sentinel" {
        return Err(unusable(format_args!(
            "it is a Sentinel; give a URL such as {SENTINEL_EXAMPLE}"
        )));
    } else if greeting.fact("role") != "master" {
        return Err(match announced || greeting.fact("mode") == "cluster" {
            true => unreachable("its primary is changing"),
            false => unusable("it is a replica; name its primary"),
        });
    }
    match cmd("INFO").arg("memory").query_async::<InfoDict>(connection).await {
        Ok(info) => match info.get::<String>("maxmemory_policy") {
            Some(policy) if policy != "noeviction" => Err(unusable(format_args!(
                "it may evict keys, by the policy {policy}; set maxmemory-policy to noeviction"
            ))),
            _ => Ok(()),
        },
        Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "the store refuses INFO, so see to it that its maxmemory-policy is noeviction"
                );
            });
            Ok(())
        }
        Err(error) => Err(unreachable(error)),
    }
}

/// Whether it keeps a log on disk. `WAITAOF` is refused otherwise.
pub async fn has_disk_log(connection: &mut MultiplexedConnection) -> Result<bool> {
    match cmd("WAITAOF").arg(1).arg(0).arg(1).query_async::<Value>(connection).await {
        Ok(_) => Ok(true),
        Err(error) if error.code() == Some("ERR") => Ok(false),
        Err(error) => Err(in_greeting(error)),
    }
}
