//! What the ports lead to: the routes once the store has been read, and a refusal until then.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::routes::{self, Answer, Routes, TEXT};
use crate::api::{Audience, Request, Rpc, respond};
use crate::base::Error;

/// For each core, the connections with a backlog that read on in one round. More would only push
/// each other's requests out of the cache.
const READERS_AT_ONCE: usize = 3;

pub struct Gate {
    pub routes: OnceLock<Arc<Routes>>,
    /// Why there are no routes yet.
    pub obstacle: Mutex<String>,
    pub draining: CancellationToken,
    /// Runs a shared store's transactions and connections, so that they wake no other thread.
    pub store_thread: OnceLock<tokio::runtime::Handle>,
    readers: Semaphore,
}

impl Default for Gate {
    fn default() -> Self {
        let (routes, obstacle, draining, store_thread) = Default::default();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            routes,
            obstacle,
            draining,
            store_thread,
            readers: Semaphore::new(READERS_AT_ONCE * cores),
        }
    }
}

impl Gate {
    pub fn has_secret_key(&self, request: &Request) -> bool {
        self.routes.get().is_some_and(|routes| routes.api.admission.has_secret_key(request))
    }

    /// Returns once the requests that are ready have run, and those that wait have had their turns.
    pub async fn room(self: Arc<Self>) {
        let _reading = self.readers.acquire().await;
        tokio::task::yield_now().await;
        if let Some(routes) = self.routes.get() {
            let _ = routes.api.admission.take_turns(1).await;
        }
    }

    pub fn answer(&self, request: Request, peer: IpAddr, audiences: &'static [Audience]) -> Answer {
        if let Some(routes) = self.routes.get() {
            return routes.clone().answer(request, peer, audiences);
        }
        let response = match request.uri().path() {
            "/healthz" => respond(StatusCode::OK, TEXT, "ok\n"),
            "/sdk.js" if audiences.contains(&Audience::Visitors) => routes::sdk(),
            _ => Rpc::refuse(
                &request,
                Error::Unavailable(format!("the server is starting: {}", self.obstacle.lock())),
            ),
        };
        Box::pin(std::future::ready(Ok(response)))
    }
}
