//! The node's count of the bytes in transit between its clients and the core.
//!
//! It has half of `limits.transit_bytes`, and the core has the other half for transactions. This half is in three
//! parts, so that no use can starve another: commands and small sends that are unfinished, large messages on their way
//! in, and large messages on their way out. Beside them each connection has [`ALLOWANCE_BYTES`] of its own for each
//! purpose, so its acknowledgements and small messages never wait for another connection.

mod pool;
mod review;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use ferrymq_core::command::ConnectionId;

use self::pool::Pool;
pub(crate) use self::pool::Share;
pub(crate) use self::review::Review;
use self::window::Lender;
pub(crate) use self::window::{Charge, Window};

/// Anything larger than this is a large message.
pub(crate) const ALLOWANCE_BYTES: usize = 64 << 10;

pub struct Transit {
    commands: Arc<Lender>,
    inbound: Arc<Pool>,
    outbound: Arc<Pool>,
    held: AtomicU64,
    dropped: AtomicU64,
}

/// One of the parts of the budget.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub part: &'static str,
    /// One message at a time may take this past the limit.
    pub bytes: u64,
    pub limit_bytes: u64,
}

impl Transit {
    pub(crate) fn new(transit_bytes: u64) -> Self {
        let sixteenth = usize::try_from(transit_bytes / 32).unwrap_or(usize::MAX / 32);
        Self {
            commands: Arc::new(Lender::new(6 * sixteenth)),
            inbound: Arc::new(Pool::new(5 * sixteenth, 5 * sixteenth / 2)),
            outbound: Arc::new(Pool::new(5 * sixteenth, 5 * sixteenth / 2)),
            held: 0.into(),
            dropped: 0.into(),
        }
    }

    pub(crate) fn open(&self, id: ConnectionId) -> Account {
        Account {
            window: Window::new(self.commands.clone()),
            inbound: Share::new(self.inbound.clone(), id),
            outbound: Share::new(self.outbound.clone(), id),
        }
    }

    pub fn usage(&self) -> [Usage; 3] {
        [
            ("commands", self.commands.usage()),
            ("receiving", self.inbound.usage()),
            ("delivering", self.outbound.usage()),
        ]
        .map(|(part, (bytes, limit))| Usage { part, bytes: bytes as u64, limit_bytes: limit as u64 })
    }

    /// Whether a large message from or for this connection waits for memory.
    pub fn keeps_waiting(&self, id: ConnectionId) -> bool {
        self.inbound.keeps_waiting(id) || self.outbound.keeps_waiting(id)
    }

    /// How many connections have waited for a second or more, for room in the broker or for memory.
    pub fn held_connections(&self) -> u64 {
        self.held.load(Ordering::Relaxed)
    }

    /// How many connections were dropped because they kept memory from others.
    pub fn dropped_connections(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }
}

/// What one connection has of the budget. Dropping it gives everything back.
pub(crate) struct Account {
    pub window: Window,
    pub inbound: Share,
    pub outbound: Share,
}

impl Account {
    /// Ends all waiting.
    pub fn close(&self) {
        self.window.close();
        self.inbound.close();
        self.outbound.close();
    }
}

/// Tells a gateway when it may read more from its client.
#[derive(Clone)]
pub struct Intake(pub(crate) Arc<Account>);

impl Intake {
    /// The most to read at once, since bytes are counted only after they have been read.
    pub const READ_BYTES_MAX: usize = 128 << 10;

    /// Call it before each read, with the bytes that have been read and are not yet part of a command. The time that
    /// it takes is not the client's silence.
    pub fn poll_room(&self, context: &mut Context, buffered: usize) -> Poll<()> {
        if buffered <= ALLOWANCE_BYTES {
            self.0.inbound.release();
            return Poll::Ready(());
        }
        // Once the link has ended nothing more is read, and the gateway closes the socket.
        if self.0.inbound.poll_resize(context, buffered) == Poll::Ready(true) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// See [`Self::poll_room`]. Cancel-safe.
    pub async fn room(&self, buffered: usize) {
        std::future::poll_fn(|context| self.poll_room(context, buffered)).await;
    }

    /// Whether [`Self::poll_room`] is keeping the gateway from reading.
    pub fn is_waiting(&self) -> bool {
        self.0.inbound.is_waiting()
    }

    /// Resolves every second while the client is not read. Write it something harmless then: a failed write is the
    /// only sign that it has gone. Cancel-safe.
    pub async fn probe_due(&self) {
        self.0.window.probe_due().await;
    }
}

/// Counts what has been written to a client's socket, which tells a slow reader from one that has stopped.
#[derive(Clone, Default)]
pub struct Written(Arc<AtomicU64>);

impl Written {
    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
