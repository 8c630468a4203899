//! Importing counts that were gathered elsewhere.

use super::definitions::{commit, current};
use super::get;
use crate::attribution::{self, Import, Imported};
use crate::base::{Caller, Result, check_length, limits, require};
use crate::counts::ImportRow;
use crate::engine::Engine;
use crate::store::schema::import_digest;

pub async fn import(
    engine: &Engine,
    caller: &Caller,
    id: &str,
    import_id: String,
    rows: Vec<ImportRow>,
    replaces: bool,
    is_dry_run: bool,
) -> Result<Imported> {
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
    let import = Import { id: import_id, digest, counts, replaces, is_dry_run };
    let imported = commit(engine, move |transaction| {
        current(transaction, &experiment.id, &experiment.etag())?;
        attribution::import(transaction, experiment.uid, &import)
    });
    let (imported, now) = (imported.await?, engine.now());
    if has_segments && state.beliefs().models.segments.is_none() {
        // These may be its first segments, which the very next choice should know of.
        engine
            .compute(move || {
                state.fit_segments(true, now);
                Ok(())
            })
            .await?;
    }
    Ok(imported)
}
