//! Checking a request's key, and charging it for what it sends.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, ORIGIN, USER_AGENT};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::allowance::{Allowances, BrowserRules, Source};
use super::crawlers::is_crawler;
use super::memory::{Pool, Purpose, Reservation};
use crate::api::Request;
use crate::api::keys::Keys;
use crate::api::packing::{Framing, Packed};
use crate::base::{Caller, Error, Result, Role, limits};
use crate::engine::Engine;

/// A request costs at least one item for this many bytes, up to a whole batch, even if it is then refused.
const BYTES_PER_ITEM: usize = 1 << 10;
/// A larger body from a browser is unpacked and parsed below the priority of requests.
const SMALL_BODY: usize = 8 << 10;
/// The calls with a secret key that may be in progress, and how long a further one waits.
const TURNS: usize = 2_048;
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_HOLD: Duration = Duration::from_millis(500);

pub struct Admission {
    pub keys: Keys,
    rules: BrowserRules,
    allowances: Allowances,
    /// In the order of [`Purpose::ALL`].
    pools: [Arc<Pool>; Purpose::ALL.len()],
    turns: Semaphore,
}

/// Who a request is from.
#[derive(Clone, Debug)]
pub struct Identity {
    pub caller: Caller,
    source: Source,
    /// The items that this request has been charged so far.
    paid: usize,
    header_is_crawler: bool,
}

impl Identity {
    /// `stated` is the user agent that the request gives for its visitor.
    pub fn is_crawler(&self, stated: &str) -> bool {
        if self.caller.is_browser() { self.header_is_crawler } else { is_crawler(stated) }
    }

    /// How many fields and items of lists one of its calls for decisions may have.
    pub fn most_values(&self) -> usize {
        if self.caller.is_browser() { limits::BROWSER_VALUES } else { limits::VALUES }
    }
}

impl Admission {
    pub fn new(keys: Keys, rules: BrowserRules) -> Self {
        Self {
            keys,
            allowances: Allowances::new(rules.items_per_second),
            rules,
            pools: Purpose::ALL.map(Pool::new),
            turns: Semaphore::new(TURNS),
        }
    }

    /// Checks that the request has a key of one of the `roles`.
    pub fn identify<B>(
        &self,
        request: &http::Request<B>,
        peer: IpAddr,
        roles: &[Role],
    ) -> Result<Identity> {
        let (caller, headers) = (self.caller(request)?, request.headers());
        let role = caller.role;
        let trusted =
            Identity { caller, source: Source::default(), paid: 0, header_is_crawler: false };
        if !roles.contains(&role) {
            let (role, needed) = (
                role.name(),
                roles
                    .iter()
                    .find(|role| Role::BUILT_IN.contains(role))
                    .unwrap_or(&Role::Admin)
                    .name(),
            );
            return Err(Error::Denied(format!(
                "the {role} key may not do this; use the {needed} key"
            )));
        } else if role != Role::Browser {
            return Ok(trusted);
        }
        let origins = &self.rules.origins;
        if headers
            .get(ORIGIN)
            .is_some_and(|origin| !origins.is_empty() && !origins.contains(origin))
        {
            return Err(Error::Denied("this origin is not one that --allow-origin lists".into()));
        }
        let mut identity = Identity { source: Source::of(&self.rules, headers, peer), ..trusted };
        self.charge(&mut identity, 1)?;
        let user_agent = headers.get(USER_AGENT).and_then(|value| value.to_str().ok());
        Ok(Identity { header_is_crawler: user_agent.is_some_and(is_crawler), ..identity })
    }

    pub fn has_secret_key(&self, request: &Request) -> bool {
        self.caller(request).is_ok_and(|caller| !caller.is_browser())
    }

