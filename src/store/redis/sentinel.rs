//! Asking Sentinels which server is the primary.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::ConnectionInfo;
use redis::aio::MultiplexedConnection;

use super::dial::{Address, CONNECT_TIMEOUT, dial};
use super::error::{in_greeting, unreachable, unusable};
use crate::base::Result;

const ANSWER_TIMEOUT: Duration = Duration::from_millis(300);

/// What one Sentinel says, or all of them together.
#[derive(Clone)]
pub struct Opinion {
    pub primary: Address,
    /// It grows with each failover, so the highest is the latest.
    epoch: u64,
    /// How many replicas could be promoted.
    pub replicas: i64,
    /// Whether no replica can have been promoted without our hearing of it.
    pub is_settled: bool,
}

pub struct Sentinels {
    name: String,
    /// Each with its connection, while it answers.
    members: Vec<(ConnectionInfo, Mutex<Option<MultiplexedConnection>>)>,
    /// The last answer, and when it was asked for.
    last: tokio::sync::Mutex<Option<(Result<Opinion>, Instant)>>,
}

impl Sentinels {
    pub fn new(name: String, members: Vec<ConnectionInfo>) -> Self {
        let members = members.into_iter().map(|member| (member, Mutex::default())).collect();
        Self { name, members, last: Default::default() }
    }

    /// Connects to those that have no connection. It is apart from asking, which must not wait for them.
    pub async fn reconnect(&self) -> Result<()> {
        let reconnect = async |(member, slot): &(_, Mutex<Option<_>>)| {
            if slot.lock().is_none() {
                let mut connection = dial(member, None).await?;
                self.ask_one(&mut connection, CONNECT_TIMEOUT).await?;
                *slot.lock() = Some(connection);
            }
            Ok(())
        };
        join_all(self.members.iter().map(reconnect))
            .await
            .into_iter()
            .reduce(Result::or)
            .unwrap_or(Ok(()))
    }

    /// What they say now. Callers at the same time share one question.
    pub async fn ask(&self) -> Result<Opinion> {
        let (called, mut last) = (Instant::now(), self.last.lock().await);
        if let Some((opinion, _)) = last.as_ref().filter(|(_, asked)| *asked > called) {
            return opinion.clone();
        }
        let asked = Instant::now();
        let ask = async |(_, slot): &(_, Mutex<Option<MultiplexedConnection>>)| {
            let mut connection = slot.lock().clone()?;
            let opinion = self.ask_one(&mut connection, ANSWER_TIMEOUT).await;
            opinion.inspect_err(|_| *slot.lock() = None).ok()
        };
        let all: Vec<Opinion> =
            join_all(self.members.iter().map(ask)).await.into_iter().flatten().collect();
        let latest = all.iter().max_by_key(|opinion| opinion.epoch).map(|latest| Opinion {
            is_settled: 2 * all.len() > self.members.len()
                && all.iter().all(|opinion| opinion.is_settled),
            replicas: all.iter().map(|opinion| opinion.replicas).max().unwrap_or(0),
            ..latest.clone()
        });
        last.insert((latest.ok_or_else(|| unreachable("no Sentinel answers")), asked)).0.clone()
    }

    async fn ask_one(
        &self,
        connection: &mut MultiplexedConnection,
        limit: Duration,
    ) -> Result<Opinion> {
        let mut questions = redis::pipe();
        for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
            questions.cmd("SENTINEL").arg(question).arg(&self.name);
        }
        let answers = tokio::time::timeout(limit, questions.query_async(connection)).await;
        let (facts, primary): (HashMap<String, String>, Address) =
            answers.map_err(unreachable)?.map_err(|error| match error.to_string() {
                text if text.contains("No such master") || text.contains("unknown command") => {
                    unusable(format_args!("no Sentinel there watches \"{}\"", self.name))
                }
                _ => in_greeting(error),
            })?;
        let fact = |name: &str| facts.get(name).map_or("", String::as_str);
        // The facts name the old primary until a failover has ended, and the address only until the promotion.
        let is_promoted = (fact("ip"), fact("port")) != (&primary.0, &primary.1.to_string());
        Ok(Opinion {
            epoch: fact("config-epoch").parse().unwrap_or(0),
            replicas: fact("num-slaves").parse().unwrap_or(0),
            is_settled: is_promoted || !fact("flags").contains("failover_in_progress"),
            primary,
        })
    }
}
