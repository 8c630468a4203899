//! Linking a visitor's ids, and forgetting a visitor.

use crate::attribution;
use crate::base::Result;
use crate::engine::Engine;
use crate::store::Durability::Synced;

pub async fn link(engine: &Engine, unit_id: &str, alias_id: &str) -> Result<()> {
    let (signer, now) = (&engine.catalog().signer, engine.now());
    let units = [signer.unit("unit_id", unit_id)?, signer.unit("alias_id", alias_id)?];
    engine
        .store
        .transact(Synced, move |transaction| attribution::link(transaction, units, now))
        .await
}

/// Returns how many assignments it erased.
pub async fn forget(engine: &Engine, unit_id: &str) -> Result<usize> {
    let unit = engine.catalog().signer.unit("unit_id", unit_id)?;
    engine.store.transact(Synced, move |transaction| attribution::forget(transaction, unit)).await
}
