//! The thread that syncs the disk. The writer goes on meanwhile, so a slow disk holds up no choice.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::disk::Disk;
use crate::base::Error;
use crate::store::job::Outcome;

/// How long a write that nobody waits to see synced may stay unsynced.
const SYNC_WITHIN: Duration = Duration::from_millis(500);

/// After a failed write or sync, nothing more is written until the disk has recovered.
#[derive(Clone, Default)]
pub struct Failure(pub Arc<Mutex<Option<Error>>>);

impl Failure {
    pub fn get(&self) -> Option<Error> {
        self.0.lock().clone()
    }

    pub fn note(&self, error: &std::io::Error) -> Error {
        let message =
            format!("a write to the disk failed: {error}; banditd goes on once that is mended");
        tracing::error!("{message}");
        self.0.lock().insert(Error::Unavailable(message)).clone()
    }
}

/// Each of `requests` waits for all that was written before it. Returns once nobody can send more.
pub fn run(disk: &dyn Disk, failure: &Failure, requests: &Receiver<oneshot::Sender<Outcome>>) {
    loop {
        let first = requests.recv_timeout(SYNC_WITHIN);
        let closed = matches!(first, Err(RecvTimeoutError::Disconnected));
        let waiting: Vec<_> = first.into_iter().chain(requests.try_iter()).collect();
        let error = failure.get().or_else(|| disk.sync().err().map(|error| failure.note(&error)));
        let outcome = error.map_or(Outcome::Committed, Outcome::InDoubt);
        waiting.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
        if closed {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use crate::base::Timestamp;
    use crate::store::Durability::{Sent, Synced};
    use crate::store::embedded::fragile::Fragile;
    use crate::store::schema::keys;

    #[tokio::test]
    async fn a_slow_sync_holds_up_only_the_jobs_that_need_it() {
        let disk = Fragile::default();
        let (store, stall) = (disk.store(), disk.stall().await);
        let write = |durability, name: &'static str| {
            store.transact(durability, move |t| t.put(keys::sign_out(name), &Timestamp(1)))
        };
        let mut reward = Box::pin(write(Synced, "reward"));
        write(Sent, "with it").await.unwrap();
        let mut retry = Box::pin(store.transact(Synced, |t| t.get(&keys::sign_out("reward"))));
        write(Sent, "after it").await.unwrap();
        assert!((&mut reward).now_or_never().is_none() && (&mut retry).now_or_never().is_none());
        drop(stall);
        assert_eq!((reward.await, retry.await), (Ok(()), Ok(Some(Timestamp(1)))));
        assert_eq!(
            disk.after_power_cut().store().get(&keys::sign_out("reward")).await,
            Ok(Some(Timestamp(1)))
        );
    }
}
