//! Accepting connections, and serving each until it is idle or the server drains.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::task::TaskTracker;

use super::Config;
use super::routes::Routes;
use super::workers::Workers;
use crate::api::Audience;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Port {
    routes: Arc<Routes>,
    audiences: &'static [Audience],
    http: auto::Builder<TokioExecutor>,
    tls: Option<TlsAcceptor>,
    idle_timeout: Duration,
    room: Arc<Semaphore>,
}

fn tls(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain =
        chain.with_context(|| format!("cannot read the certificate {}", certificate.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read the key {}", key.display()))?;
    #[allow(
        deprecated,
        reason = "the other provider adds post-quantum key exchange, and minutes to a build"
    )]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    let mut config = config.context("--tls-cert and --tls-key are no usable pair")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

impl Port {
    pub fn new(
        config: &Config,
        routes: Arc<Routes>,
        audiences: &'static [Audience],
    ) -> anyhow::Result<Self> {
        let (mut http, idle_timeout) =
            (auto::Builder::new(TokioExecutor::new()), *config.idle_timeout);
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(idle_timeout)
            .max_buf_size(64 << 10);
        http.http2()
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .max_concurrent_streams(config.max_streams.get())
            .keep_alive_interval(Duration::from_secs(60));
        let files = config.tls_cert.as_deref().zip(config.tls_key.as_deref());
        let tls = files.map(|(certificate, key)| tls(certificate, key)).transpose()?;
        let room = Arc::new(Semaphore::new(config.max_connections.get() as usize));
        Ok(Self { routes, audiences, http, tls, idle_timeout, room })
    }

    pub async fn accept(
        self: Arc<Self>,
        listener: TcpListener,
        workers: Arc<Workers>,
        connections: TaskTracker,
    ) {
        while let Ok(place) = self.room.clone().acquire_owned().await {
            // A socket belongs to the runtime that polls it, so it travels in its plain form.
            match listener.accept().await.and_then(|(stream, peer)| Ok((stream.into_std()?, peer)))
            {
                Ok((stream, peer)) => {
                    let port = self.clone();
                    let serve = async move {
                        if let Err(error) = port.open(stream, peer.ip()).await {
                            tracing::debug!("the connection from {peer} failed: {error}");
                        }
                        drop(place);
                    };
                    connections.spawn_on(serve, workers.next());
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn open(&self, stream: std::net::TcpStream, peer: IpAddr) -> Result<(), tower::BoxError> {
        // With Nagle's algorithm an answer can wait 40 ms for an acknowledgement.
        stream.set_nodelay(true)?;
        let stream = TcpStream::from_std(stream)?;
        match &self.tls {
            Some(tls) => {
                let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
                self.serve(stream, peer).await
            }
            None => self.serve(stream, peer).await,
        }
    }

    async fn serve<S>(&self, stream: S, peer: IpAddr) -> Result<(), tower::BoxError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (is_used, audiences) = (AtomicBool::new(false), self.audiences);
        let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
            is_used.store(true, Relaxed);
            self.routes.clone().answer(request.map(tonic::body::Body::new), peer, audiences)
        });
        let mut connection =
            std::pin::pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let idleness = async {
            tokio::time::sleep(self.idle_timeout).await;
            while is_used.swap(false, Relaxed) {
                tokio::time::sleep(self.idle_timeout).await;
            }
        };
        tokio::select! {
            served = &mut connection => return served,
            _ = self.routes.draining.run_until_cancelled(idleness) => {}
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}
