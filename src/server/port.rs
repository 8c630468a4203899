//! Accepting connections, and serving each until it is idle or the server drains.

use std::net::IpAddr;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

use tokio_util::task::TaskTracker;

use super::Config;
use super::connections::{Connections, Place, StreamExecutor};
use super::gate::Gate;
use super::socket::Socket;
use super::tls::Tls;
use super::workers::Workers;
use crate::api::Audience;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Any stranger can make each of their connections hold this much.
const HEADER_BYTES: usize = 16 << 10;

pub struct Port {
    gate: Arc<Gate>,
    audiences: &'static [Audience],
    max_streams: u32,
    tls: Option<Tls>,
    idle_timeout: Duration,
    connections: Arc<Connections>,
}

impl Port {
    pub fn new(
        config: &Config,
        gate: Arc<Gate>,
        tls: Option<Tls>,
        audiences: &'static [Audience],
    ) -> Self {
        let connections = Connections::new(config.max_connections.get() as usize);
        let (max_streams, idle_timeout) = (config.max_streams.get(), *config.idle_timeout);
        Self { gate, audiences, max_streams, tls, idle_timeout, connections }
    }

    fn http(&self, place: &Place) -> auto::Builder<StreamExecutor> {
        let mut http = auto::Builder::new(place.executor());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(self.idle_timeout)
            .max_buf_size(HEADER_BYTES);
        http.http2()
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .initial_stream_window_size(256 << 10)
            .max_send_buf_size(128 << 10)
            .max_concurrent_streams(self.max_streams)
            .keep_alive_interval(Duration::from_secs(60));
        http
    }

    pub async fn accept(
        self: Arc<Self>,
        listener: TcpListener,
        workers: Arc<Workers>,
        tasks: TaskTracker,
    ) {
        loop {
            // A socket belongs to the runtime that polls it, so it travels in its plain form.
            match listener.accept().await.and_then(|(stream, peer)| Ok((stream.into_std()?, peer)))
            {
                Ok((stream, peer)) => {
                    let (port, place) = (self.clone(), self.connections.admit(peer.ip()).await);
                    let serve = async move {
                        let served = place.evicted().run_until_cancelled(port.open(
                            stream,
                            peer.ip(),
                            &place,
                        ));
                        if let Some(Err(error)) = served.await {
                            tracing::debug!("the connection from {peer} failed: {error}");
                        }
                    };
                    tasks.spawn_on(serve, workers.next());
                }
                // The system's limit on open files can be lower than ours.
                Err(error)
                    if Errno::from_io_error(&error) == Some(Errno::MFILE)
                        && self.connections.evict() =>
                {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn open(
        &self,
        stream: std::net::TcpStream,
        peer: IpAddr,
        place: &Place,
    ) -> Result<(), tower::BoxError> {
        // With Nagle's algorithm an answer can wait 40 ms for an acknowledgement.
        stream.set_nodelay(true)?;
        let stream = TcpStream::from_std(stream)?;
        match &self.tls {
            Some(tls) => {
                let stream = tokio::time::timeout(
                    HANDSHAKE_TIMEOUT,
                    Box::pin(tls.acceptor().accept(stream)),
                )
                .await??;
                // Boxed, so that a connection without TLS does not carry its state.
                Box::pin(self.serve(stream, peer, place)).await
            }
            None => self.serve(stream, peer, place).await,
        }
    }

    async fn serve<S>(&self, stream: S, peer: IpAddr, place: &Place) -> Result<(), tower::BoxError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (is_used, audiences) = (AtomicBool::new(false), self.audiences);
        let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
            is_used.store(true, Relaxed);
            let request = request.map(tonic::body::Body::new);
            place.note_request(|| self.gate.has_secret_key(&request));
            self.gate.answer(request, peer, audiences)
        });
        let http = self.http(place);
        let mut connection = std::pin::pin!(
            http.serve_connection(TokioIo::new(Socket::new(stream, self.gate.clone())), service)
        );
        let idleness = async {
            tokio::time::sleep(self.idle_timeout).await;
            while is_used.swap(false, Relaxed) {
                tokio::time::sleep(self.idle_timeout).await;
            }
        };
        tokio::select! { biased;
            served = &mut connection => return served,
            _ = self.gate.draining.run_until_cancelled(idleness) => {}
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}
