//! Sending webhooks, signed as Standard Webhooks specifies.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{StatusCode, Uri};
use http_body_util::Full;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use ring::hmac;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::{Config, tls};
use crate::engine::Engine;
use crate::engine::admin::Outbox;
use crate::store::schema::Notice;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failure starts at one second, and doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A webhook that is refused this often as a bad request must not hold up the later ones.
const MOST_REFUSALS: u32 = 8;

#[derive(Clone)]
pub struct Webhooks {
    urls: Vec<Uri>,
    key: hmac::Key,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Webhooks {
    /// `None` if there is no receiver. No error shows a URL, since one of Slack's is a secret.
    pub fn new(config: &Config) -> anyhow::Result<Option<Self>> {
        if config.webhook_url.is_empty() {
            return Ok(None);
        }
        let parse = |url: &String| {
            url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        };
        let urls: Vec<Uri> = config
            .webhook_url
            .iter()
            .map(parse)
            .collect::<Option<_>>()
            .context("--webhook-url must be an http:// or https:// URL")?;
        let secret = config
            .webhook_secret
            .as_deref()
            .map(|secret| STANDARD.decode(secret.trim().trim_start_matches("whsec_")));
        let secret = secret.and_then(Result::ok).unwrap_or_default();
        ensure!(
            secret.len() >= 24,
            "--webhook-url needs BANDITD_WEBHOOK_SECRET: at least 24 bytes in base64, as from `echo whsec_$(openssl rand -base64 32)`"
        );
        let builder = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?;
        let builder = match urls.iter().any(|url| url.scheme_str() == Some("https")) {
            true => builder
                .with_native_roots()
                .context("there are no certificates to check a receiver of webhooks by")?,
            false => builder.with_root_certificates(RootCertStore::empty()),
        };
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(builder.with_no_client_auth())
            .https_or_http()
            .enable_http1()
            .build();
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Ok(Some(Self { urls, key: hmac::Key::new(hmac::HMAC_SHA256, &secret), client }))
    }

    /// Each receiver has a task of its own, so a dead one holds up no other.
    pub async fn start(mut self, engine: &Arc<Engine>) -> crate::base::Result<()> {
        self.urls.sort_by_key(Uri::to_string);
        self.urls.dedup();
        for url in &self.urls {
            let outbox = Outbox::open(engine.clone(), &url.to_string()).await?;
            engine.spawn(self.clone().deliver(engine.clone(), outbox, url.clone()));
        }
        Ok(())
    }

    async fn deliver(self, engine: Arc<Engine>, outbox: Outbox, url: Uri) {
        let (mut current, mut failures, mut refusals) = (None, 0, 0);
        loop {
            let Ok(Some((number, notice))) = outbox.next().await else {
                tokio::time::sleep(LOOK_EVERY).await;
                continue;
            };
            if current.replace(number) != Some(number) {
                (failures, refusals) = (0, 0);
            }
            let answer = self.send(&url, notice, engine.now().0 / 1_000).await;
            let is_refusal = |status: &StatusCode| {
                status.is_client_error() && !matches!(status.as_u16(), 408 | 429)
            };
            refusals += u32::from(answer.as_ref().is_ok_and(is_refusal));
            let is_delivered = answer.as_ref().is_ok_and(StatusCode::is_success);
            if !is_delivered {
                let cause =
                    answer.map_or_else(|error| format!("{error:#}"), |status| status.to_string());
                let next =
                    if refusals < MOST_REFUSALS { "will be sent again" } else { "is given up" };
                tracing::warn!(
                    "a webhook to {} failed, and {next}: {cause}",
                    url.host().unwrap_or_default()
                );
            }
            let is_done = is_delivered || refusals >= MOST_REFUSALS;
            if !is_done || outbox.finish(number).await.is_err() {
                tokio::time::sleep(LONGEST_PAUSE.min(Duration::from_secs(1 << failures.min(10))))
                    .await;
                failures += 1;
            }
        }
    }

    async fn send(
        &self,
        url: &Uri,
        Notice { id, body, .. }: Notice,
        seconds: i64,
    ) -> anyhow::Result<StatusCode> {
        let id = format!("msg_{id:016x}");
        let signature = hmac::sign(&self.key, format!("{id}.{seconds}.{body}").as_bytes());
        let request = http::Request::post(url)
            .header(http::header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", format!("v1,{}", STANDARD.encode(signature)))
            .body(body.into())?;
        Ok(tokio::time::timeout(ANSWER_TIMEOUT, self.client.request(request)).await??.status())
    }
}
