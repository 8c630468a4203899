//! `serve`.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::output::Output;
use crate::api::keys::{self};
use crate::base::Role;
use crate::server::{Config, Server};

pub const KEYS_HELP: &str = "\
BANDITD_ADMIN_KEY, BANDITD_VIEWER_KEY, BANDITD_SERVER_KEY and BANDITD_BROWSER_KEY each set a role's \
keys, separated by commas. A role without any gets a generated key, which `banditd keys` prints. \
BANDITD_WEBHOOK_SECRET signs webhooks, and BANDITD_LOG sets the log level.";

pub fn serve(mut config: Config, out: Output) -> Result<()> {
    let filter =
        EnvFilter::try_from_env("BANDITD_LOG").unwrap_or_else(|_| "warn,banditd=info".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    // Each connection is a file, and the usual soft limit is 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let keys = |role: Role| keys::from_environment(role).into_iter().map(move |key| (role, key));
    config.keys = Role::BUILT_IN.into_iter().flat_map(keys).collect();

    config.webhook_secret = std::env::var("BANDITD_WEBHOOK_SECRET").ok();

    let server = Server::start(&config)?;
    let scheme = if config.tls_cert.is_some() { "https" } else { "http" };
    let [url, admin_url] =
        [server.address(), server.admin_address()].map(|address| url_of(scheme, address));
    let directory = config.data.path()?;
    // A link that signs in has no place in a log.
    let link = if std::io::stdout().is_terminal() { server.sign_in_path() } else { "/".into() };
    let mut flags = if admin_url == "http://127.0.0.1:7400" {
        String::new()
    } else {
        format!(" --server {admin_url}")
    };
    flags.extend(
        config.data.data_dir.as_ref().map(|path| format!(" --data-dir {}", path.display())),
    );
    let data = if config.store.is_some() {
        "the shared store".into()
    } else {
        directory.display().to_string()
    };
    let greeting = format!(
        "banditd is listening on {scheme}://{}\n  \
         Dashboard  {admin_url}{link}\n  \
         Data       {data}\n  \
         Try        banditd create headline a b{flags}",
        server.address()
    );
    run_until_signalled(server, || match out.json {
        true => out.say(json!({ "url": url, "adminUrl": admin_url })),
        false => out.say(greeting),
    })
}

/// Where this machine reaches `address`.
pub fn url_of(scheme: &str, mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{scheme}://{address}")
}

/// Greets once a signal would be caught, and drains the server at the first.
pub fn run_until_signalled(server: Server, greet: impl FnOnce() -> Result<()>) -> Result<()> {
    server.runtime().block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        greet()?;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("finishing the calls in progress, and stopping");
        Ok(())
    })
}
