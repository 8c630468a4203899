//! How much of a connection is read at a time, and how its answers are written.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::task::JoinHandle;

use super::gate::Gate;

/// After this many bytes, the requests that have been read get their turns before more are read. In
/// overload the others then wait in the system's buffers, where they cost nothing.
const BYTES_AT_A_TIME: u64 = 8 << 10;

pub struct Socket<S> {
    stream: Take<S>,
    gate: Arc<Gate>,
    /// A task, so that it gives up its place even if this connection stops reading.
    pause: Option<JoinHandle<()>>,
}

impl<S: AsyncRead> Socket<S> {
    pub fn new(stream: S, gate: Arc<Gate>) -> Self {
        Self { stream: stream.take(BYTES_AT_A_TIME), gate, pause: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, gate, pause } = self.get_mut();
        if stream.limit() == 0 {
            let _ = ready!(
                pause.get_or_insert_with(|| tokio::spawn(gate.clone().room())).poll_unpin(context)
            );
            *pause = None;
            stream.set_limit(BYTES_AT_A_TIME);
        }
        let read = Pin::new(&mut *stream).poll_read(context, buffer);
        if read.is_pending() {
            stream.set_limit(BYTES_AT_A_TIME);
        }
        read
    }
}

/// It takes no vectored writes. With those, h2 makes a system call for each answer of 256 bytes or more,
/// and without, it gathers answers of up to 1 KiB.
impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.stream.get_mut()).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_shutdown(context)
    }
}
