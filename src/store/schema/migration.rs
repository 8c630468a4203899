//! From the records of format 1 to the messages of format 2. No domain type takes part.

use prost::Message;
use serde::de::DeserializeOwned;

use super::format::unreadable;
use super::{v1, v2};
use crate::base::Result;

/// A message that format 1 had a record for.
pub trait FromV1: Sized {
    /// `body` is the record without its first byte. The default is for a kind that format 1 lacked.
    fn from_v1(_body: &[u8]) -> Result<Self> {
        Err(unreadable("format 1 had no such record"))
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    postcard::from_bytes(body).map_err(unreadable)
}

impl FromV1 for v2::Number {
    fn from_v1(body: &[u8]) -> Result<Self> {
        parse(body).map(|value| Self { value })
    }
}

impl FromV1 for v2::Time {
    fn from_v1(body: &[u8]) -> Result<Self> {
        parse(body).map(|value| Self { value })
    }
}

impl FromV1 for v2::Text {
    fn from_v1(body: &[u8]) -> Result<Self> {
        parse(body).map(|value| Self { value })
    }
}

impl FromV1 for v2::Digest {
    fn from_v1(body: &[u8]) -> Result<Self> {
        parse(body).map(|value: [u8; 32]| Self { value: value.into() })
    }
}

impl FromV1 for v2::Lease {
    fn from_v1(body: &[u8]) -> Result<Self> {
        parse(body).map(|(holder, until)| Self { holder, until })
    }
}

impl FromV1 for v2::Offsets {
    fn from_v1(body: &[u8]) -> Result<Self> {
        parse(body).map(|by_shard| Self { by_shard })
    }
}

impl FromV1 for v2::Definition {
    fn from_v1(body: &[u8]) -> Result<Self> {
        let old: v1::Definition =
            serde_json::from_str(&parse::<String>(body)?).map_err(unreadable)?;
        let (status, paused_since, winner) = match old.status {
            v1::Status::Active => (v2::Status::Active, 0, 0),
            v1::Status::Paused { since } => (v2::Status::Paused, since.0, 0),
            v1::Status::Concluded { winner } => (v2::Status::Concluded, 0, winner),
            v1::Status::Ended => (v2::Status::Ended, 0, 0),
        };
        let (created, paused_for, status) = (old.created.0, old.paused_for.0, status.into());
        Ok(Self {
            id: old.id,
            uid: old.uid,
            revision: old.revision,
            settings: Some(settings(old.settings)),
            variants: old.variants.into_iter().map(variant).collect(),
            variants_made: old.variants_made,
            lifecycle: Some(v2::Lifecycle {
                created,
                paused_for,
                status,
                paused_since,
                winner,
                ..Default::default()
            }),
            ..Default::default()
        })
    }
}

fn settings(old: v1::Settings) -> v2::Settings {
    let v1::Goal { event, minimize, max_value } = old.goal;
    v2::Settings {
        description: old.description,
        mode: i32::from(match old.mode {
            v1::Mode::Bandit => v2::Mode::Bandit,
            v1::Mode::AbTest => v2::Mode::AbTest,
        }),
        goal: Some(v2::Goal { event, minimize, max_value }),
        conversion_window: old.conversion_window.0,
        assignment_ttl: old.assignment_ttl.map(|span| span.0),
        sticky_per_segment: old.sticky_per_segment,
        threshold_of_caring: old.threshold_of_caring,
        min_win_probability: None,
        manual_conclusion: old.manual_conclusion,
        min_duration: old.min_duration.0,
        start_time: old.start_time.map(|time| time.0),
        end_time: old.end_time.map(|time| time.0),
        traffic_share: old.traffic_share,
        min_share: old.min_share,
        exploration: old.exploration,
        half_life: old.half_life.map(|span| span.0),
        browser_access: i32::from(match old.browser_access {
            v1::BrowserAccess::None => v2::BrowserAccess::None,
            v1::BrowserAccess::Choose => v2::BrowserAccess::Choose,
            v1::BrowserAccess::ChooseAndReward => v2::BrowserAccess::ChooseAndReward,
        }),
        ..Default::default()
    }
}

fn variant(old: v1::Variant) -> v2::Variant {
    v2::Variant {
        number: old.number,
        id: old.id,
        payload_json: old.payload.map(|payload| payload.to_string()),
        prior: old.prior.map(|v1::Prior { alpha, beta }| v2::Prior { alpha, beta }),
        added: old.added.map(|time| time.0),
        retired: old.retired.map(|time| time.0),
        ..Default::default()
    }
}

/// The record of an assignment.
impl FromV1 for v2::Decision {
    fn from_v1(body: &[u8]) -> Result<Self> {
        let v1::Assignment { experiment, variant, impression } = parse(body)?;
        Ok(decision(v1::Decision { experiment, variant, impression: Some(impression) }))
    }
}

/// The content of a decision id.
pub fn decision_from_v1(body: &[u8]) -> Result<v2::Decision> {
    parse(body).map(decision)
}

fn decision(v1::Decision { experiment, variant, impression: old }: v1::Decision) -> v2::Decision {
    v2::Decision { experiment, variant, impression: old.map(impression), ..Default::default() }
}

fn impression(old: v1::Impression) -> v2::Impression {
    let state = match old.exposure_state {
        v1::ExposureState::Exposed(old) => v2::impression::ExposureState::Exposed(exposure(old)),
        v1::ExposureState::Deferred { issued, expires } => {
            v2::impression::ExposureState::Deferred(v2::Deferral { issued, expires })
        }
    };
    v2::Impression {
        nonce: old.nonce,
        segment: old.segment,
        exposure_state: Some(state),
        ..Default::default()
    }
}

fn exposure(v1::Exposure { time, period, closes }: v1::Exposure) -> v2::Exposure {
    v2::Exposure {
        time,
        since_period_start: time.saturating_sub(period),
        window: closes.saturating_sub(time),
        ..Default::default()
    }
}

impl FromV1 for v2::AttributionState {
    fn from_v1(body: &[u8]) -> Result<Self> {
        let old: v1::AttributionState = parse(body)?;
        Ok(Self {
            experiment: old.experiment,
            expires: old.expires,
            exposure: old.exposure.map(exposure),
            value: old.value,
            orders: old.orders,
            superseded_by: old.superseded_by.map(decision),
            previous: old.previous.map(decision),
            ..Self::default()
        })
    }
}

impl FromV1 for v2::Link {
    fn from_v1(body: &[u8]) -> Result<Self> {
        Ok(match parse(body)? {
            v1::Link::To(unit) => Self { to: unit.into(), ..Self::default() },
            v1::Link::Root { aliases, since } => Self {
                to: Vec::new(),
                aliases: aliases.into_iter().map(Vec::from).collect(),
                since,
            },
        })
    }
}

/// Reads one list of events from the start of `bytes`, and moves past it.
pub fn take_v1_events(bytes: &mut &[u8]) -> Result<v2::Events> {
    let events: Vec<v1::Event>;
    (events, *bytes) = postcard::take_from_bytes(bytes).map_err(unreadable)?;
    let kind = |event| match event {
        v1::Event::Counted(experiment, v1::Count { period, time, variant, segment, tally }) => {
            let v1::Tally { exposures, conversions, value, value_square } = tally;
            v2::event::Kind::Counted(v2::Count {
                experiment,
                period,
                time,
                variant,
                segment,
                exposures,
                conversions,
                value,
                value_square,
                ..Default::default()
            })
        }
        v1::Event::Defined(id) => v2::event::Kind::Defined(id),
        v1::Event::Restored => v2::event::Kind::Restored(true),
    };
    Ok(v2::Events {
        events: events.into_iter().map(|event| v2::Event { kind: Some(kind(event)) }).collect(),
    })
}

impl FromV1 for v2::Checkpoint {
    fn from_v1(body: &[u8]) -> Result<Self> {
        let old: v1::Checkpoint = parse(body)?;
        Ok(Self {
            offsets: Some(v2::Offsets { by_shard: old.offsets }),
            periods: old.periods.into_iter().map(period).collect(),
            periods_made: old.periods_made,
            segment_blocks: old.segments.unwrap_or_default().chunks(4_096).map(block).collect(),
            ..Self::default()
        })
    }
}

fn tallies(rows: impl Iterator<Item = (u32, v1::Tally)> + Clone) -> v2::Tallies {
    let has_values = rows.clone().any(|row| row.1.value != 0.0 || row.1.value_square != 0.0);
    let valued = rows.clone().take_while(|_| has_values);
    v2::Tallies {
        variants: rows.clone().map(|row| row.0).collect(),
        exposures: rows.clone().map(|row| row.1.exposures).collect(),
        conversions: rows.map(|row| row.1.conversions).collect(),
        values: valued.clone().map(|row| row.1.value).collect(),
        value_squares: valued.map(|row| row.1.value_square).collect(),
    }
}

fn period(
    v1::Period { number, start, through, last_exposure, tallies: rows }: v1::Period,
) -> v2::Period {
    v2::Period {
        number,
        start,
        through,
        last_exposure,
        tallies: Some(tallies(rows.iter().copied())),
        ..Default::default()
    }
}

fn block(nodes: &[v1::SegmentNode]) -> Vec<u8> {
    let cells = nodes.iter().flat_map(|node| {
        node.cells.iter().enumerate().map(
            |(i, &v1::Cell { variant, exposures, conversions, .. })| {
                let (value, value_square) = node.values.get(i).copied().unwrap_or_default();
                (variant, v1::Tally { exposures, conversions, value, value_square })
            },
        )
    });
    let block = v2::SegmentBlock {
        paths: nodes.iter().flat_map(|node| &node.path).copied().collect(),
        path_lengths: nodes.iter().map(|node| node.path.len() as u32).collect(),
        parents: nodes.iter().map(|node| node.parent).collect(),
        exposures: nodes.iter().map(|node| node.exposures).collect(),
        conversions: nodes.iter().map(|node| node.conversions).collect(),
        cell_counts: nodes.iter().map(|node| node.cells.len() as u32).collect(),
        cell_periods: nodes.iter().flat_map(|node| &node.cells).map(|cell| cell.period).collect(),
        cells: Some(tallies(cells)),
    };
    block.encode_to_vec()
}

impl FromV1 for v2::BackupFrame {
    fn from_v1(body: &[u8]) -> Result<Self> {
        let record = |v1::BackupRecord { collection, key, value }| {
            let name = v1::COLLECTIONS
                .get(collection as usize)
                .ok_or_else(|| unreadable("it has no collection"))?;
            Ok(v2::BackupRecord { collection: (*name).into(), key, value })
        };
        Ok(Self { records: parse::<Vec<_>>(body)?.into_iter().map(record).collect::<Result<_>>()? })
    }
}
