//! Whose address a request is counted against, and how much each may send with the browser key.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::base::{Error, Result, limits};

/// An address may use this many seconds' allowance at once.
const BURST_SECONDS: u32 = 50;
/// A proxy that we were not told of gets this many addresses' allowance, and a shorter burst.
const ADDRESSES_PER_PROXY: u32 = 100;
const PROXY_BURST_SECONDS: u32 = 2;

#[derive(Clone, Debug)]
pub struct BrowserRules {
    /// Empty allows all.
    pub origins: Vec<HeaderValue>,
    pub address_header: Option<HeaderName>,
    pub items_per_second: NonZeroU32,
}

/// Where a request comes from. The default is for one that is not counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Source {
    pub visitor: Option<IpAddr>,
    /// A peer on a private network. It may pass on a forged header or none, so it has a limit of its own.
    proxy: Option<IpAddr>,
}

impl Source {
    pub fn of(rules: &BrowserRules, headers: &HeaderMap, peer: IpAddr) -> Self {
        // The last entries are the proxies' own. Those before them are whatever the client sent.
        let entries = |name: &str| {
            let lines = headers.get_all(name).iter().rev().filter_map(|value| value.to_str().ok());
            lines.flat_map(|line| line.rsplit(',')).map(|entry| {
                let entry = entry.trim();
                entry.parse().or_else(|_| entry.parse().map(|both: SocketAddr| both.ip())).ok()
            })
        };
        let (visitor, proxy) = match &rules.address_header {
            Some(name) => (Some(entries(name.as_str()).next().flatten().unwrap_or(peer)), None),
            None if is_private(peer) => (
                entries("x-forwarded-for")
                    .map_while(|entry| entry)
                    .find(|&entry| !is_private(entry)),
                Some(peer),
            ),
            None => (Some(peer), None),
        };
        Self { visitor: visitor.map(subscriber), proxy }
    }
}

/// One subscriber has a whole /64.
pub fn subscriber(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let is_shared = address.octets()[0] == 100 && address.octets()[1] >> 6 == 1;
            address.is_loopback() || address.is_private() || address.is_link_local() || is_shared
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unique_local() || address.is_unicast_link_local()
        }
    }
}

pub struct Allowances {
    rate: NonZeroU32,
    visitors: DefaultKeyedRateLimiter<IpAddr>,
    proxies: DefaultKeyedRateLimiter<IpAddr>,
}

impl Allowances {
    pub fn new(rate: NonZeroU32) -> Self {
        let limiter = |addresses: u32, seconds: u32| {
            let times =
                |factor: u32| NonZeroU32::new(rate.get().saturating_mul(factor)).unwrap_or(rate);
            let batch = NonZeroU32::new(limits::BATCH as u32).unwrap_or(rate);
            RateLimiter::keyed(
                Quota::per_second(times(addresses))
                    .allow_burst(times(addresses * seconds).max(batch)),
            )
        };
        Self {
            rate,
            visitors: limiter(1, BURST_SECONDS),
            proxies: limiter(ADDRESSES_PER_PROXY, PROXY_BURST_SECONDS),
        }
    }

    pub fn spend(&self, source: Source, items: usize) -> Result<()> {
        let Some(items) = NonZeroU32::new(items as u32) else { return Ok(()) };
        let fits = |limiter: &DefaultKeyedRateLimiter<_>, address: Option<IpAddr>| {
            address.is_none_or(|address| matches!(limiter.check_key_n(&address, items), Ok(Ok(()))))
        };
        let rate = u64::from(self.rate.get());
        Err(Error::Exhausted(if !fits(&self.visitors, source.visitor) {
            format!("this address is past the browser key's limit of {rate} items a second")
        } else if !fits(&self.proxies, source.proxy) {
            let rate = rate * u64::from(ADDRESSES_PER_PROXY);
            format!(
                "this proxy is past the browser key's limit of {rate} items a second; set --client-ip-header"
            )
        } else {
            return Ok(());
        }))
    }

    pub fn forget_idle_addresses(&self) {
        for limiter in [&self.visitors, &self.proxies] {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }
}
