//! Finding the primary that holds a shard, and hearing when that changes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{ConnectionInfo, Value, from_redis_value_ref};
use tokio::sync::watch;

use super::dial::{Address, CONNECT_TIMEOUT, dial};
use super::error::{in_greeting, unreachable};
use super::sentinel::{Opinion, Sentinels};
use super::url::StoreUrl;
use super::{names, requirements};
use crate::base::{Result, Shard};

const ASK_SENTINELS_EVERY: Duration = Duration::from_millis(100);
const RECONNECT_EVERY: Duration = Duration::from_secs(1);

/// A server that was announced, or `None` for the one that the URL names.
pub type Server = Option<Address>;

pub struct Topology {
    named: ConnectionInfo,
    /// The servers to ask about a cluster. The one that answered last is first.
    known: Mutex<Vec<Server>>,
    sentinels: Option<Sentinels>,
    opinion: Mutex<Option<Opinion>>,
    failovers: watch::Sender<()>,
}

impl Topology {
    pub async fn new(url: &str) -> Result<Arc<Self>> {
        let StoreUrl { server, sentinel } = StoreUrl::parse(url)?;
        let topology = Arc::new(Self {
            named: server,
            known: Mutex::new(vec![None]),
            sentinels: sentinel.map(|(name, members)| Sentinels::new(name, members)),
            opinion: Mutex::default(),
            failovers: watch::Sender::default(),
        });
        if let Some(sentinels) = &topology.sentinels {
            sentinels.reconnect().await?;
            topology.ask_sentinels().await;
            tokio::spawn(follow_sentinels(Arc::downgrade(&topology)));
            tokio::spawn(reconnect_sentinels(Arc::downgrade(&topology)));
        }
        Ok(topology)
    }

    /// Changes whenever connections that were made before may lead to a former primary.
    pub fn failovers(&self) -> watch::Receiver<()> {
        self.failovers.subscribe()
    }

    pub fn note_failover(&self) {
        self.failovers.send_replace(());
    }

    /// How many replicas Sentinel could promote. It is 0 without Sentinel.
    pub fn promotable_replicas(&self) -> i64 {
        self.opinion.lock().as_ref().map_or(0, |opinion| opinion.replicas)
    }

    /// Takes in what the Sentinels say now, and returns whether that is settled.
    pub async fn ask_sentinels(&self) -> bool {
        let Some(sentinels) = &self.sentinels else { return true };
        let Ok(new) = sentinels.ask().await else { return false };
        let mut opinion = self.opinion.lock();
        if opinion.as_ref().is_some_and(|old| old.primary != new.primary) {
            tracing::info!("the store's primary is now {}:{}", new.primary.0, new.primary.1);
            self.note_failover();
        }
        opinion.insert(new).is_settled
    }

    pub async fn connect(&self, server: &Server) -> Result<MultiplexedConnection> {
        dial(&self.named, server.as_ref()).await
    }

    /// Connects to the shard's primary, and checks that it will keep our data.
    pub async fn connect_to_primary(&self, shard: Shard) -> Result<MultiplexedConnection> {
        let mut connection = self.connect(&self.primary(shard).await?).await?;
        let check = requirements::check(&mut connection, self.sentinels.is_some());
        tokio::time::timeout(CONNECT_TIMEOUT, check).await.map_err(unreachable)??;
        Ok(connection)
    }

    pub async fn is_cluster(&self) -> Result<bool> {
        let connection = &mut self.connect_to_primary(Shard::CATALOG).await?;
        Ok(requirements::Greeting::of(connection).await?.fact("mode") == "cluster")
    }

    pub async fn primary(&self, shard: Shard) -> Result<Server> {
        if self.sentinels.is_some() {
            let primary = self.opinion.lock().as_ref().map(|opinion| opinion.primary.clone());
            return primary.map(Some).ok_or_else(|| unreachable("no Sentinel answers"));
        }
        let mut failure = unreachable("no server is known");
        let known = self.known.lock().clone();
        for server in known {
            match tokio::time::timeout(CONNECT_TIMEOUT, self.ask(&server, shard)).await {
                Ok(Ok(primary)) => {
                    self.known.lock().sort_by_key(|known| *known != server);
                    return Ok(primary);
                }
                Ok(Err(error)) => failure = error,
                Err(_) => failure = unreachable("it does not answer"),
            }
        }
        Err(failure)
    }

    async fn ask(&self, server: &Server, shard: Shard) -> Result<Server> {
        let connection = &mut self.connect(server).await?;
        if requirements::Greeting::of(connection).await?.fact("mode") != "cluster" {
            return Ok(server.clone());
        }
        let mut questions = redis::pipe();
        questions.cmd("CLUSTER").arg("KEYSLOT").arg(names::name(shard, "log"));
        questions.cmd("CLUSTER").arg("SLOTS");
        let (slot, ranges): (i64, Vec<Vec<Value>>) =
            questions.query_async(connection).await.map_err(in_greeting)?;
        let (mut primary, mut known) = (None, self.known.lock());
        for range in &ranges {
            let [Value::Int(first), Value::Int(last), members @ ..] = &range[..] else { continue };
            let members: Vec<_> =
                members.iter().map(|member| self.address_of(member, server)).collect();
            if (*first..=*last).contains(&slot) {
                primary = members.first().cloned();
            }
            let new: Vec<_> =
                members.into_iter().filter(|member| !known.contains(member)).collect();
            known.extend(new);
        }
        primary.ok_or_else(|| unreachable(format_args!("no server holds slot {slot}")))
    }

    /// The address of a `member` that `asked` has described. One without a host is on that of `asked`.
    fn address_of(&self, member: &Value, asked: &Server) -> Server {
        let [host, port, ..] = member.as_sequence()? else { return None };
        let named = || Some(self.named.addr().to_string().rsplit_once(':')?.0.to_owned());
        let host = from_redis_value_ref::<String>(host).ok().filter(|host| !host.is_empty());
        let host = host.or_else(|| asked.clone().map(|asked| asked.0)).or_else(named)?;
        Some((host, from_redis_value_ref(port).ok()?))
    }
}

async fn follow_sentinels(topology: Weak<Topology>) {
    while let Some(topology) = topology.upgrade() {
        topology.ask_sentinels().await;
        tokio::time::sleep(ASK_SENTINELS_EVERY).await;
    }
}

async fn reconnect_sentinels(topology: Weak<Topology>) {
    while let Some(Topology { sentinels: Some(sentinels), .. }) = topology.upgrade().as_deref() {
        let _ = sentinels.reconnect().await;
        tokio::time::sleep(RECONNECT_EVERY).await;
    }
}
