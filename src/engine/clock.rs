//! The one place that reads the time of day.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use crate::base::{Span, Timestamp};

/// The system's clock, which a test can put forward so that it need not wait.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    ahead: Arc<AtomicI64>,
    /// Whether it moves only when it is put forward.
    is_stopped: bool,
}

impl Clock {
    #[cfg(test)]
    pub(crate) fn stopped_at(time: Timestamp) -> Self {
        Self { ahead: Arc::new(time.0.into()), is_stopped: true }
    }
    #[expect(clippy::disallowed_methods, reason = "this is the clock that the rest is given")]
    pub(crate) fn now(&self) -> Timestamp {
        let ahead = Timestamp(self.ahead.load(Relaxed));
        if self.is_stopped {
            return ahead;
        }
        let elapsed = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        ahead + Span::from(elapsed)
    }

    /// Puts this clock, and its clones, forward.
    pub fn advance(&self, by: Duration) {
        self.ahead.fetch_add(Span::from(by).0, Relaxed);
    }
}
