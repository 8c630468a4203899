//! A transaction that waits in a store's queue.

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::transaction::{Effects, Source, Transaction};
use crate::base::{Error, Result};

/// What came of a job's last attempt.
#[derive(Clone, Debug)]
pub enum Outcome {
    Committed,
    /// The store has been given it, and has not said that it is safe.
    InDoubt(Error),
    Failed(Error),
}

pub trait Job: Send {
    /// Runs the transaction, and returns what to commit. It may be called again if what it read
    /// has changed.
    fn attempt(&mut self, source: &mut dyn Source) -> Effects;

    /// Called once.
    fn finish(self: Box<Self>, outcome: Outcome);
}

struct Closure<F, T> {
    work: F,
    accepts_doubt: bool,
    result: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: FnMut(&mut Transaction<'_>) -> Result<T> + Send, T: Send> Job for Closure<F, T> {
    fn attempt(&mut self, source: &mut dyn Source) -> Effects {
        let mut transaction = Transaction::new(source);
        match self.result.insert((self.work)(&mut transaction)) {
            Ok(_) => transaction.into_effects(),
            Err(_) => Effects::default(),
        }
    }

    fn finish(self: Box<Self>, outcome: Outcome) {
        let Self { result, reply, accepts_doubt, .. } = *self;
        let result = match outcome {
            Outcome::InDoubt(error) if !accepts_doubt => Err(error),
            Outcome::Failed(error) => Err(error),
            _ => result.unwrap_or_else(|| Err(stopped())),
        };
        // The caller may have hung up.
        let _ = reply.send(result);
    }
}

/// A job, and its result once it has finished.
pub fn from_closure<T, F>(
    work: F,
    accepts_doubt: bool,
) -> (Box<dyn Job>, impl Future<Output = Result<T>> + Send + Unpin)
where
    T: Send + 'static,
    F: FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
{
    let (reply, result) = oneshot::channel();
    let result = result.map(|result| result.unwrap_or_else(|_| Err(stopped())));
    (Box::new(Closure { work, accepts_doubt, result: None, reply }), result)
}

pub fn stopped() -> Error {
    Error::Unavailable("the store has stopped".into())
}
