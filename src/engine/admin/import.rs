//! Importing counts that were gathered elsewhere.

use super::definitions::{commit, current};
use super::get;
use crate::attribution;
use crate::base::{Caller, Result, check_length, limits, require};
use crate::counts::ImportRow;
use crate::engine::Engine;
use crate::store::schema::import_digest;

/// Returns whether this import had been made already.
pub async fn import(
    engine: &Engine,
    caller: &Caller,
    id: &str,
    import_id: String,
    rows: Vec<ImportRow>,
    dry_run: bool,
) -> Result<bool> {
    require(!import_id.is_empty(), "import_id", || {
        "is required, so that sending the import again adds nothing".into()
    })?;
    check_length("import_id", &import_id, limits::TEXT_BYTES)?;
    let state = get(engine, caller, id).await?;
    let experiment = state.experiment();
    experiment.require_supported()?;
    let (counts, digest) =
        (ImportRow::counts(&rows, &experiment, engine.now())?, import_digest(&rows)?);
    let has_segments = rows.iter().any(|row| !row.segment.is_root());
    let is_repeat = commit(engine, move |transaction| {
        current(transaction, &experiment.id, &experiment.etag())?;
        attribution::import(transaction, experiment.uid, &import_id, digest, &counts, dry_run)
    });
    let (is_repeat, now) = (is_repeat.await?, engine.now());
    if has_segments && state.beliefs().models.segments.is_none() {
        // These may be its first segments, which the very next choice should know of.
        engine
            .compute(move || {
                state.fit_segments(true, now);
                Ok(())
            })
            .await?;
    }
    Ok(is_repeat)
}
