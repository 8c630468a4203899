//! Adding imported counts once, however often the import is sent.

use super::AttributionStore;
use crate::base::{Error, Result, Shard, Uid};
use crate::counts::Count;

/// Adds `counts`, unless `import_id` has been used. Returns whether it had been. `digest` stands
/// for the rows that the counts came from.
pub fn import(
    store: &mut impl AttributionStore,
    experiment: Uid,
    import_id: &str,
    digest: [u8; 32],
    counts: &[Count],
    dry_run: bool,
) -> Result<bool> {
    match store.import(experiment, import_id)? {
        Some(known) if known == digest => Ok(true),
        Some(_) => Err(Error::AlreadyExists(
            "this import_id was used for other rows; give these a new one".into(),
        )),
        None if dry_run => Ok(false),
        None => {
            store.put_import(experiment, import_id, digest)?;
            counts.iter().for_each(|count| store.count(Shard::CATALOG, experiment, count.clone()));
            Ok(false)
        }
    }
}
