//! The memory that requests in progress may hold. Each purpose has a pool, so that none can crowd out another.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use dashmap::DashMap;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::BodyExt;

use crate::api::Request;
use crate::api::packing::{FRAME_HEADER, too_large};
use crate::base::{Error, Result};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// One visitor's address may hold this part of a pool.
const PARTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    SecretKey,
    BrowserKey,
    Page,
    HealthCheck,
    HealthWatch,
    Reflection,
    /// Holding back the answer to a caller who is asking too much.
    Refusal,
    /// Waiting for a turn.
    Waiting,
    Stream,
}

impl Purpose {
    pub(super) const ALL: [Self; 9] = [
        Self::SecretKey,
        Self::BrowserKey,
        Self::Page,
        Self::HealthCheck,
        Self::HealthWatch,
        Self::Reflection,
        Self::Refusal,
        Self::Waiting,
        Self::Stream,
    ];

    /// How many requests fill its pool, and the bytes that each is reckoned at besides its body.
    fn capacity(self) -> (usize, usize) {
        match self {
            Self::SecretKey => (4_096, 32 << 10),
            Self::BrowserKey => (2_048, 24 << 10),
            Self::Page => (256, 32 << 10),
            Self::HealthCheck => (512, 8 << 10),
            Self::HealthWatch => (2_048, 8 << 10),
            Self::Reflection => (64, 512 << 10),
            Self::Refusal => (4_096, 4 << 10),
            Self::Waiting => (16_384, 8 << 10),
            Self::Stream => (1_024, 512 << 10),
        }
    }
}

pub struct Pool {
    purpose: Purpose,
    held: AtomicUsize,
    by_address: DashMap<IpAddr, usize>,
}

impl Pool {
    pub fn new(purpose: Purpose) -> Arc<Self> {
        Arc::new(Self { purpose, held: AtomicUsize::new(0), by_address: DashMap::new() })
    }
}

/// A request's share of a pool, until it is dropped.
pub struct Reservation {
    pool: Arc<Pool>,
    address: Option<IpAddr>,
    bytes: usize,
}

impl Reservation {
    pub(super) fn new(pool: &Arc<Pool>, address: Option<IpAddr>) -> Result<Self> {
        let mut reservation = Self { pool: pool.clone(), address, bytes: 0 };
        reservation.grow(pool.purpose.capacity().1).map(|()| reservation)
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let (pool, (requests, overhead)) = (&self.pool, self.pool.purpose.capacity());
        self.bytes += bytes;
        let all = pool.held.fetch_add(bytes, Relaxed) + bytes;
        let own = self.address.map_or(0, |address| {
            let mut own = pool.by_address.entry(address).or_default();
            *own += bytes;
            *own
        });
        (all.max(PARTS * own) <= requests * overhead).then_some(()).ok_or(Error::Busy)
    }

    /// The whole body, of up to `limit` bytes. `admit` hears its size as soon as that is known, and may refuse it.
    pub async fn read(
        &mut self,
        request: &mut Request,
        limit: usize,
        mut admit: impl FnMut(usize) -> Result<()>,
    ) -> Result<Bytes> {
        let (stated, is_framed) = (stated_size(request.headers()), is_framed(request.headers()));
        let most = limit + if is_framed { FRAME_HEADER } else { 0 };
        let mut check = |size| {
            admit(size).and_then(|()| if size > most { Err(too_large(limit)) } else { Ok(()) })
        };
        check(stated)?;
        let read = async {
            let mut bytes = Vec::new();
            while let Some(frame) = request.body_mut().frame().await {
                let frame =
                    frame.map_err(|_| Error::invalid("body", "was cut off or is garbled"))?;
                let capacity = bytes.capacity();
                bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
                let announced = match bytes[..] {
                    [_, a, b, c, d, ..] if is_framed => {
                        u32::from_be_bytes([a, b, c, d]) as usize + FRAME_HEADER
                    }
                    _ => 0,
                };
                check(bytes.len().max(announced))?;
                self.grow(bytes.capacity() - capacity)?;
            }
            Ok(bytes.into())
        };
        let late = |_| Error::invalid("body", "did not arrive within 30 seconds");
        tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(late)?
    }
}

fn stated_size(headers: &HeaderMap) -> usize {
    headers.get(CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok()).unwrap_or(0)
}

fn is_framed(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    kind.starts_with(b"application/grpc") && !kind.starts_with(b"application/grpc-web-text")
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.held.fetch_sub(self.bytes, Relaxed);
        if let Some(address) = &self.address {
            self.pool.by_address.remove_if_mut(address, |_, own| {
                *own -= self.bytes;
                *own == 0
            });
        }
    }
}
