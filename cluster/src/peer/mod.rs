//! Connections between the nodes of one broker.
//!
//! Every connection to a peer port is made by [`dial`] and taken by [`accept`], and is a [`PeerStream`] from then
//! on. It opens with what the [`Guard`] asks for, and then eight bytes that say what it is for.

mod gate;
mod guard;
mod levels;
mod sightings;

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ferrymq_host::Socket;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;

pub(crate) use gate::{Gate, Refusal};
pub use guard::{Guard, PeerTls, Secret};

/// Covers name resolution and the TCP handshake, and again what the guard asks for.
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

/// Whether nothing listens at `address`.
pub(crate) async fn is_refusing(gate: &Gate, address: &str) -> bool {
    let dialed = timeout(DIAL_TIMEOUT, gate.sightings.dial(&gate.host, address)).await;
    matches!(dialed, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Connects to `address` ("host:port"), resolving the name afresh. Logs a peer that fails the guard.
pub(crate) async fn dial(gate: &Gate, address: &str, purpose: Purpose) -> io::Result<PeerStream> {
    let mut socket = timeout(DIAL_TIMEOUT, gate.sightings.dial(&gate.host, address)).await??;
    let greeting = async {
        if let Some(tls) = &gate.guard.tls {
            socket = tls.connect(socket).await?;
        }
        if let Some(secret) = &gate.guard.secret {
            secret.offer(&mut socket).await?;
        }
        socket.write_all(purpose.preface()).await?;
        socket.flush().await.map(|()| PeerStream(socket))
    };
    timeout(DIAL_TIMEOUT, greeting).await?.inspect_err(|error| {
        if is_refusal(error) {
            gate.warn_once(format!("cannot use the peer at {address}: {error}"));
        }
    })
}

/// Any other error is a connection that broke.
fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

/// Learns what a connection that arrived at the peer port is for. `None` if it ended without saying, as a port
/// check does.
pub(crate) async fn accept(
    guard: &Guard,
    socket: Socket,
    from: SocketAddr,
) -> Result<Option<(Purpose, PeerStream)>, Refusal> {
    match timeout(GREETING_TIMEOUT, greet(guard, socket)).await {
        Ok(Ok(Some(greeted))) => Ok(Some(greeted)),
        Ok(Ok(None)) => Err(Refusal::NotAPeer(from.ip())),
        Ok(Err(error)) if is_refusal(&error) => Err(Refusal::Unproven(from.ip(), error.to_string())),
        _ => Ok(None),
    }
}

/// `None` for a caller that speaks another protocol.
async fn greet(guard: &Guard, mut socket: Socket) -> io::Result<Option<(Purpose, PeerStream)>> {
    if let Some(tls) = &guard.tls {
        socket = tls.accept(socket).await?;
    }
    let mut preface = [0; 8];
    socket.read_exact(&mut preface).await?;
    let purpose = |preface| [Purpose::Calls, Purpose::Relay].into_iter().find(|it| *it.preface() == preface);
    let mismatch = match (&guard.secret, &preface) {
        (_, [0x16, 0x03, ..]) => {
            "it speaks TLS, which this node's peer port does not; give every node the same [tls]"
        }
        (Some(secret), guard::SECRET_PREFACE) => {
            secret.demand(&mut socket).await?;
            socket.read_exact(&mut preface).await?;
            return Ok(purpose(preface).map(|purpose| (purpose, PeerStream(socket))));
        }
        (None, guard::SECRET_PREFACE) => {
            "it has a secret and this node none; give every node the same `ha.secret`"
        }
        (Some(_), _) if purpose(preface).is_some() => {
            "it has no secret; give every node the same `ha.secret`"
        }
        _ => return Ok(purpose(preface).map(|purpose| (purpose, PeerStream(socket)))),
    };
    Err(io::Error::new(io::ErrorKind::InvalidData, mismatch))
}

impl AsyncRead for PeerStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf).map(|read| match read {
            // A peer that hangs up without TLS's farewell reads as one without TLS would.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            read => read,
        })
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
