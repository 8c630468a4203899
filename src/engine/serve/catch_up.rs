//! Giving a refused request a second chance, in case this node was only behind another.

use crate::base::{Error, Result};
use crate::engine::Engine;

/// Runs `attempt`. On a shared store a refusal may be due to a change that this node has not seen
/// yet, so the refused requests run once more after it has read the log. A refusal changes nothing.
pub async fn with_catching_up<R: Clone, T, F: Future<Output = Vec<Result<T>>>>(
    engine: &Engine,
    requests: Vec<R>,
    attempt: impl Fn(Vec<R>) -> F,
) -> Vec<Result<T>> {
    let copies = engine.store.is_shared().then(|| requests.clone());
    let mut results = attempt(requests).await;
    let Some(requests) = copies else { return results };
    let is_refused = |&i: &usize| {
        results[i]
            .as_ref()
            .is_err_and(|e| !matches!(e, Error::Busy | Error::Unavailable(_) | Error::Exhausted(_)))
    };
    let refused: Vec<usize> = (0..results.len()).filter(is_refused).collect();
    if !refused.is_empty()
        && !engine.store.health().unreachable
        && Box::pin(engine.sync()).await.is_ok()
    {
        let again = Box::pin(attempt(refused.iter().map(|&i| requests[i].clone()).collect())).await;
        refused.into_iter().zip(again).for_each(|(i, result)| results[i] = result);
    }
    results
}