    fn caller<B>(&self, request: &http::Request<B>) -> Result<Caller> {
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
            return self.keys.caller(key.trim_ascii()).map_or_else(unknown, Ok);
        }
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        match query.into_iter().find(|(name, _)| name == "key") {
            Some((_, key)) => {
                self.keys.caller(key.as_bytes()).filter(Caller::is_browser).map_or_else(
                    || refuse("?key= takes this server's browser key alone, since URLs get logged"),
                    Ok,
                )
            }
            None => refuse("send a key as `Authorization: Bearer KEY`; `banditd keys` prints them"),
        }
    }

    /// A request with a secret key waits for its turn.
    pub async fn admit(&self, identity: Identity) -> Result<Permit<'_>> {
        let (purpose, _turn) = match identity.caller.is_browser() {
            true => (Purpose::BrowserKey, None),
            false => (Purpose::SecretKey, Some(self.take_turns(1).await?)),
        };
        let reservation = Reservation::new(&self.pools[purpose as usize], identity.source.visitor)?;
        Ok(Permit { admission: self, identity, reservation, _turn })
    }

    /// Waits until `calls` more may be in progress. A refusal costs as much as a choice, so a server
    /// that refused at once in overload would do little else.
    pub async fn take_turns(&self, calls: usize) -> Result<SemaphorePermit<'_>> {
        if let Ok(turns) = self.turns.try_acquire_many(calls as u32) {
            return Ok(turns);
        }
        let _waiting = Reservation::new(&self.pools[Purpose::Waiting as usize], None)?;
        let turns =
            Box::pin(tokio::time::timeout(LONGEST_WAIT, self.turns.acquire_many(calls as u32)))
                .await;
        turns.ok().and_then(Result::ok).ok_or(Error::Busy)
    }

    pub fn reserve_stream(&self) -> Result<Reservation> {
        Reservation::new(&self.pools[Purpose::Stream as usize], None)
    }

    /// For a request that needs no key.
    pub fn reserve(
        &self,
        purpose: Purpose,
        request: &Request,
        peer: IpAddr,
    ) -> Result<Reservation> {
        Reservation::new(
            &self.pools[purpose as usize],
            Source::of(&self.rules, request.headers(), peer).visitor,
        )
    }

    /// Brings the request's charge up to `items` choices, exposures or rewards.
    pub fn charge(&self, identity: &mut Identity, items: usize) -> Result<()> {
        self.allowances.spend(identity.source, items.saturating_sub(identity.paid))?;
        identity.paid = identity.paid.max(items);
        Ok(())
    }

    /// Passes on the refusal of a request that was not let in, or could not be parsed.
    pub async fn turn_away(&self, request: Request, refusal: Error) -> Error {
        let is_trusted = self.has_secret_key(&request);
        drop(request);
        if !is_trusted {
            self.hold_back().await;
        }
        refusal
    }

    /// Waits a moment before a stranger is refused. One who sends the next
    /// request as soon as the last is refused would otherwise keep a thread busy.
    pub async fn hold_back(&self) {
        if let Ok(_held) = Reservation::new(&self.pools[Purpose::Refusal as usize], None) {
            tokio::time::sleep(LONGEST_HOLD.mul_f32(rand::random())).await;
        }
    }

    pub fn forget_idle_addresses(&self) {
        self.allowances.forget_idle_addresses();
    }
}

/// A request that has been let in.
pub struct Permit<'a> {
    admission: &'a Admission,
    pub identity: Identity,
    reservation: Reservation,
    _turn: Option<SemaphorePermit<'a>>,
}

impl Permit<'_> {
    /// Reads the request's one message, and hands it to `parse` unpacked.
    pub async fn parse<T: Send + 'static>(
        &mut self,
        engine: &Engine,
        request: &mut Request,
        framing: Framing,
        parse: impl FnOnce(Bytes) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Self { admission, identity, reservation, .. } = self;
        let is_browser = identity.caller.is_browser();
        let limit = if is_browser { limits::BROWSER_REQUEST_BYTES } else { limits::REQUEST_BYTES };
        let mut charge =
            |size: usize| admission.charge(identity, (size / BYTES_PER_ITEM).min(limits::BATCH));
        let body = reservation.read(request, limit, &mut charge).await?;
        let packed = Packed::new(body, framing, request.headers())?;
        charge(packed.size)?;
        reservation.grow(packed.extra_bytes(limit)?)?;
        match is_browser && packed.size > SMALL_BODY {
            true => Box::pin(engine.compute(move || parse(packed.unpack()?))).await,
            false => parse(packed.unpack()?),
        }
    }
}
