//! Whether a write is safe only once a replica has it.
//!
//! That is so on a primary that has ever had a replica. If none is online, one may have been
//! promoted, and this server will then be made to forget all that it has written since.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connection::ShardConnection;
use super::names;
use crate::base::Result;

const MARK: &str = include_str!("had_replica.lua");
const DEADLINE: Duration = Duration::from_secs(1);
/// How long a yes holds. A no holds for a tenth of that, since it is the one that can lose a write.
pub const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Replicas {
    pub reader: Arc<ShardConnection>,
    /// Whether the operator lets a primary go on by itself.
    are_optional: bool,
    /// The last answer, and until when it holds.
    last: Mutex<Option<(bool, Instant)>>,
}

impl Replicas {
    pub fn new(reader: Arc<ShardConnection>, are_optional: bool) -> Self {
        Self { reader, are_optional, last: Mutex::default() }
    }

    pub async fn are_needed(&self) -> Result<bool> {
        if let Some((needed, _)) = self.last.lock().filter(|(_, until)| Instant::now() < *until) {
            return Ok(needed);
        }
        let mark = names::name(self.reader.shards[0], "had-replica");
        let questions = redis::pipe().cmd("WAIT").arg(0).arg(0).exists(&mark).clone();
        let (online, is_marked): (u32, bool) = self.reader.query(&questions, DEADLINE).await?;
        if online > 0 && !self.are_optional {
            let script = redis::pipe().cmd("EVAL").arg(MARK).arg(1).arg(&mark).clone();
            self.reader.query::<()>(&script, DEADLINE).await?;
        }
        let needed = online > 0 || (is_marked && !self.are_optional);
        *self.last.lock() =
            Some((needed, Instant::now() + CHECK_EVERY / if needed { 1 } else { 10 }));
        Ok(needed)
    }

    /// Drops the last answer, which may be about another server.
    pub fn forget(&self) {
        *self.last.lock() = None;
    }
}
