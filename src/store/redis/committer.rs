//! Gathering the commits for one primary into batches, and answering each commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::batch::{Batch, COMMITTED, Commit, NO_ROOM};
use super::connection::Fault;
use super::error::unreachable;
use super::replicas::Replicas;
use super::sender::{Answer, Sender, unconfirmed};
use crate::base::Error;
use crate::store::Durability;
use crate::store::job::{Outcome, stopped};

const BATCH: usize = 4_096;
const PROBE_EVERY: Duration = Duration::from_millis(100);

/// How long a job may wait for its turn, and a batch for its answer.
pub fn patience(durability: Durability) -> Duration {
    // A visitor waits no longer than this for a store that has just stopped answering.
    if durability == Durability::Synced {
        Duration::from_secs(10)
    } else {
        Duration::from_millis(500)
    }
}

pub fn too_slow() -> Error {
    unreachable("it did not answer in time")
}

type Reply = oneshot::Sender<Option<Outcome>>;

pub struct Committer {
    status: Arc<Status>,
    /// Each with its deadline. The store's limit on jobs bounds them.
    requests: mpsc::UnboundedSender<(Commit, Instant, Reply)>,
}

#[derive(Default)]
struct Status {
    fault: Fault,
    is_full: AtomicBool,
}

impl Status {
    fn is_well(&self) -> bool {
        self.fault.check().is_ok() && !self.is_full.load(Relaxed)
    }
}

impl Committer {
    pub fn start(replicas: Arc<Replicas>, durability: Durability) -> Self {
        let (status, (requests, inbox)) = (Arc::<Status>::default(), mpsc::unbounded_channel());
        let sender = Sender::new(replicas, durability == Durability::Synced);
        tokio::spawn(run(sender, durability, status.clone(), inbox));
        Self { status, requests }
    }

    /// Applies `commit`, unless it is still waiting at `deadline`. `None` means that something that
    /// it read has changed.
    pub async fn commit(&self, commit: Commit, deadline: Instant) -> Option<Outcome> {
        if let Err(error) = self.status.fault.check() {
            return Some(Outcome::Failed(error));
        }
        let (reply, outcome) = oneshot::channel();
        let _ = self.requests.send((commit, deadline, reply));
        outcome.await.unwrap_or_else(|_| Some(Outcome::Failed(stopped())))
    }

    pub fn is_well(&self) -> bool {
        self.status.is_well()
    }
}

async fn run(
    mut sender: Sender,
    durability: Durability,
    status: Arc<Status>,
    mut inbox: mpsc::UnboundedReceiver<(Commit, Instant, Reply)>,
) {
    let is_synced = durability == Durability::Synced;
    for number in 1.. {
        let mut requests = Vec::new();
        let arrival = inbox.recv_many(&mut requests, BATCH);
        if status.is_well() && !sender.has_kept() {
            arrival.await;
        } else {
            // An empty batch finds out when the store is well again, and when the kept ones are safe.
            let _ = timeout(PROBE_EVERY, arrival).await;
        }
        if inbox.is_closed() {
            return;
        }
        let (mut batch, mut replies) = (Batch { number, commits: Vec::new() }, Vec::new());
        let (fault, now) = (status.fault.check().err(), Instant::now());
        for (commit, deadline, reply) in requests {
            match fault.clone().or_else(|| (deadline < now).then(too_slow)) {
                Some(error) => drop(reply.send(Some(Outcome::Failed(error)))),
                None => {
                    batch.commits.push(commit);
                    replies.push(reply);
                }
            }
        }
        if fault.is_some() {
            // Nobody waits for a probe, but those who queued before it must not.
            while let Ok((.., reply)) = inbox.try_recv() {
                let _ = reply.send(fault.clone().map(Outcome::Failed));
            }
        }
        let limit = patience(if fault.is_some() { Durability::Synced } else { durability });
        let answer = timeout(limit, sender.send(&batch)).await.unwrap_or_else(|_| Err(too_slow()));
        let answer = answer.and_then(|answer| {
            status.is_full.store(answer.is_full, Relaxed);
            if is_synced && !answer.is_safe { Err(unconfirmed()) } else { Ok(answer) }
        });
        let answer = status.fault.note(answer);
        let outcome = |index: usize| match &answer {
            Ok(Answer { results, .. }) => match results.get(index) {
                Some(&COMMITTED) => Some(Outcome::Committed),
                Some(&NO_ROOM) => Some(Outcome::Failed(no_room())),
                _ => None,
            },
            Err(error) if sender.is_in_doubt => Some(Outcome::InDoubt(error.clone())),
            Err(error) => Some(Outcome::Failed(error.clone())),
        };
        let outcomes: Vec<_> = (0..replies.len()).map(outcome).collect();
        if !is_synced && !answer.is_ok_and(|answer| answer.is_safe) {
            let mut made = outcomes
                .iter()
                .map(|outcome| matches!(outcome, Some(Outcome::Committed | Outcome::InDoubt(_))));
            batch.commits.retain(|commit| made.next() == Some(true) && commit.changes_anything());
            sender.keep(batch);
        }
        replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| drop(reply.send(outcome)));
    }
}

fn no_room() -> Error {
    Error::Unavailable("the store is full; raise its maxmemory, or delete an experiment".into())
}
