//! What every endpoint works with.

use std::path::PathBuf;
use std::sync::Arc;

use super::Admission;
use super::metrics::Metrics;
use crate::engine::Engine;

pub struct Api {
    pub engine: Arc<Engine>,
    pub admission: Admission,
    pub metrics: Metrics,
    /// Where a backup waits while it is checked.
    pub scratch: PathBuf,
    pub draining: tokio_util::sync::CancellationToken,
}
