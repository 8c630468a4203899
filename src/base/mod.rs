//! What every other module builds on: errors, time, ids and limits.

mod attributes;
mod caller;
mod error;
mod ids;
pub mod limits;
mod metric_set;
mod segment;
mod shard;
mod time;

pub use attributes::{AttributeNo, Attributes};
pub use caller::{Caller, NamedKey, Role, SERVER_ITSELF};
pub use error::{Error, Result, require};
pub use ids::{Id, Uid, VariantNo, check_length};
pub use metric_set::{MetricNo, MetricSet};
pub use segment::Segment;
pub use shard::Shard;
pub use time::{Span, Timestamp};
