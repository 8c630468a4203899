//! Letting a request in: its key, its share of the server's memory, and the limits on browsers.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, ORIGIN, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::BodyExt;
use tonic::body::Body;
use tower::{Layer, Service, service_fn};
use tower_http::decompression::RequestDecompressionLayer;

use super::Request;
use super::keys::{Keys, Role};
use crate::base::{Error, Result, limits};
use crate::engine::serve::Caller;

/// Requests in progress may hold this much memory together, and each is reckoned at no less than
/// `REQUEST_OVERHEAD`. Further ones are turned away.
const MEMORY: usize = 256 << 20;
const REQUEST_OVERHEAD: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// An address may use this many seconds' allowance at once.
const BURST_SECONDS: u32 = 50;

#[derive(Clone, Debug)]
pub struct BrowserRules {
    /// Empty allows all.
    pub origins: Vec<HeaderValue>,
    pub address_header: Option<HeaderName>,
    pub items_per_second: NonZeroU32,
}

pub struct Admission {
    pub keys: Keys,
    pub rules: BrowserRules,
    limiter: DefaultKeyedRateLimiter<IpAddr>,
    memory: AtomicUsize,
}

/// Who a request is from.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub role: Role,
    /// The address that its items are counted against, if they are.
    metered: Option<IpAddr>,
    header_is_crawler: bool,
}

impl Identity {
    pub fn caller(self) -> Caller {
        if self.role == Role::Browser { Caller::Browser } else { Caller::Trusted }
    }

    /// `stated` is the user agent that the request gives for its visitor.
    pub fn is_crawler(self, stated: &str) -> bool {
        if self.role == Role::Browser { self.header_is_crawler } else { is_crawler(stated) }
    }
}

/// Apps reach us through HTTP libraries, so those are taken for people.
fn is_crawler(user_agent: &str) -> bool {
    let known = (!user_agent.is_empty()).then(|| iscrawl::crawler_info(user_agent)).flatten();
    known.is_some_and(|crawler| crawler.tags != ["http-library"])
}

impl Admission {
    pub fn new(keys: Keys, rules: BrowserRules) -> Self {
        let rate = rules.items_per_second;
        let burst = rate.get().saturating_mul(BURST_SECONDS).max(limits::BATCH as u32);
        let quota = Quota::per_second(rate).allow_burst(NonZeroU32::new(burst).unwrap_or(rate));
        Self { keys, rules, limiter: RateLimiter::keyed(quota), memory: AtomicUsize::new(0) }
    }

    /// Checks that the request has a key of one of the `roles`.
    pub fn identify(&self, request: &Request, peer: IpAddr, roles: &[Role]) -> Result<Identity> {
        let (role, headers) = (self.role(request)?, request.headers());
        if !roles.contains(&role) {
            let (role, needed) = (role.name(), roles.first().unwrap_or(&Role::Admin).name());
            return Err(Error::Denied(format!(
                "the {role} key may not do this; use the {needed} key"
            )));
        } else if role != Role::Browser {
            return Ok(Identity { role, metered: None, header_is_crawler: false });
        }
        let origins = &self.rules.origins;
        if headers
            .get(ORIGIN)
            .is_some_and(|origin| !origins.is_empty() && !origins.contains(origin))
        {
            return Err(Error::Denied("this origin is not one that --allow-origin lists".into()));
        }
        let user_agent = headers.get(USER_AGENT).and_then(|value| value.to_str().ok());
        let header_is_crawler = user_agent.is_some_and(is_crawler);
        Ok(Identity { role, metered: self.address(headers, peer), header_is_crawler })
    }

    fn role(&self, request: &Request) -> Result<Role> {
        let refuse = |message: &str| Err(Error::Unauthenticated(message.into()));
        let bearer = request.headers().get(AUTHORIZATION).map(|value| {
            let split = value.as_bytes().split_at_checked("Bearer ".len());
            split.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")).map(|(_, key)| key)
        });
        let in_header =
            bearer.flatten().or_else(|| Some(request.headers().get("x-api-key")?.as_bytes()));
        if let Some(key) = in_header {
            let unknown =
                || refuse("this key is not one of this server's; `banditd keys` prints them");
            return self.keys.role(key.trim_ascii()).map_or_else(unknown, Ok);
        }
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        match query.into_iter().find(|(name, _)| name == "key") {
            Some((_, key)) if self.keys.role(key.as_bytes()) == Some(Role::Browser) => {
                Ok(Role::Browser)
            }
            Some(_) => refuse("?key= takes this server's browser key alone, since URLs get logged"),
            None => refuse("send a key as `Authorization: Bearer KEY`; `banditd keys` prints them"),
        }
    }

