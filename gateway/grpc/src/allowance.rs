//! Bounds what a connection can make the node buffer before anybody has logged in on it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

/// Twice what one call may send, so that such a call gets its own refusal.
const BYTES_BEFORE_LOGIN: usize = 2 << 20;

/// Stops reading at the limit. It does not fail, since a client may send on without waiting for its login's answer.
pub(crate) struct Allowance<R> {
    read: R,
    left: usize,
    lifted: Arc<AtomicBool>,
}

impl<R> Allowance<R> {
    /// Whoever sets `lifted` must poll the connection again.
    pub fn new(read: R, lifted: Arc<AtomicBool>) -> Self {
        Self { read, left: BYTES_BEFORE_LOGIN, lifted }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Allowance<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.left == 0 && !self.lifted.load(Ordering::Relaxed) {
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.read).poll_read(context, buffer))?;
        self.left = self.left.saturating_sub(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}
