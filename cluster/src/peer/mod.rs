//! Connections between the nodes of one broker.
//!
//! Every connection to a peer port is made by [`dial`] and taken by [`accept`], and is a [`PeerStream`] from then
//! on. It opens with eight bytes that say what it is for.

mod gate;

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ferrymq_host::{Host, Socket};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;

pub(crate) use gate::{FORMAT_LEVEL, Gate, Refusal};

/// Covers name resolution and the TCP handshake.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a caller may take to say what it wants.
pub(crate) const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// What a connection carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The gRPC service of `peer.proto`.
    Calls,
    /// One relayed client.
    Relay,
}

impl Purpose {
    fn preface(self) -> &'static [u8; 8] {
        match self {
            Purpose::Calls => b"FERRYMQG",
            Purpose::Relay => b"FERRYMQR",
        }
    }
}

/// A byte stream to another node.
#[derive(Debug)]
pub struct PeerStream(Socket);

/// Connects to `address` ("host:port"), resolving the name afresh.
pub(crate) async fn dial(host: &Host, address: &str, purpose: Purpose) -> io::Result<PeerStream> {
    let mut socket = timeout(DIAL_TIMEOUT, host.dial(address)).await??;
    socket.write_all(purpose.preface()).await?;
    Ok(PeerStream(socket))
}

/// Learns what a connection that arrived at the peer port is for. `None` if it ended without saying, as a port
/// check does.
pub(crate) async fn accept(
    mut socket: Socket,
    from: SocketAddr,
) -> Result<Option<(Purpose, PeerStream)>, Refusal> {
    let mut preface = [0; 8];
    let greeted = timeout(GREETING_TIMEOUT, socket.read_exact(&mut preface)).await;
    if !matches!(greeted, Ok(Ok(_))) {
        return Ok(None);
    }
    match [Purpose::Calls, Purpose::Relay].into_iter().find(|purpose| *purpose.preface() == preface) {
        Some(purpose) => Ok(Some((purpose, PeerStream(socket)))),
        None => Err(Refusal::NotAPeer(from.ip())),
    }
}

impl AsyncRead for PeerStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for PeerStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
