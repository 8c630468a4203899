//! The one place that reads the time of day.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use crate::experiment::{Span, Timestamp};

/// The system's clock, which a test can put forward so that it need not wait.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    ahead: Arc<AtomicI64>,
}

impl Clock {
    #[expect(clippy::disallowed_methods, reason = "this is the clock that the rest is given")]
    pub(crate) fn now(&self) -> Timestamp {
        let elapsed = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Timestamp(self.ahead.load(Relaxed)) + Span::from(elapsed)
    }

    /// Puts this clock, and its clones, forward.
    pub fn advance(&self, by: Duration) {
        self.ahead.fetch_add(Span::from(by).0, Relaxed);
    }
}
