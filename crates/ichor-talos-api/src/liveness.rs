//! Detects whether a stream is still receiving data.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;

use crate::ConnectError;
use crate::handshake::from_io;

/// The outcome of the latest read, once there has been one.
pub(crate) type Heard = watch::Receiver<Option<Result<(), ConnectError>>>;

/// A stream that reports each read.
pub(crate) struct Overheard<S> {
    stream: S,
    report: watch::Sender<Option<Result<(), ConnectError>>>,
}

impl<S> Overheard<S> {
    pub(crate) fn new(stream: S) -> (Self, Heard) {
        let (report, heard) = watch::channel(None);
        (Self { stream, report }, heard)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Overheard<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        match &result {
            Ok(()) if buffer.filled().len() == before => {}
            Ok(()) => drop(self.report.send_replace(Some(Ok(())))),
            Err(error) => drop(self.report.send_replace(Some(Err(from_io(error))))),
        }
        Poll::Ready(result)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Overheard<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
