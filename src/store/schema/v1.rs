//! The records of format 1, which is only read. Never change these types.
//!
//! Records are postcard, in which a field is known by its position alone. A definition is a
//! postcard string that holds JSON. Times are milliseconds since 1970, except in that JSON.

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub id: String,
    pub uid: u64,
    pub created: TimeText,
    pub revision: u64,
    pub settings: Settings,
    pub variants: Vec<Variant>,
    pub variants_made: u32,
    pub status: Status,
    pub paused_for: SpanText,
}

/// Such as `2027-03-01T09:00:00Z`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct TimeText(pub i64);

impl TryFrom<String> for TimeText {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(|time: jiff::Timestamp| Self(time.as_millisecond()))
    }
}

/// Such as `72h`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct SpanText(pub i64);

impl TryFrom<String> for SpanText {
    type Error = humantime::DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_duration(&text).map(|span| Self(span.as_millis() as i64))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub description: String,
    pub mode: Mode,
    pub goal: Goal,
    pub conversion_window: SpanText,
    pub assignment_ttl: Option<SpanText>,
    pub sticky_per_segment: bool,
    pub threshold_of_caring: f64,
    pub manual_conclusion: bool,
    pub min_duration: SpanText,
    pub start_time: Option<TimeText>,
    pub end_time: Option<TimeText>,
    pub traffic_share: f64,
    pub min_share: f64,
    pub exploration: f64,
    pub half_life: Option<SpanText>,
    pub browser_access: BrowserAccess,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Bandit,
    AbTest,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrowserAccess {
    None,
    Choose,
    ChooseAndReward,
}

/// It also has a `kind`, which follows from `max_value`.
#[derive(Deserialize)]
pub struct Goal {
    pub event: String,
    pub minimize: bool,
    pub max_value: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub number: u32,
    pub id: String,
    pub payload: Option<serde_json::Value>,
    pub prior: Option<Prior>,
    pub added: Option<TimeText>,
    pub retired: Option<TimeText>,
}

#[derive(Deserialize)]
pub struct Prior {
    pub alpha: f64,
    pub beta: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Active,
    Paused { since: TimeText },
    Concluded { winner: u32 },
    Ended,
}

#[derive(Deserialize)]
pub struct Decision {
    pub experiment: u64,
    pub variant: u32,
    pub impression: Option<Impression>,
}

#[derive(Deserialize)]
pub struct Assignment {
    pub experiment: u64,
    pub variant: u32,
    pub impression: Impression,
}

#[derive(Deserialize)]
pub struct Impression {
    pub nonce: u64,
    pub segment: Vec<u8>,
    pub exposure_state: ExposureState,
}

#[derive(Deserialize)]
pub enum ExposureState {
    Exposed(Exposure),
    Deferred { issued: i64, expires: Option<i64> },
}

#[derive(Deserialize)]
pub struct Exposure {
    pub time: i64,
    pub period: i64,
    pub closes: i64,
}

#[derive(Deserialize)]
pub struct AttributionState {
    pub experiment: u64,
    pub expires: Option<i64>,
    pub exposure: Option<Exposure>,
    pub value: Option<f64>,
    pub orders: Vec<u64>,
    pub superseded_by: Option<Decision>,
    pub previous: Option<Decision>,
}

#[derive(Deserialize)]
pub enum Link {
    To([u8; 16]),
    Root { aliases: Vec<[u8; 16]>, since: i64 },
}

#[derive(Deserialize)]
pub enum Event {
    Counted(u64, Count),
    Defined(String),
    Restored,
}

#[derive(Deserialize)]
pub struct Count {
    pub period: i64,
    pub time: i64,
    pub variant: u32,
    pub segment: Vec<u8>,
    pub tally: Tally,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Tally {
    pub exposures: u64,
    pub conversions: u64,
    pub value: f64,
    pub value_square: f64,
}

#[derive(Deserialize)]
pub struct Checkpoint {
    pub offsets: Vec<u64>,
    pub periods: Vec<Period>,
    pub periods_made: u32,
    pub segments: Option<Vec<SegmentNode>>,
}

#[derive(Deserialize)]
pub struct Period {
    pub number: u32,
    pub start: i64,
    pub through: i64,
    pub last_exposure: i64,
    pub tallies: Vec<(u32, Tally)>,
}

#[derive(Deserialize)]
pub struct SegmentNode {
    pub path: Vec<u8>,
    pub parent: u32,
    pub _children: u32,
    pub exposures: u64,
    pub conversions: u64,
    pub cells: Vec<Cell>,
    /// The value and squared value of each cell, or nothing if all are zero.
    pub values: Vec<(f64, f64)>,
}

#[derive(Deserialize)]
pub struct Cell {
    pub variant: u32,
    pub period: u32,
    pub exposures: u64,
    pub conversions: u64,
}

#[derive(Deserialize)]
pub struct BackupRecord {
    /// An index into [`COLLECTIONS`].
    pub collection: u32,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

pub const COLLECTIONS: [&str; 7] =
    ["meta", "definitions", "checkpoints", "imports", "assignments", "claims", "links"];
