//! Opening the store, and putting together all that depends on it.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::OptionFuture;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::Config;
use super::gate::Gate;
use super::routes::{self, Routes};
use super::webhooks::Webhooks;
use crate::api::keys::{self, Generated, Keys};
use crate::api::metrics::Metrics;
use crate::api::{Admission, Api, BrowserRules, Rpc, StandardServices};
use crate::base::{Error, Role};
use crate::dashboard::{self, Dashboard};
use crate::engine::{self, Engine};
use crate::store::Store;
use crate::store::embedded::{Embedded, Fjall};
use crate::store::redis::Redis;

const RETRY_EVERY: Duration = Duration::from_millis(500);

/// Gives `gate` its routes: now, or as soon as a shared store that is down is back.
pub async fn open(gate: Arc<Gate>, config: Config, pages: axum::Router) -> anyhow::Result<()> {
    let may_pass = |error: &anyhow::Error| {
        config.store.is_some()
            && matches!(error.downcast_ref(), Some(Error::Unavailable(_) | Error::Busy))
    };
    let mut failure = match try_open(&gate, &config, &pages).await {
        Err(error) if may_pass(&error) => error,
        opened => return opened,
    };
    tokio::spawn(async move {
        loop {
            let obstacle = format!("{failure:#}");
            if std::mem::replace(&mut *gate.obstacle.lock(), obstacle.clone()) != obstacle {
                tracing::error!("waiting for the store: {obstacle}");
            }
            tokio::time::sleep(RETRY_EVERY).await;
            match try_open(&gate, &config, &pages).await {
                Ok(()) => return tracing::info!("the store is back"),
                Err(error) => failure = error,
            }
        }
    });
    Ok(())
}

async fn try_open(gate: &Gate, config: &Config, pages: &axum::Router) -> anyhow::Result<()> {
    let api = Arc::new(open_api(config, gate).await?);
    let dashboard = Arc::new(Dashboard::new(
        api.engine.clone(),
        api.admission.keys.clone(),
        config.tls_cert.is_some(),
    ));
    let (standard, health) = StandardServices::new()?;
    let routes = Arc::new(Routes {
        rpc: Rpc::new(api.clone()),
        standard,
        pages: dashboard::router(dashboard.clone()).merge(pages.clone()),
        dashboard,
        cors: routes::cors(&config.allow_origin),
        api,
    });
    report_health(&routes, &health).await;
    routes.api.engine.spawn(run_upkeep(routes.clone(), health));
    gate.routes.get_or_init(|| routes);
    Ok(())
}

async fn open_api(config: &Config, gate: &Gate) -> anyhow::Result<Api> {
    let (directory, metrics) = (config.data.path()?, Metrics::new()?);
    let webhooks = Webhooks::new(config)?;
    let unusable = || format!("cannot use the data directory {}", directory.display());
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)
        .with_context(unusable)?;
    let latency = metrics.store_latency.clone();
    let store: Arc<dyn Store> = match &config.store {
        Some(url) => {
            let (url, replica_optional) = (url.clone(), config.replica_optional);
            let connect = async move { Redis::connect(&url, replica_optional, latency).await };
            Arc::new(
                gate.store_thread
                    .get()
                    .context("the store has no thread")?
                    .spawn(connect)
                    .await??,
            )
        }
        None => Arc::new(Embedded::new(Fjall::open(&directory).with_context(unusable)?, latency)?),
    };
    let engine = engine::start(
        store,
        config.clock.clone(),
        config.seed.unwrap_or_else(rand::random),
        webhooks.is_some(),
    )
    .await?;
    let rules = BrowserRules {
        origins: config.allow_origin.clone(),
        address_header: config.client_ip_header.clone(),
        items_per_second: config.browser_rate,
    };
    let keys = async {
        OptionFuture::from(webhooks.map(|webhooks| webhooks.start(&engine))).await.transpose()?;
        load_keys(config, &engine, &directory).await
    };
    let keys = keys.await;
    if keys.is_err() {
        engine.close().await;
    }
    let admission = Admission::new(keys?, rules);
    Ok(Api { engine, admission, metrics, scratch: directory, draining: gate.draining.clone() })
}

/// Generated keys are kept in the store, so that all nodes use the same. The data directory has a
/// copy for the command line. A store without keys adopts that copy.
async fn load_keys(config: &Config, engine: &Engine, directory: &Path) -> anyhow::Result<Keys> {
    let (copy, mut generated) = (keys::read(directory).unwrap_or_default(), Generated::new());
    for role in Role::BUILT_IN {
        let set: Vec<String> =
            config.keys.iter().filter(|key| key.0 == role).map(|key| key.1.clone()).collect();
        if set.is_empty() {
            let proposal = copy.get(&role).cloned().unwrap_or_else(|| keys::generate(role));
            generated.insert(role, engine.agree_on_key(role.name(), proposal).await?);
        } else {
            engine.withdraw_key(role.name(), set, keys::generate(role)).await?;
        }
    }
    if generated != copy {
        keys::write(directory, &generated)
            .with_context(|| format!("cannot write keys to {}", directory.display()))?;
    }
    Ok(Keys::new(
        config.keys.iter().cloned().chain(generated).collect(),
        engine.named_keys.clone(),
    )?)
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
