//! The bytes of an entry of the log: any number of lists of events, end to end. Each list starts
//! with its format's number, and in format 2 its length follows.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::attribution::{read_group, write_group};
use super::checkpoint::{read_delay, read_excess, write_excess};
use super::format::{FORMAT, too_new, unreadable};
use super::migration::take_v1_events;
use super::orders::read_metric;
use super::v2::event::Kind;
use super::{unknown_fields, v2};
use crate::base::{Attributes, Id, MetricSet, Result, Segment, Shard, Timestamp, Uid, VariantNo};
use crate::counts::{Count, Excess, Tally};
use crate::experiment::{CandidateSet, Stratum};
use crate::store::{Event, LogEntry};

pub fn encode(events: impl IntoIterator<Item = Event>) -> Vec<u8> {
    let list = v2::Events { events: merged(events).into_iter().map(write_event).collect() };
    let length = list.encoded_len();
    let mut bytes = Vec::with_capacity(length + 8);
    bytes.push(FORMAT);
    prost::encoding::encode_varint(length as u64, &mut bytes);
    list.encode_raw(&mut bytes);
    bytes
}

/// Adds up the counts that differ only in their amounts.
fn merged(events: impl IntoIterator<Item = Event>) -> Vec<Event> {
    let events = events.into_iter();
    let likely = events.size_hint().1.unwrap_or(256);
    let (mut kept, mut indexes) = (Vec::with_capacity(likely), HashTable::with_capacity(likely));
    for event in events {
        if let Some(key) = cell_of(&event) {
            let hash = FxBuildHasher.hash_one(key);
            let alike =
                indexes.find(hash, |&(_, index): &(u64, usize)| cell_of(&kept[index]) == Some(key));
            if let Some(&(_, index)) = alike
                && let (Event::Counted(_, sum), Event::Counted(_, count)) =
                    (&mut kept[index], &event)
            {
                sum.tally += count.tally;
                sum.excess += count.excess;
                sum.withdrawn.conversions += count.withdrawn.conversions;
                sum.withdrawn.exposures += count.withdrawn.exposures;
                sum.time = sum.time.max(count.time);
                continue;
            }
            indexes.insert_unique(hash, (hash, kept.len()), |entry| entry.0);
        }
        kept.push(event);
    }
    kept
}

/// All of a count but its amounts. Those with attributes are seldom alike, and finding out would
/// take longer than keeping them.
fn cell_of(event: &Event) -> Option<impl Hash + Eq + Copy> {
    let Event::Counted(uid, count) = event else { return None };
    let Count {
        period, candidates, variant, delay, group, metric, shared_with, stratum, slot, ..
    } = *count;
    let kind = (group, metric, shared_with, stratum, slot);
    count.attributes.is_empty().then_some((
        *uid,
        period,
        candidates,
        variant,
        delay,
        kind,
        &count.segment,
    ))
}

pub fn decode(shard: Shard, offset: u64, mut bytes: &[u8]) -> Result<LogEntry> {
    let mut entry = LogEntry { shard, offset, events: Vec::new(), has_unknown_fields: false };
    while let Some((&format, mut rest)) = bytes.split_first() {
        let list = match format {
            1 => take_v1_events(&mut rest)?,
            FORMAT => {
                let length = prost::decode_length_delimiter(&mut rest).map_err(unreadable)?;
                let body = rest.split_off(..length).ok_or_else(|| unreadable("it is cut off"))?;
                let (list, has_unknown) = unknown_fields::decode::<v2::Events>(body)?;
                entry.has_unknown_fields |= has_unknown;
                list
            }
            _ => return Err(too_new()),
        };
        entry.events.reserve(list.events.len());
        for kind in list.events.into_iter().filter_map(|event| event.kind) {
            entry.events.push(read_event(kind)?);
        }
        bytes = rest;
    }
    Ok(entry)
}

fn write_event(event: Event) -> v2::Event {
    let kind = match event {
        Event::Counted(uid, count) => Kind::Counted(write_count(uid, count)),
        Event::Defined(id) => Kind::Defined(id.to_string()),
        Event::Restored => Kind::Restored(true),
    };
    v2::Event { kind: Some(kind) }
}

fn read_event(kind: Kind) -> Result<Event> {
    Ok(match kind {
        Kind::Counted(stored) => Event::Counted(Uid(stored.experiment), read_count(stored)?),
        Kind::Defined(id) => Event::Defined(Id::parse("id", &id).map_err(unreadable)?),
        Kind::Restored(_) => Event::Restored,
    })
}

impl super::migration::FromV1 for v2::ImportedCounts {}

impl super::Record for Vec<Count> {
    type Message = v2::ImportedCounts;

    fn to_message(&self) -> v2::ImportedCounts {
        v2::ImportedCounts {
            counts: self.iter().map(|count| write_count(Uid(0), count.clone())).collect(),
        }
    }

    fn from_message(stored: v2::ImportedCounts) -> Result<Self> {
        stored.counts.into_iter().map(read_count).collect()
    }
}

fn write_count(uid: Uid, count: Count) -> v2::Count {
    let Count {
        period,
        time,
        candidates,
        variant,
        segment,
        tally,
        delay,
        excess,
        group,
        metric,
        shared_with,
        stratum,
        withdrawn,
        slot,
        attributes,
    } = count;
    v2::Count {
        experiment: uid.0,
        period: period.0,
        time: time.0,
        variant: variant.0,
        segment: segment.as_bytes().into(),
        exposures: tally.exposures,
        conversions: tally.conversions,
        value: tally.value,
        value_square: tally.value_square,
        candidates: candidates.0,
        group: write_group(group),
        metric: metric.0.into(),
        shared_with: shared_with.0,
        stratum: stratum.0,
        slot: slot.into(),
        attributes: attributes.as_bytes().into(),
        withdrawn: withdrawn.conversions,
        withdrawn_exposures: withdrawn.exposures,
        delay: delay.map(|delay| delay.0.into()),
        excess: (excess != Excess::default()).then(|| write_excess(&(variant, excess))),
    }
}

fn read_count(stored: v2::Count) -> Result<Count> {
    let v2::Count { exposures, conversions, value, value_square, .. } = stored;
    Ok(Count {
        period: Timestamp(stored.period),
        time: Timestamp(stored.time),
        variant: VariantNo(stored.variant),
        segment: Segment::from_bytes(&stored.segment),
        tally: Tally { exposures, conversions, value, value_square },
        candidates: CandidateSet(stored.candidates),
        group: read_group(stored.group)?,
        metric: read_metric(stored.metric)?,
        shared_with: MetricSet(stored.shared_with & !MetricSet::GOAL.0),
        withdrawn: crate::counts::Withdrawn {
            conversions: stored.withdrawn,
            exposures: stored.withdrawn_exposures,
        },
        stratum: Stratum(stored.stratum),
        slot: stored.slot.try_into().map_err(unreadable)?,
        attributes: Attributes::from_bytes(&stored.attributes),
        delay: stored.delay.map(read_delay).transpose()?,
        excess: stored.excess.map(|excess| read_excess(excess).1).unwrap_or_default(),
    })
}
