//! The stated limits. `docs/api.md` and `docs/settings.md` list them for users.

pub const REQUEST_BYTES: usize = 4 << 20;
pub const BROWSER_REQUEST_BYTES: usize = 512 << 10;
pub const STREAM_REQUEST_BYTES: usize = 512 << 10;
pub const BATCH: usize = 1_000;
pub const BATCH_PAYLOAD_BYTES: usize = 8 << 20;
pub const EXPERIMENTS: u64 = 100_000;
pub const LIVE_VARIANTS: usize = 1_000;
/// Beyond this many, the variants that were retired longest ago are forgotten.
pub const RETIRED_VARIANTS: usize = 1_000;
pub const ID_BYTES: usize = 128;
pub const TEXT_BYTES: usize = 256;
pub const USER_AGENT_BYTES: usize = 16 << 10;
pub const DESCRIPTION_BYTES: usize = 4 << 10;
pub const PAYLOAD_BYTES: usize = 64 << 10;
/// Protobuf parsers stop at 100 nested messages, and each level of a payload takes three.
pub const PAYLOAD_DEPTH: usize = 24;
pub const SEGMENT_DEPTH: usize = 3;
pub const SEGMENTS: usize = 1_000_000;
/// With this many assignments, a unit gets no more in experiments that are sticky for each segment.
pub const SEGMENTS_PER_UNIT: usize = 1_000;
pub const ORDERS_PER_EXPOSURE: usize = 1_000;
pub const LINKED_UNITS: usize = 100;
pub const IMPORTED_COUNT: u64 = 1_000_000_000_000;
/// Sets of candidates that are told apart in one stretch of time. Further ones are counted together.
pub const CANDIDATE_SETS: usize = 16;
pub const CANDIDATES: usize = LIVE_VARIANTS + RETIRED_VARIANTS;
/// Fields and items of lists in one call for decisions. Each takes far more memory than its bytes.
pub const VALUES: usize = 250_000;
pub const BROWSER_VALUES: usize = 25_000;
/// In each of a reward's lists.
pub const REWARD_LIST: usize = 100;
pub const NAMED_KEYS: usize = 1_000;
/// An experiment's older revisions are dropped.
pub const REVISIONS: u64 = 10_000;
/// Unfinished experiments in one layer.
pub const LAYER_MEMBERS: usize = 1_000;
/// This many of the most recently retired variants keep their payloads.
pub const RETIRED_PAYLOADS: usize = 100;
pub const WEIGHTS: std::ops::RangeInclusive<f64> = 1e-6..=1e6;
pub const METRICS: usize = 20;
/// Live and removed ones. With the goal they fill a `MetricSet`.
pub const KNOWN_METRICS: usize = 63;
/// Of one order, and of one visitor while they wait for their orders.
pub const REFUNDS: usize = 100;
/// Listed for one experiment.
pub const UNMATCHED_EVENTS: usize = 20;
pub const ATTRIBUTES: usize = 16;
/// With those that an experiment no longer declares.
pub const ATTRIBUTE_NAMES: usize = 250;
/// Of an attribute's name, and of its value.
pub const ATTRIBUTE_BYTES: usize = 64;
/// Further values of an attribute count as missing.
pub const ATTRIBUTE_VALUES: usize = 250;
/// Counts by attributes, variant and period. Beyond this many, a sample is kept.
pub const PROFILE_CELLS: usize = 250_000;
pub const SLOTS: usize = 50;
