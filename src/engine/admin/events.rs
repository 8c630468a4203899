//! Reading visitors' events, and telling which of them are to be erased.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::experiments::get;
use crate::attribution::{Owner, UnitHash, VisitorEvent};
use crate::base::{Caller, Error, Result, Shard, Timestamp, Uid};
use crate::engine::Engine;
use crate::engine::state::Catalog;
use crate::experiment::Experiment;
use crate::store::Offsets;
use crate::store::schema::{Collection, Key, Record, keys};

/// A page stays well below the 4 MiB that gRPC clients accept.
const PAGE_BYTES: usize = 2 << 20;

/// An event is hidden as soon as it has expired or its unit is forgotten, and deleted by the next sweep.
pub struct Erasure {
    /// When each unit was last forgotten.
    pub forgotten: BTreeMap<UnitHash, Timestamp>,
}

impl Erasure {
    pub async fn load(engine: &Engine) -> Result<Self> {
        let records = engine.store.scan(&[Collection::Forgotten]).try_concat().await?;
        let entries = records.iter().filter_map(|(key, bytes)| {
            key.unit().map(|unit| Ok((unit, Timestamp::decode(bytes)?)))
        });
        Ok(Self { forgotten: entries.collect::<Result<_>>()? })
    }

    /// For an event as it is stored. Any other record, and one that cannot be read, is not covered.
    pub fn covers_record(
        &self,
        catalog: &Catalog,
        (key, bytes): &(Key, Vec<u8>),
        now: Timestamp,
    ) -> bool {
        let experiment = key.uid().filter(|_| key.collection == Collection::VisitorEvents);
        experiment.is_some_and(|uid| {
            VisitorEvent::decode(bytes).is_ok_and(|event| self.covers(catalog, uid, &event, now))
        })
    }

    fn covers(
        &self,
        catalog: &Catalog,
        experiment: Uid,
        event: &VisitorEvent,
        now: Timestamp,
    ) -> bool {
        let has_expired = match catalog.owner(experiment) {
            Owner::Known(experiment) => {
                experiment.settings.event_retention.is_none_or(|span| event.time + span < now)
            }
            Owner::Deleted => true,
            Owner::Unknown => false,
        };
        let unit = (!self.forgotten.is_empty())
            .then(|| catalog.signer.unit("unit_id", &event.labels.unit_id).ok())
            .flatten();
        has_expired
            || unit
                .and_then(|unit| self.forgotten.get(&unit))
                .is_some_and(|&time| event.time <= time)
    }
}

/// How far an experiment's events have been read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventCursor {
    experiment: u64,
    /// A restore numbers the events anew.
    last_restore: Option<u64>,
    /// Each shard's number, and the offset of its last event.
    offsets: Vec<(usize, u64)>,
}

pub struct EventPage {
    /// It knows all the attributes that the events have.
    pub experiment: Arc<Experiment>,
    pub events: Vec<VisitorEvent>,
    pub end: EventCursor,
    pub has_more: bool,
}

/// Up to `most` events that come after `from`, ordered by time.
pub async fn list_events(
    engine: &Engine,
    caller: &Caller,
    id: &str,
    from: Option<EventCursor>,
    most: usize,
) -> Result<EventPage> {
    let experiment = get(engine, caller, id).await?.experiment();
    if experiment.settings.event_retention.is_none() {
        return Err(Error::Precondition(format!(
            "experiment \"{id}\" keeps no events; set its event_retention"
        )));
    }
    let (uid, last_restore, mut offsets) =
        (experiment.uid, engine.store.get(&keys::last_restore()).await?, Offsets::default());
    if let Some(from) = from {
        if (from.experiment, from.last_restore) != (uid.0, last_restore) {
            let reason =
                "is from another experiment, or from before a restore; start again without it";
            return Err(Error::invalid("page_token", reason));
        }
        from.offsets
            .into_iter()
            .filter(|entry| entry.0 < Shard::COUNT)
            .for_each(|(shard, offset)| offsets.advance(Shard(shard), offset));
    }
    let (mut records, mut has_more) = engine.store.visitor_events(uid, &offsets, most).await?;
    let mut bytes = 0;
    let fitting = records.iter().take(most).take_while(|(_, record)| {
        bytes += record.len() + 100;
        bytes <= PAGE_BYTES
    });
    let fitting = fitting.count();
    has_more |= fitting < records.len();
    records.truncate(fitting);
    // An event that a power cut took back would leave its offset to another, which the caller would then miss.
    engine.store.flush().await?;
    records
        .iter()
        .for_each(|(key, _)| offsets.advance(key.shard(), key.event_offset().unwrap_or(0)));

    engine.sync().await?;
    let (erasure, catalog, now) = (Erasure::load(engine).await?, engine.catalog(), engine.now());
    let experiment = catalog.find_uid(uid)?.experiment();
    let read = move || {
        let mut events = records
            .iter()
            .map(|(_, bytes)| VisitorEvent::decode(bytes))
            .collect::<Result<Vec<_>>>()?;
        events.retain(|event| !erasure.covers(&catalog, uid, event, now));
        events.sort_by_key(|event| event.time);
        Ok(events)
    };
    let offsets = (0..Shard::COUNT)
        .map(|shard| (shard, offsets.of(Shard(shard))))
        .filter(|entry| entry.1 > 0)
        .collect();
    Ok(EventPage {
        experiment,
        events: engine.compute(read).await?,
        end: EventCursor { experiment: uid.0, last_restore, offsets },
        has_more,
    })
}
