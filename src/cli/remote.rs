//! Reaching a server, with the right key.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use crate::api::keys::{self};
use crate::base::Role;
use crate::proto::decision_service_client::DecisionServiceClient;
use crate::proto::experiment_service_client::ExperimentServiceClient;
use crate::server::DataDir;

const LOCAL: &str = "http://127.0.0.1:7400";

pub type AuthorizedChannel = InterceptedService<Channel, Bearer>;
pub type Experiments = ExperimentServiceClient<AuthorizedChannel>;
pub type Decisions = DecisionServiceClient<AuthorizedChannel>;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Remote {
    /// The server's URL [default: http://127.0.0.1:7400]
    #[arg(long, env = "BANDITD_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// Its key [default: from BANDITD_ADMIN_KEY and its like, or for a local server, the data directory]
    #[arg(long, env = "BANDITD_KEY", hide_env_values = true)]
    key: Option<String>,
    /// Trusts this PEM certificate for https, besides the system's
    #[arg(long, env = "BANDITD_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    #[command(flatten)]
    data: DataDir,
}

#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

impl Remote {
    /// `role` is the least that the command needs.
    pub async fn connect(&self, role: Role) -> Result<AuthorizedChannel> {
        let url = self.server.as_deref().unwrap_or(LOCAL);
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let endpoint = Endpoint::from_shared(url.clone())
            .with_context(|| format!("--server {url} is no URL"))?;
        let mut endpoint = endpoint
            .connect_timeout(Duration::from_secs(5))
            .http2_keep_alive_interval(Duration::from_secs(15));
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost"
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified());
        if url.starts_with("https:") {
            let read = |path| {
                std::fs::read(path).context("cannot read --ca-cert").map(Certificate::from_pem)
            };
            let own = self.ca_cert.as_ref().map(read).transpose()?;
            endpoint = endpoint
                .tls_config(ClientTlsConfig::new().with_native_roots().ca_certificates(own))?;
        }
        let channel = endpoint.connect().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow::anyhow!("no server answers at {url} ({cause}); start one with `banditd serve`, or give --server")
        })?;
        let bearer = format!("Bearer {}", self.key(role, is_local)?)
            .parse()
            .context("the key holds odd characters")?;
        Ok(InterceptedService::new(channel, Bearer(bearer)))
    }

    fn key(&self, role: Role, is_local: bool) -> Result<String> {
        let roles = [Role::Admin, role];
        let given =
            self.key.clone().or_else(|| roles.into_iter().flat_map(keys::from_environment).next());
        // The keys of this machine's server are not for any other host to see.
        let stored = || {
            let mut keys = keys::read(&self.data.path().ok().filter(|_| is_local)?).ok()?;
            roles.iter().find_map(|role| keys.remove(role))
        };
        match given.or_else(stored) {
            Some(key) => Ok(key),
            None if is_local => bail!("no key was found; give the server's --data-dir, or --key"),
            None => bail!("a server on another host needs --key, or {}", role.variable()),
        }
    }

    pub async fn experiments(&self, role: Role) -> Result<Experiments> {
        Ok(experiments(self.connect(role).await?))
    }

    pub async fn decisions(&self) -> Result<Decisions> {
        Ok(Decisions::new(self.connect(Role::Server).await?))
    }
}

/// One experiment with a thousand large payloads is more than a client takes by default.
pub fn experiments(channel: AuthorizedChannel) -> Experiments {
    Experiments::new(channel).max_decoding_message_size(usize::MAX)
}

/// An error and its causes on one line, with a server's refusal in the server's words alone.
pub fn explain(error: &anyhow::Error) -> String {
    let word = |cause: &(dyn std::error::Error + 'static)| {
        cause
            .downcast_ref::<Status>()
            .map_or_else(|| cause.to_string(), |status| status.message().into())
    };
    error.chain().map(word).collect::<Vec<_>>().join(": ")
}
