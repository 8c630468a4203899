//! Events that no experiment names, which are most often typos.

use std::sync::Arc;

use crate::base::{Error, Result, Span, Timestamp, Uid, limits};
use crate::engine::{Engine, ExperimentState};
use crate::store::Transaction;
use crate::store::schema::{UnmatchedEvent, keys};

/// An event that keeps coming is written down no more often than this.
const NOTE_EVERY: Span = Span::hours(1);

/// The one of the `known` events that is spelt most like `event`.
pub fn nearest<'a>(event: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let event = event.to_lowercase();
    known.min_by_key(|known| strsim::osa_distance(&event, &known.to_lowercase()))
}

/// Fails unless `event` is among the `known` events of `whom`.
pub(super) fn require_known<'a>(
    event: &str,
    known: impl Iterator<Item = &'a str> + Clone,
    whom: &str,
) -> Result<()> {
    if known.clone().any(|known| known == event) {
        return Ok(());
    }
    let hint = nearest(event, known)
        .map(|nearest| format!("; the nearest is {nearest:?}"))
        .unwrap_or_default();
    Err(Error::NotFound(format!("no goal or metric of {whom} names the event {event:?}{hint}")))
}

/// Notes that a visitor of `experiment` has sent `event`. The one that came longest ago makes room.
pub(super) fn note(
    transaction: &mut Transaction<'_>,
    experiment: Uid,
    event: &str,
    now: Timestamp,
) -> Result<()> {
    let key = keys::unmatched_events(experiment);
    let mut events = transaction.get(&key)?.unwrap_or_default();
    if events.iter().any(|known| known.event == event && now < known.time + NOTE_EVERY) {
        return Ok(());
    }
    events.retain(|known| known.event != event);
    events.insert(0, UnmatchedEvent { event: event.into(), time: now });
    events.truncate(limits::UNMATCHED_EVENTS);
    transaction.put(key, &events)
}

/// The latest first. One that an experiment has come to name is left out.
pub async fn unmatched_events(
    engine: &Engine,
    state: &Arc<ExperimentState>,
) -> Result<Vec<UnmatchedEvent>> {
    let mut events =
        engine.store.get(&keys::unmatched_events(state.uid)).await?.unwrap_or_default();
    events.retain(|known| !engine.catalog().events().is_named(&known.event));
    Ok(events)
}
