//! Connections between nodes, and between brokers.

use std::fmt::Debug;
use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::Host;

pub trait Stream: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin> Stream for S {}

pub type Socket = Box<dyn Stream>;

fn without_delay(socket: TcpStream) -> io::Result<Socket> {
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}

impl Host {
    /// Connects to "host:port", resolving the name afresh.
    pub async fn dial(&self, address: &str) -> io::Result<Socket> {
        match &self.0 {
            None => without_delay(TcpStream::connect(address).await?),
            Some(simulator) => simulator.dial(address).await,
        }
    }
}

pub enum Listener {
    Tcp(TcpListener),
    Simulated(mpsc::Receiver<(Socket, SocketAddr)>),
}

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        Self::Tcp(listener)
    }
}

impl Listener {
    pub async fn accept(&mut self) -> io::Result<(Socket, SocketAddr)> {
        match self {
            Self::Tcp(listener) => {
                let (socket, from) = listener.accept().await?;
                Ok((without_delay(socket)?, from))
            }
            Self::Simulated(callers) => callers.recv().await.ok_or(io::ErrorKind::NotConnected.into()),
        }
    }
}
