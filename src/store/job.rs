//! A transaction that waits in a store's queue.

use tokio::sync::oneshot;

use super::transaction::{Effects, Source, Transaction};
use crate::base::{Error, Result};

pub trait Job: Send {
    /// Runs the transaction, and returns what to commit. It may be called again if what it read
    /// has changed.
    fn attempt(&mut self, source: &mut dyn Source) -> Effects;

    /// Called once, with whether the last attempt was committed.
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Closure<F, T> {
    work: F,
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

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { result, reply, .. } = *self;
        // The caller may have hung up.
        let _ = reply.send(committed.and_then(|()| result.unwrap_or_else(|| Err(stopped()))));
    }
}

/// A job, and its result once it has finished.
pub fn from_closure<T, F>(work: F) -> (Box<dyn Job>, impl Future<Output = Result<T>> + Send)
where
    T: Send + 'static,
    F: FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
{
    let (reply, result) = oneshot::channel();
    let result = async { result.await.unwrap_or_else(|_| Err(stopped())) };
    (Box::new(Closure { work, result: None, reply }), result)
}

pub fn stopped() -> Error {
    Error::Unavailable("the store has stopped".into())
}
