//! The server's certificate, which is read again when its files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The certificate chain's, and the key's.
type Pair<T> = [T; 2];

#[derive(Clone)]
pub struct Tls(Arc<ArcSwap<ServerConfig>>);

impl Tls {
    /// Also returns the task that keeps it up to date.
    pub fn load(
        certificate: &Path,
        key: &Path,
    ) -> anyhow::Result<(Self, impl Future<Output = ()> + use<>)> {
        let paths = [certificate, key].map(PathBuf::from);
        let files = read(&paths)?;
        let tls = Self(Arc::new(ArcSwap::from_pointee(configure(&paths, &files)?)));
        Ok((tls.clone(), tls.follow(paths, files)))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.load_full().into()
    }

    /// A pair that does not fit, as when only one file has been renewed yet, leaves the old one in use.
    async fn follow(self, paths: Pair<PathBuf>, mut seen: Pair<Vec<u8>>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let Some(files) = read(&paths).ok().filter(|files| *files != seen) else { continue };
            match configure(&paths, &files) {
                Ok(config) => {
                    self.0.store(Arc::new(config));
                    tracing::info!("serving the renewed certificate");
                }
                Err(error) => tracing::warn!("the old certificate stays in use: {error:#}"),
            }
            seen = files;
        }
    }
}

fn read([certificate, key]: &Pair<PathBuf>) -> anyhow::Result<Pair<Vec<u8>>> {
    let read = |path: &Path| {
        std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
    };
    Ok([read(certificate)?, read(key)?])
}

#[allow(
    deprecated,
    reason = "the other provider adds post-quantum key exchange, and minutes to a build"
)]
pub fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn configure(paths: &Pair<PathBuf>, [chain, key]: &Pair<Vec<u8>>) -> anyhow::Result<ServerConfig> {
    let chain = (CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>())
        .with_context(|| format!("cannot read the certificate {}", paths[0].display()))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .with_context(|| format!("cannot read the key {}", paths[1].display()))?;

    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    let mut config = config.context("--tls-cert and --tls-key are no usable pair")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}
