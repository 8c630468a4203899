//! The one place that reads the time of day.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use crate::base::{Span, Timestamp};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The system's clock, which a test can move so that it need not wait.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    ahead: Arc<AtomicI64>,
    set_back: Arc<AtomicI64>,
    /// Whether it moves only when it is put forward.
    is_stopped: bool,
}

impl Clock {
    #[cfg(test)]
    pub(crate) fn stopped_at(time: Timestamp) -> Self {
        Self { ahead: Arc::new(time.0.into()), is_stopped: true, ..Self::default() }
    }

    #[expect(clippy::disallowed_methods, reason = "this is the clock that the rest is given")]
    pub(crate) fn now(&self) -> Timestamp {
        let elapsed = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.after(elapsed) + Span(-self.set_back.load(Relaxed))
    }

    /// A time that no setting of the clock moves. It is good only for measuring spans.
    pub(crate) fn monotonic(&self) -> Timestamp {
        self.after(ORIGIN.elapsed())
    }

    fn after(&self, elapsed: Duration) -> Timestamp {
        Timestamp(self.ahead.load(Relaxed)) + if self.is_stopped { Span(0) } else { elapsed.into() }
    }

    /// Lets time pass on this clock, and its clones.
    pub fn advance(&self, by: Duration) {
        self.ahead.fetch_add(Span::from(by).0, Relaxed);
    }

    /// Steps the time of day back, as an operator or NTP may.
    pub fn set_back(&self, by: Duration) {
        self.set_back.fetch_add(Span::from(by).0, Relaxed);
    }
}
