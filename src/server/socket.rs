//! How much of a connection is read at a time, and how its answers are written.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};

/// After this many bytes, the requests that have been read run before more are read. In overload the
/// others then wait in the system's buffers, where they cost nothing.
const BYTES_AT_A_TIME: u64 = 4 << 10;

pub struct Socket<S>(Take<S>);

impl<S: AsyncRead> Socket<S> {
    pub fn new(stream: S) -> Self {
        Self(stream.take(BYTES_AT_A_TIME))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = if self.0.limit() > 0 {
            Pin::new(&mut self.0).poll_read(context, buffer)
        } else {
            context.waker().wake_by_ref();
            Poll::Pending
        };
        if read.is_pending() {
            self.0.set_limit(BYTES_AT_A_TIME);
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
        Pin::new(self.0.get_mut()).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.0.get_mut()).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.0.get_mut()).poll_shutdown(context)
    }
}
