//! The server as a whole: its settings, its wiring, its threads and its shutdown.

mod config;
mod port;
mod routes;
mod workers;

use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;
use tokio_util::task::TaskTracker;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

pub use crate::api::keys::Role;
pub use crate::engine::Clock;
pub use config::{Config, DataDir};

use crate::api::keys::{self, Generated, Keys};
use crate::api::metrics::Metrics;
use crate::api::{Admission, Api, Audience, BrowserRules, Rpc, proto};
use crate::dashboard::{self, Dashboard};
use crate::engine::{self, Engine};
use crate::store::Store;
use crate::store::embedded::{Embedded, Fjall};
use crate::store::redis::Redis;
use port::Port;
use routes::Routes;
use workers::Workers;

/// How long calls in progress get to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A running server. Dropping it drains it, and closes its store.
pub struct Server {
    address: SocketAddr,
    admin_address: SocketAddr,
    routes: Arc<Routes>,
    dashboard: Arc<Dashboard>,
    connections: TaskTracker,
    runtime: Runtime,
    workers: Arc<Workers>,
}

impl Server {
    /// Opens the store, and returns once the ports answer. Do not call it from async code.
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
        let api = Arc::new(runtime.block_on(open(config))?);
        let dashboard = Arc::new(Dashboard::new(
            api.engine.clone(),
            api.admission.keys.clone(),
            config.tls_cert.is_some(),
        ));
        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Arc::new(Routes {
            rpc: Rpc::new(api.clone()),
            standard: tonic::service::Routes::new(health_service)
                .add_service(reflection().build_v1()?)
                .add_service(reflection().build_v1alpha()?),
            pages: dashboard::router(dashboard.clone()).merge(pages),
            cors: routes::cors(&config.allow_origin),
            draining: Default::default(),
            api,
        });
        let threads = config.threads.map_or_else(std::thread::available_parallelism, Ok)?;
        let mut server = Self {
            address: config.listen,
            admin_address: config.listen,
            routes,
            dashboard,
            connections: TaskTracker::new(),
            workers: Arc::new(Workers::start(threads.get())?),
            runtime,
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
        server.runtime.block_on(report_health(&server.routes, &health));
        server.runtime.spawn(run_upkeep(server.routes.clone(), health));
        Ok(server)
    }

    fn listen(
        &self,
        config: &Config,
        address: SocketAddr,
        audiences: &'static [Audience],
    ) -> anyhow::Result<SocketAddr> {
        let (port, _inside) =
            (Arc::new(Port::new(config, self.routes.clone(), audiences)?), self.runtime.enter());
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
        self.connections.spawn(self.routes.draining.clone().run_until_cancelled_owned(accept));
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

    /// A key of `role`.
    pub fn key(&self, role: Role) -> &str {
        self.routes.api.admission.keys.of(role).next().unwrap_or_default()
    }

    /// The path of a link that signs one browser in to the dashboard as the admin, once.
    pub fn sign_in_path(&self) -> String {
        self.dashboard.one_time_path()
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.routes.api.engine
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.routes.draining.cancel();
        self.connections.close();
        self.runtime.block_on(async {
            if tokio::time::timeout(DRAIN_TIMEOUT, self.connections.wait()).await.is_err() {
                tracing::warn!("some calls did not finish in time, and are cut off");
            }
            self.engine().close().await;
        });
    }
}

async fn open(config: &Config) -> anyhow::Result<Api> {
    let (directory, metrics) = (config.data.path()?, Metrics::new()?);
    let unusable = || format!("cannot use the data directory {}", directory.display());
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)
        .with_context(unusable)?;
    let latency = metrics.store_latency.clone();
    let store: Arc<dyn Store> = match &config.store {
        Some(url) => Arc::new(Redis::connect(url, latency).await?),
        None => Arc::new(Embedded::new(Fjall::open(&directory).with_context(unusable)?, latency)?),
    };
    let engine =
        engine::start(store, config.clock.clone(), config.seed.unwrap_or_else(rand::random))
            .await?;
    let rules = BrowserRules {
        origins: config.allow_origin.clone(),
        address_header: config.client_ip_header.clone(),
        items_per_second: config.browser_rate,
    };
    let admission = Admission::new(load_keys(config, &engine, &directory).await?, rules);
    Ok(Api { engine, admission, metrics, scratch: directory })
}

/// Generated keys are kept in the store, so that all nodes use the same. The data directory has a
/// copy for the command line. A store without keys adopts that copy.
async fn load_keys(config: &Config, engine: &Engine, directory: &Path) -> anyhow::Result<Keys> {
    let (copy, mut generated) = (keys::read(directory).unwrap_or_default(), Generated::new());
    for role in Role::ALL.into_iter().filter(|&role| config.keys.iter().all(|key| key.0 != role)) {
        let proposal = copy.get(&role).cloned().unwrap_or_else(|| keys::generate(role));
        generated.insert(role, engine.agree_on_key(role.name(), proposal).await?);
    }
    if generated != copy {
        keys::write(directory, &generated)
            .with_context(|| format!("cannot write keys to {}", directory.display()))?;
    }
    Ok(Keys::new(config.keys.iter().cloned().chain(generated).collect())?)
}

async fn report_health(routes: &Routes, health: &HealthReporter) {
    let status = routes.unreadiness().map_or(ServingStatus::Serving, |_| ServingStatus::NotServing);
    for service in ["", "banditd.v1.DecisionService", "banditd.v1.ExperimentService"] {
        health.set_service_status(service, status).await;
    }
}

async fn run_upkeep(routes: Arc<Routes>, health: HealthReporter) {
    let (mut ticks, mut told) = (tokio::time::interval(Duration::from_secs(1)), None);
    loop {
        ticks.tick().await;
        if std::mem::replace(&mut told, routes.unreadiness()) != told {
            report_health(&routes, &health).await;
        }
        let api = routes.api.clone();
        let upkeep = move || {
            api.metrics.run_upkeep();
            api.admission.forget_idle_addresses();
            Ok(())
        };
        let _ = routes.api.engine.compute(upkeep).await;
    }
}