    fn address(&self, headers: &HeaderMap, peer: IpAddr) -> Option<IpAddr> {
        let address = match &self.rules.address_header {
            // The last entry is the proxy's own. Those before it are whatever the client sent.
            Some(name) => (headers.get_all(name).iter().next_back())
                .and_then(|value| value.to_str().ok()?.rsplit(',').next().map(str::trim))
                .and_then(|text| {
                    text.parse().or_else(|_| text.parse().map(|s: SocketAddr| s.ip())).ok()
                })
                .unwrap_or(peer),
            None => Some(peer).filter(|peer| !is_private(peer.to_canonical()))?,
        };
        Some(match address.to_canonical() {
            // One subscriber has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }

    /// Counts `items` choices, exposures or rewards against the caller's allowance.
    pub fn spend(&self, identity: Identity, items: usize) -> Result<()> {
        let items = NonZeroU32::new(items as u32).unwrap_or(NonZeroU32::MIN);
        let fits = |address| matches!(self.limiter.check_key_n(&address, items), Ok(Ok(())));
        identity.metered.is_none_or(fits).then_some(()).ok_or_else(|| {
            let rate = self.rules.items_per_second;
            Error::Exhausted(format!(
                "this address is past the browser key's limit of {rate} items a second"
            ))
        })
    }

    pub fn forget_idle_addresses(&self) {
        self.limiter.retain_recent();
        self.limiter.shrink_to_fit();
    }

    /// Browsers get half of the memory, so that they cannot shut out those with secret keys.
    pub fn reserve(&self, identity: Identity) -> Result<Reservation<'_>> {
        let limit = if identity.role == Role::Browser { MEMORY / 2 } else { MEMORY };
        let mut reservation = Reservation { memory: &self.memory, limit, bytes: 0 };
        reservation.grow(REQUEST_OVERHEAD).map(|()| reservation)
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_shared = address.octets()[0] == 100 && address.octets()[1] >> 6 == 1;
            address.is_loopback() || address.is_private() || address.is_link_local() || is_shared
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unique_local() || address.is_unicast_link_local()
        }
    }
}

pub fn too_large() -> Error {
    Error::Exhausted("the request is larger than the limit of 4 MiB".into())
}

/// A request's share of the memory, until it is dropped.
pub struct Reservation<'a> {
    memory: &'a AtomicUsize,
    limit: usize,
    bytes: usize,
}

impl Reservation<'_> {
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        (self.memory.fetch_add(bytes, Relaxed) + bytes <= self.limit)
            .then_some(())
            .ok_or(Error::Busy)
    }

    /// The body of a plain HTTP request, which may come gzipped.
    pub async fn read_plain(&mut self, request: &mut Request) -> Result<Bytes> {
        let mut packed = Request::new(std::mem::take(request.body_mut()));
        *packed.headers_mut() = request.headers().clone();
        let mut unpacked = None;
        let keep = service_fn(|request: http::Request<_>| {
            unpacked = Some(request.map(Body::new));
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::empty())))
        });
        // The layer unpacks as it passes the request on, and does not pass on what it cannot unpack.
        drop(RequestDecompressionLayer::new().layer(keep).call(packed));
        let mut unpacked =
            unpacked.ok_or_else(|| Error::invalid("Content-Encoding", "may only be gzip"))?;
        self.read(&mut unpacked, 0).await
    }

    /// The whole body, which may be `framing` bytes longer than the limit on a request.
    pub async fn read(&mut self, request: &mut Request, framing: usize) -> Result<Bytes> {
        let limit = limits::REQUEST_BYTES + framing;
        let stated = request
            .headers()
            .get(CONTENT_LENGTH)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        if stated.is_some_and(|stated: usize| stated > limit) {
            return Err(too_large());
        }
        let read = async {
            let mut bytes = BytesMut::new();
            while let Some(frame) = request.body_mut().frame().await {
                let frame =
                    frame.map_err(|_| Error::invalid("body", "was cut off or is garbled"))?;
                let data = frame.into_data().unwrap_or_default();
                if bytes.len() + data.len() > limit {
                    return Err(too_large());
                }
                self.grow(data.len())?;
                bytes.extend_from_slice(&data);
            }
            Ok(bytes.freeze())
        };
        let late = |_| Error::invalid("body", "did not arrive within 30 seconds");
        tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(late)?
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.memory.fetch_sub(self.bytes, Relaxed);
    }
}
