//! The open connections of one port. When it is full, a new one takes the place of one that has shown
//! no secret key, so that strangers cannot lock anybody out by holding connections.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::api::subscriber;

/// In place of the last use of a connection that has shown a secret key.
const TRUSTED: u64 = u64::MAX;
/// Beyond this many HTTP/2 streams of strangers, a connection with `MANY_STREAMS` is closed. Beyond
/// twice as many, every further stream is reset. A stream takes memory before its request is looked at.
const STRANGERS_STREAMS: usize = 8_192;
const MANY_STREAMS: usize = 128;

pub struct Connections {
    room: Arc<Semaphore>,
    /// Those that have shown no secret key, by address and then by number.
    strangers: Mutex<HashMap<IpAddr, HashMap<u64, Arc<Usage>>>>,
    /// How many have been accepted. It also serves as the time of a use.
    accepted: AtomicU64,
    strangers_streams: AtomicUsize,
}

struct Usage {
    last: AtomicU64,
    streams: AtomicUsize,
    evicted: CancellationToken,
}

/// One connection's place, until it is dropped.
pub struct Place {
    all: Arc<Connections>,
    address: IpAddr,
    number: u64,
    usage: Arc<Usage>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Connections {
    pub fn new(most: usize) -> Arc<Self> {
        let (strangers, accepted, strangers_streams) = Default::default();
        Arc::new(Self {
            room: Arc::new(Semaphore::new(most)),
            strangers,
            accepted,
            strangers_streams,
        })
    }

    /// Waits only while every connection has shown a secret key.
    pub async fn admit(self: &Arc<Self>, peer: IpAddr) -> Place {
        if self.room.available_permits() == 0 {
            self.evict();
        }
        let room = self.room.clone().acquire_owned().await.ok();
        let (address, number) = (subscriber(peer), self.accepted.fetch_add(1, Relaxed));
        let usage = Arc::new(Usage {
            last: AtomicU64::new(number),
            streams: AtomicUsize::new(0),
            evicted: CancellationToken::new(),
        });
        self.strangers.lock().entry(address).or_default().insert(number, usage.clone());
        Place { all: self.clone(), address, number, usage, _room: room }
    }

    /// Closes the connection that has been idle longest, of the address that has the most.
    /// Returns whether there was one.
    pub fn evict(&self) -> bool {
        let strangers = self.strangers.lock();
        let most = strangers.values().map(HashMap::len).max();
        let candidates =
            strangers.values().filter(|own| Some(own.len()) == most).flat_map(HashMap::values);
        candidates
            .min_by_key(|usage| usage.last.load(Relaxed))
            .inspect(|usage| usage.evicted.cancel())
            .is_some()
    }
}

impl Place {
    pub fn note_request(&self, has_secret_key: impl FnOnce() -> bool) {
        if self.usage.last.load(Relaxed) == TRUSTED {
            return;
        }
        let last = if has_secret_key() { TRUSTED } else { self.all.accepted.load(Relaxed) };
        self.usage.last.store(last, Relaxed);
        if last == TRUSTED {
            self.leave_strangers();
        }
    }

    pub fn evicted(&self) -> &CancellationToken {
        &self.usage.evicted
    }

    pub fn executor(&self) -> StreamExecutor {
        StreamExecutor { all: self.all.clone(), usage: self.usage.clone() }
    }

    fn leave_strangers(&self) {
        let mut strangers = self.all.strangers.lock();
        if strangers
            .get_mut(&self.address)
            .is_some_and(|own| own.remove(&self.number).is_some() && own.is_empty())
        {
            strangers.remove(&self.address);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave_strangers();
    }
}

/// Runs the HTTP/2 streams of one connection.
#[derive(Clone)]
pub struct StreamExecutor {
    all: Arc<Connections>,
    usage: Arc<Usage>,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        if self.usage.last.load(Relaxed) == TRUSTED {
            return drop(tokio::spawn(stream));
        }
        let all = self.all.strangers_streams.fetch_add(1, Relaxed);
        let (own, counted) =
            (self.usage.streams.fetch_add(1, Relaxed), CountedStream(self.clone()));
        if all > STRANGERS_STREAMS && own > MANY_STREAMS {
            self.usage.evicted.cancel();
        } else if all <= 2 * STRANGERS_STREAMS {
            tokio::spawn(stream.map(move |()| drop(counted)));
        }
    }
}

struct CountedStream(StreamExecutor);

impl Drop for CountedStream {
    fn drop(&mut self) {
        self.0.all.strangers_streams.fetch_sub(1, Relaxed);
        self.0.usage.streams.fetch_sub(1, Relaxed);
    }
}
