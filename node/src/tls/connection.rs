//! A caller's connection, which reads the same with TLS and without.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use ferrymq_cluster::relay::Client;
use ferrymq_host::Socket;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tracing::warn;

use super::certificate;

/// The first byte of a handshake. None of our protocols begins with it.
pub(super) const HANDSHAKE: u8 = 0x16;

pub struct Connection {
    socket: Socket,
    /// Until a plain connection's first bytes: who is calling, and on which listener.
    unheard: Option<(SocketAddr, &'static str)>,
    /// It began a handshake on a plain port, and reads as closed from then on.
    is_refused: bool,
}

impl Connection {
    pub(super) fn plain(stream: TcpStream, peer: SocketAddr, listener: &'static str) -> (Self, Client) {
        (
            Self { socket: Box::new(stream), unheard: Some((peer, listener)), is_refused: false },
            Client::without_tls(peer, listener),
        )
    }

    pub(super) fn secured(stream: TlsStream<TcpStream>, peer: SocketAddr, listener: &str) -> (Self, Client) {
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let certified: Option<Arc<str>> = shown.and_then(certificate::common_name);
        let client = Client { address: peer, protocol: listener.to_owned(), tls: true, certified };
        (Self { socket: Box::new(stream), unheard: None, is_refused: false }, client)
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.is_refused {
            return Poll::Ready(Ok(()));
        }
        let start = buf.filled().len();
        match ready!(Pin::new(&mut self.socket).poll_read(cx, buf)) {
            // Many clients hang up without TLS's farewell, and every protocol here notices a frame that is cut short.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            result => result?,
        }
        if let Some((peer, listener)) = self.unheard.take()
            && buf.filled()[start..].starts_with(&[HANDSHAKE, 3])
        {
            warn!(%peer, "closed a connection: it began a TLS handshake, but listen.{listener} has no TLS; set up [tls], or use a URL without TLS");
            buf.set_filled(start);
            self.is_refused = true;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
