//! The server as a whole: its ports, its threads and its shutdown.

mod config;
mod connections;
mod gate;
mod port;
mod routes;
mod socket;
mod tls;
mod webhooks;
mod wiring;
mod workers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;
use tokio_util::task::TaskTracker;

pub use crate::base::Role;
pub use crate::engine::Clock;
pub use config::{Config, DataDir};

use crate::api::Audience;
use crate::engine::Engine;
use gate::Gate;
use port::Port;
use tls::Tls;
use workers::Workers;

/// How long calls in progress get to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A running server. Dropping it drains it, and closes its store.
pub struct Server {
    address: SocketAddr,
    admin_address: SocketAddr,
    gate: Arc<Gate>,
    tls: Option<Tls>,
    connections: TaskTracker,
    runtime: Runtime,
    workers: Arc<Workers>,
    _store_thread: Workers,
}

impl Server {
    /// Opens the store, and returns once the ports answer. Do not call it from async code.
    /// If a shared store cannot be reached, the ports refuse calls until it can.
    ///
    /// # Errors
    ///
    /// Names the address, directory, store or certificate that cannot be used.
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        Self::start_with(config, axum::Router::new())
    }

    /// Serves `pages` beside the dashboard.
    pub(crate) fn start_with(config: &Config, pages: axum::Router) -> anyhow::Result<Self> {
        // Following the log can take a while, and the connections to Redis must not wait for it.
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let files = config.tls_cert.as_deref().zip(config.tls_key.as_deref());
        let (tls, renewal) =
            files.map(|(certificate, key)| Tls::load(certificate, key)).transpose()?.unzip();
        renewal.map(|renewal| runtime.spawn(renewal));
        let (gate, _store_thread) = (
            Arc::new(Gate::default()),
            Workers::start("banditd-store", config.store.iter().len())?,
        );
        if config.store.is_some() {
            gate.store_thread.get_or_init(|| _store_thread.next().clone());
        }
        runtime.block_on(wiring::open(gate.clone(), config.clone(), pages))?;
        let threads = config.threads.map_or_else(std::thread::available_parallelism, Ok)?;
        let mut server = Self {
            address: config.listen,
            admin_address: config.listen,
            gate,
            tls,
            connections: TaskTracker::new(),
            workers: Arc::new(Workers::start("banditd-serve", threads.get())?),
            runtime,
            _store_thread,
        };
        (server.address, server.admin_address) = match config.admin_listen {
            Some(admin) => (
                server.listen(config, config.listen, &[Audience::Visitors])?,
                server.listen(config, admin, &[Audience::Operators])?,
            ),
            None => server
                .listen(config, config.listen, &[Audience::Visitors, Audience::Operators])
                .map(|a| (a, a))?,
        };
        Ok(server)
    }

    fn listen(
        &self,
        config: &Config,
        address: SocketAddr,
        audiences: &'static [Audience],
    ) -> anyhow::Result<SocketAddr> {
        let (port, _inside) = (
            Arc::new(Port::new(config, self.gate.clone(), self.tls.clone(), audiences)),
            self.runtime.enter(),
        );
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(4_096)
        };
        let listener = bind()
            .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
        let bound = listener.local_addr()?;
        let accept = port.accept(listener, self.workers.clone(), self.connections.clone());
        self.connections.spawn(self.gate.draining.clone().run_until_cancelled_owned(accept));
        Ok(bound)
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Where it serves decisions.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where it serves management, the dashboard and metrics.
    pub fn admin_address(&self) -> SocketAddr {
        self.admin_address
    }

    /// A key of `role`. It is empty while the server waits for its store.
    pub fn key(&self, role: Role) -> &str {
        self.gate
            .routes
            .get()
            .and_then(|routes| routes.api.admission.keys.of(role).next())
            .unwrap_or_default()
    }

    /// The path of a link that signs one browser in to the dashboard as the admin, once.
    pub fn sign_in_path(&self) -> String {
        self.gate.routes.get().map_or("/".into(), |routes| routes.dashboard.one_time_path())
    }

    pub(crate) fn engine(&self) -> Option<&Arc<Engine>> {
        self.gate.routes.get().map(|routes| &routes.api.engine)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.gate.draining.cancel();
        self.connections.close();
        self.runtime.block_on(async {
            if tokio::time::timeout(DRAIN_TIMEOUT, self.connections.wait()).await.is_err() {
                tracing::warn!("some calls did not finish in time, and are cut off");
            }
            if let Some(engine) = self.engine() {
                engine.close().await;
            }
        });
    }
}
