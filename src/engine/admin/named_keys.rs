//! Making and revoking named keys.

use super::definitions::commit;
use crate::base::{Caller, Error, Id, NamedKey, Result, Role, SERVER_ITSELF, limits, require};
use crate::engine::Engine;
use crate::store::schema::keys;

pub async fn list_keys(engine: &Engine) -> Result<Vec<NamedKey>> {
    Ok(engine.store.get(&keys::named_keys()).await?.unwrap_or_default())
}

pub async fn create_key(engine: &Engine, caller: Caller, secret: &str) -> Result<NamedKey> {
    Id::check("name", &caller.name)?;
    let is_reserved = caller.name == SERVER_ITSELF.name
        || Role::BUILT_IN.iter().any(|role| caller.name == role.name());
    require(!is_reserved, "name", || {
        format!("\"{}\" is what the history calls a built-in key or the server", caller.name)
    })?;
    if !caller.prefix.is_empty() {
        Id::check("experiment_prefix", &caller.prefix)?;
    }
    let key =
        NamedKey { caller, digest: NamedKey::digest_of(secret.as_bytes()), created: engine.now() };
    let new = key.clone();
    let add = move |all: &mut Vec<NamedKey>| match all
        .binary_search_by_key(&&new.caller.name, |key| &key.caller.name)
    {
        Ok(_) => Err(Error::AlreadyExists(format!(
            "there is a key named \"{}\" already",
            new.caller.name
        ))),
        Err(_) if all.len() >= limits::NAMED_KEYS => Err(Error::Exhausted(format!(
            "the limit is {} named keys; revoke some",
            limits::NAMED_KEYS
        ))),
        Err(place) => {
            all.insert(place, new.clone());
            Ok(())
        }
    };
    change_keys(engine, add).await.map(|()| key)
}

pub async fn revoke_key(engine: &Engine, name: String) -> Result<()> {
    let remove = move |all: &mut Vec<NamedKey>| {
        let place = all.iter().position(|key| key.caller.name == name);
        let missing = || {
            Error::NotFound(format!(
                "there is no key named {name:.128?}; `banditd keys list` shows those there are"
            ))
        };
        place.map(|place| drop(all.remove(place))).ok_or_else(missing)
    };
    change_keys(engine, remove).await
}

async fn change_keys(
    engine: &Engine,
    change: impl Fn(&mut Vec<NamedKey>) -> Result<()> + Send + 'static,
) -> Result<()> {
    commit(engine, move |transaction| {
        let mut all = transaction.get(&keys::named_keys())?.unwrap_or_default();
        change(&mut all)?;
        let version = transaction.get(&keys::named_keys_version())?.unwrap_or(0);
        transaction.put(keys::named_keys_version(), &(version + 1))?;
        transaction.put(keys::named_keys(), &all)
    })
    .await?;
    engine.refresh_keys().await
}
