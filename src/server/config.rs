//! What `banditd serve` can be told.

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::Context;
use http::{HeaderName, HeaderValue};

use super::{Clock, Role};

/// A server's settings. Each flag can also come from its environment variable.
#[derive(Clone, Debug, clap::Parser)]
pub struct Config {
    /// The address to serve on
    #[arg(long, env = "BANDITD_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400", value_parser = address)]
    pub listen: SocketAddr,
    /// Moves management, the dashboard and /metrics to this address
    #[arg(long, env = "BANDITD_ADMIN_LISTEN", value_name = "ADDR", value_parser = address)]
    pub admin_listen: Option<SocketAddr>,
    /// Where data and generated keys are kept
    #[command(flatten)]
    pub data: DataDir,
    /// Keeps the data in Valkey or Redis, shared with other nodes: redis://..., rediss://... or redis+sentinel://...
    #[arg(long, env = "BANDITD_STORE", value_name = "URL", hide_env_values = true)]
    pub store: Option<String>,
    /// Lets a primary that has had a replica acknowledge writes without one, which a failover can lose
    #[arg(long, env = "BANDITD_REPLICA_OPTIONAL", requires = "store")]
    pub replica_optional: bool,
    /// Serves TLS with this PEM certificate chain
    #[arg(long, env = "BANDITD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, env = "BANDITD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Sends webhooks to this URL; repeat it for several
    #[arg(
        long,
        env = "BANDITD_WEBHOOK_URL",
        value_name = "URL",
        value_delimiter = ' ',
        hide_env_values = true
    )]
    pub webhook_url: Vec<String>,
    /// What signs them. It has no flag, so that it shows in no list of processes.
    #[arg(skip)]
    pub webhook_secret: Option<String>,
    /// Lets only pages of these origins use the browser key, such as https://shop.example [default: any]
    #[arg(long, env = "BANDITD_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',', value_parser = origin)]
    pub allow_origin: Vec<HeaderValue>,
    /// The header in which your proxy gives the visitor's address, such as X-Real-IP [default: X-Forwarded-For, from private addresses only]
    #[arg(long, env = "BANDITD_CLIENT_IP_HEADER", value_name = "NAME")]
    pub client_ip_header: Option<HeaderName>,
    /// The choices, exposures and rewards a second that one address may send with the browser key
    #[arg(long, env = "BANDITD_BROWSER_RATE", value_name = "N", default_value = "100")]
    pub browser_rate: NonZeroU32,
    /// The connections that each port holds open; a further one replaces an idle one without a secret key
    #[arg(long, env = "BANDITD_MAX_CONNECTIONS", value_name = "N", default_value = "10000")]
    pub max_connections: NonZeroU32,
    /// The calls that one HTTP/2 connection may have in progress
    #[arg(long, env = "BANDITD_MAX_STREAMS", value_name = "N", default_value = "1024")]
    pub max_streams: NonZeroU32,
    /// Closes a connection that has started no request for this long
    #[arg(long, env = "BANDITD_IDLE_TIMEOUT", value_name = "SPAN", default_value = "5m")]
    pub idle_timeout: humantime::Duration,
    /// The threads that serve requests [default: one for each core]
    #[arg(long, env = "BANDITD_THREADS", value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Keys that are set. A role without one gets a generated key.
    #[arg(skip)]
    pub keys: Vec<(Role, String)>,
    /// The server's clock.
    #[arg(skip)]
    pub clock: Clock,
    /// Makes its draws repeatable, for tests. No two starts on the same data may share one.
    #[arg(skip)]
    pub seed: Option<u64>,
}

/// The data directory, as the server and the commands that look for its keys are told it.
#[derive(Clone, Debug, clap::Args)]
pub struct DataDir {
    /// Where data and generated keys are kept [default: banditd in your user's data directory]
    #[arg(long, env = "BANDITD_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

impl DataDir {
    pub(crate) fn path(&self) -> anyhow::Result<PathBuf> {
        let usual = || Some(dirs::data_local_dir()?.join("banditd"));
        self.data_dir.clone().or_else(usual).context("you have no home directory; give --data-dir")
    }
}

fn address(text: &str) -> anyhow::Result<SocketAddr> {
    let found = std::net::ToSocketAddrs::to_socket_addrs(text).ok().and_then(Iterator::min);
    found.context("expected a host and a port, such as 127.0.0.1:7400 or 0.0.0.0:7400")
}

/// In the form that browsers send.
fn origin(text: &str) -> anyhow::Result<HeaderValue> {
    let origin = text.trim().trim_end_matches('/').to_lowercase();
    let is_bare = origin.split_once("://").is_some_and(|(_, host)| !host.contains(['/', '*']));
    anyhow::ensure!(is_bare, "expected a scheme and a host, such as https://shop.example");
    Ok(origin.parse()?)
}
