//! One receiver's place in the outbox of webhooks. Only one node sends to it at a time.

use std::sync::Arc;

use crate::base::{Result, Span};
use crate::engine::Engine;
use crate::store::Durability::Synced;
use crate::store::schema::{Lease, Notice, keys};

/// Notices are given up, and swept away, at this age.
pub const NOTICES_LAST: Span = Span::days(3);
/// Longer than one attempt to send may take.
const LEASE: Span = Span::seconds(15);

pub struct Outbox {
    engine: Arc<Engine>,
    receiver: String,
    holder: u64,
}

impl Outbox {
    /// A new receiver gets only what happens from now on.
    pub async fn open(engine: Arc<Engine>, url: &str) -> Result<Self> {
        let receiver = format!("{:.32}", blake3::hash(url.as_bytes()).to_hex().as_str());
        let count = engine.store.get(&keys::notice_count()).await?.unwrap_or(0);
        engine.store.get_or_put(keys::receiver_cursor(&receiver), count).await?;
        Ok(Self { engine, receiver, holder: rand::random() })
    }

    /// The oldest notice that has not been dealt with, and its number, if it is this node's turn to send.
    pub async fn next(&self) -> Result<Option<(u64, Notice)>> {
        let (store, cursor) = (&self.engine.store, keys::receiver_cursor(&self.receiver));
        loop {
            let number = store.get(&cursor).await?.unwrap_or(0);
            if number >= store.get(&keys::notice_count()).await?.unwrap_or(0)
                || !self.take_turn(number).await?
            {
                return Ok(None);
            }
            match store.get(&keys::notice(number)).await? {
                Some(notice) if self.engine.now() < notice.time + NOTICES_LAST => {
                    return Ok(Some((number, notice)));
                }
                _ => self.finish(number).await?,
            }
        }
    }

    async fn take_turn(&self, number: u64) -> Result<bool> {
        let (cursor, lease) =
            (keys::receiver_cursor(&self.receiver), keys::receiver_lease(&self.receiver));
        let (holder, now, is_shared) =
            (self.holder, self.engine.now(), self.engine.store.is_shared());
        let is_free = move |lease: Option<Lease>| {
            lease.is_none_or(|lease| lease.holder == holder || lease.until <= now)
        };
        if !is_shared || !is_free(self.engine.store.get(&lease).await?) {
            return Ok(!is_shared);
        }
        let take = self.engine.store.transact(Synced, move |transaction| {
            let is_ours = is_free(transaction.get(&lease)?)
                && transaction.get(&cursor)?.unwrap_or(0) == number;
            if is_ours {
                transaction.put(lease.clone(), &Lease { holder, until: now + LEASE })?;
            }
            Ok(is_ours)
        });
        take.await
    }

    /// Moves past a notice that has been delivered or given up.
    pub async fn finish(&self, number: u64) -> Result<()> {
        let cursor = keys::receiver_cursor(&self.receiver);
        let advance = self.engine.store.transact(Synced, move |transaction| {
            let next = transaction.get(&cursor)?.unwrap_or(0).max(number + 1);
            transaction.put(cursor.clone(), &next)
        });
        advance.await
    }
}
