//! Linking a visitor's ids, and forgetting a visitor.

use crate::attribution;
use crate::base::Result;
use crate::engine::Engine;
use crate::store::Durability::Synced;

pub async fn link(engine: &Engine, unit_id: &str, alias_id: &str) -> Result<()> {
    let (catalog, now) = (engine.catalog(), engine.now());
    let units =
        [catalog.signer.unit("unit_id", unit_id)?, catalog.signer.unit("alias_id", alias_id)?];
    engine
        .store
        .transact(Synced, move |transaction| {
            attribution::link(transaction, units, &|uid| catalog.experiment(uid), now)
        })
        .await
}

/// Returns how many assignments it erased.
pub async fn forget(engine: &Engine, unit_id: &str) -> Result<usize> {
    let unit = engine.catalog().signer.unit("unit_id", unit_id)?;
    engine.store.transact(Synced, move |transaction| attribution::forget(transaction, unit)).await
}
