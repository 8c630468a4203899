//! Traffic that goes on while a test breaks things.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use super::Client;
use super::valkey::eventually;

/// Tries one node after another, as a client behind a balancer would, until the call is acknowledged.
pub fn persist(clients: &[Client], turn: &mut usize, method: &str, request: Value) -> Value {
    eventually("some node answers", || {
        *turn += 1;
        match clients[*turn % clients.len()].call(method, request.clone()) {
            Ok(answer) => Some(answer).filter(|answer| answer["reason"] != "REASON_DEGRADED"),
            Err(refusal) if ["unavailable", "unreachable"].contains(&&*refusal.code) => None,
            Err(refusal) => panic!("{refusal:?}"),
        }
    })
}

/// Ends the workers even if the test fails.
pub struct StopOnDrop<'a>(pub &'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Runs `events` while visitors come to experiment `e` and each converts, and returns their rewards.
/// `events` gets a function that returns once so many more have been served.
pub fn under_traffic(clients: &[Client], events: impl FnOnce(&dyn Fn(usize))) -> Vec<Value> {
    let (done, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let work = |worker: usize| {
        let (mut turn, mut rewards) = (worker, Vec::new());
        while !stop.load(SeqCst) {
            let visit =
                json!({ "experimentId": "e", "unitId": format!("{worker}.{}", rewards.len()) });
            let choice = persist(clients, &mut turn, "Choose", visit.clone());
            let reward = if worker.is_multiple_of(2) {
                visit
            } else {
                json!({ "decisionId": choice["decisionId"] })
            };
            persist(clients, &mut turn, "Reward", reward.clone());
            rewards.push(reward);
            done.fetch_add(1, SeqCst);
        }
        rewards
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..8).map(|worker| scope.spawn(move || work(worker))).collect();
        let stopper = StopOnDrop(&stop);
        events(&|more| {
            let goal = done.load(SeqCst) + more;
            eventually("more visitors have been served", || {
                (done.load(SeqCst) >= goal).then_some(())
            });
        });
        drop(stopper);
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}
