//! Takes TCP connections, no more at a time than a limit allows, and outlasts errors in taking them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;

use crate::config::Address;

/// After a failover every client of the broker arrives at once.
const BACKLOG: u32 = 4096;
/// Connections taken before waiting for their tasks to start.
const BURST: u32 = 4;
/// TCP keep-alive finds a client that has vanished without a word in a minute, even if it asked for no heart-beats.
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(30);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEP_ALIVE_PROBES: u32 = 3;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const PAUSE_BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; {} {key}", remedy(source))]
pub struct BindError {
    key: &'static str,
    address: Address,
    source: io::Error,
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => "stop the program that has this port, or choose another in",
        io::ErrorKind::PermissionDenied => "choose a port above 1023 in",
        _ => "put an address of this machine in",
    }
}

/// Listens on the address that the configuration gives under `key`.
pub async fn bind(key: &'static str, address: &Address) -> Result<TcpListener, BindError> {
    let listen = async {
        // For a name with addresses of both families, IPv4 is what Java clients try.
        let resolved = lookup_host(address.to_string()).await?.min_by_key(SocketAddr::is_ipv6);
        let resolved = resolved.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(resolved)?;
        socket.listen(BACKLOG)
    };
    listen.await.map_err(|source| BindError { key, address: address.clone(), source })
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_tcp_keepidle(stream, KEEP_ALIVE_AFTER)?;
    sockopt::set_tcp_keepintvl(stream, KEEP_ALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(stream, KEEP_ALIVE_PROBES)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}

/// Counts connections against a limit.
pub struct Admission {
    /// What the limit is called in a warning.
    name: &'static str,
    pub limit: u32,
    places: Arc<Semaphore>,
    last_warning: Mutex<Option<Instant>>,
    taken: AtomicU32,
}

/// Held for as long as its connection lasts.
pub type Place = OwnedSemaphorePermit;

impl Admission {
    pub fn new(name: &'static str, limit: u32) -> Self {
        Self {
            name,
            limit,
            places: Arc::new(Semaphore::new(limit as usize)),
            last_warning: None.into(),
            taken: 0.into(),
        }
    }

    /// The next connection that there is room for; others are closed unanswered. Cancel-safe.
    pub async fn accept(&self, listener: &TcpListener) -> (TcpStream, SocketAddr, Place) {
        self.pace().await;
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    if let Some(place) = self.admit(peer)
                        && tune(&stream).is_ok()
                    {
                        return (stream, peer, place);
                    }
                }
                Err(error) => {
                    if self.may_warn() {
                        warn!(%error, "cannot accept connections; trying again");
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    /// Leaves a crowd in the kernel's backlog. In the runtime's queue, the heartbeats would wait behind it.
    pub async fn pace(&self) {
        if self.taken.fetch_add(1, Ordering::Relaxed) % BURST == BURST - 1 {
            // By yielding, it passes through a worker's own queue as well as the shared one.
            tokio::spawn(tokio::task::yield_now()).await.ok();
        }
    }

    pub fn admit(&self, peer: SocketAddr) -> Option<Place> {
        let place = self.places.clone().try_acquire_owned().ok();
        if place.is_none() && self.may_warn() {
            warn!(%peer, "turning connections away: {} are open, which is {}", self.limit, self.name);
        }
        place
    }

    pub fn open(&self) -> usize {
        self.limit as usize - self.places.available_permits()
    }

    /// Resolves when every connection has ended. Meanwhile none is admitted.
    pub async fn emptied(&self) {
        drop(self.places.acquire_many(self.limit).await);
    }

    fn may_warn(&self) -> bool {
        let mut last = self.last_warning.lock();
        let due = last.is_none_or(|last| last.elapsed() >= PAUSE_BETWEEN_WARNINGS);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}
