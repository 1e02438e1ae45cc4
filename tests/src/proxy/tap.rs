//! A proxy for one port, which can hold bytes back, delay them, drop its connections and refuse new ones.
//!
//! Like a network, it never loses bytes from the middle of a connection: what is held arrives late or not at all.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::Caller;
use crate::Port;

const CHUNK_BYTES: usize = 64 << 10;
/// For each direction of each connection.
const CHUNKS_MAX: usize = 256;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime"));

/// What becomes of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Until the rule changes.
    Held,
    Delayed(Duration),
    /// This many pass, and the rule is asked about the rest.
    Part(usize),
    /// The connection ends here.
    HangUp,
}

/// Bytes on their way. None at all are the end of the connection.
pub struct Passage<'a> {
    pub caller: &'a Caller,
    /// Whether they go to the caller.
    pub is_answer: bool,
    pub bytes: &'a [u8],
}

type Rule = Arc<dyn Fn(&Passage) -> Flow + Send + Sync>;

struct Shared {
    target: SocketAddr,
    rule: watch::Sender<Rule>,
    resets: watch::Sender<()>,
    connections: AtomicUsize,
    hindered: AtomicU64,
}

pub struct Tap {
    shared: Arc<Shared>,
    listening: Option<JoinHandle<()>>,
    port: Port,
}

impl Tap {
    pub fn to(target: SocketAddr) -> Self {
        let shared = Shared {
            target,
            rule: watch::Sender::new(Arc::new(|_| Flow::Open)),
            resets: watch::Sender::new(()),
            connections: AtomicUsize::new(0),
            hindered: AtomicU64::new(0),
        };
        let mut proxy = Self { shared: shared.into(), listening: None, port: Port::reserve() };
        proxy.listen();
        proxy
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Decides on all bytes from now on, and on those that are held.
    pub fn shape(&self, rule: impl Fn(&Passage) -> Flow + Send + Sync + 'static) {
        self.shared.rule.send_replace(Arc::new(rule));
    }

    pub fn open(&self) {
        self.shape(|_| Flow::Open);
    }

    /// Drops every connection, with whatever it has held back.
    pub fn reset(&self) {
        self.shared.resets.send_replace(());
    }

    /// Refuses new connections, as the port of a dead process does. Blocks until the port is closed.
    pub fn refuse(&mut self) {
        if let Some(listening) = self.listening.take() {
            listening.abort();
            RUNTIME.block_on(listening).ok();
        }
    }

    /// Takes them again.
    pub fn listen(&mut self) {
        let (address, shared) = (self.address(), self.shared.clone());
        self.listening.get_or_insert_with(|| {
            let listener = std::net::TcpListener::bind(address).expect("a reserved port is free");
            listener.set_nonblocking(true).expect("O_NONBLOCK");
            RUNTIME.spawn(async move {
                let listener = TcpListener::from_std(listener).expect("a runtime with I/O");
                loop {
                    let Ok((stream, from)) = listener.accept().await else { continue };
                    shared.connections.fetch_add(1, Relaxed);
                    let caller = Caller::new(from, address);
                    tokio::spawn(serve(stream, caller, shared.resets.subscribe(), shared.clone()));
                }
            })
        });
    }

    /// How many it has taken.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Relaxed)
    }

    /// How often bytes have been held or delayed since the last call.
    pub fn take_hindered(&self) -> u64 {
        self.shared.hindered.swap(0, Relaxed)
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.listening.iter().for_each(JoinHandle::abort);
        self.reset();
    }
}

async fn serve(
    mut near: TcpStream,
    caller: Caller,
    mut resets: watch::Receiver<()>,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let mut far = TcpStream::connect(shared.target).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    tokio::select! {
        biased;
        _ = resets.changed() => Ok(()),
        ended = carry(from_near, to_far, &caller, false, &shared) => ended,
        ended = carry(from_far, to_near, &caller, true, &shared) => ended,
    }
}

/// Returns once the end of the connection has passed.
async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    caller: &Caller,
    is_answer: bool,
    shared: &Shared,
) -> io::Result<()> {
    let (arrivals, mut chunks) = mpsc::channel(CHUNKS_MAX);
    let read = async {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let count = from.read(&mut buffer).await.unwrap_or(0);
            if arrivals.send((Instant::now(), buffer[..count].to_vec())).await.is_err() || count == 0 {
                return std::future::pending().await;
            }
        }
    };
    let write = async {
        let mut rules = shared.rule.subscribe();
        while let Some((arrived, chunk)) = chunks.recv().await {
            let mut bytes = &chunk[..];
            loop {
                let rule = rules.borrow_and_update().clone();
                let flow = rule(&Passage { caller, is_answer, bytes });
                shared.hindered.fetch_add(matches!(flow, Flow::Held | Flow::Delayed(_)).into(), Relaxed);
                match flow {
                    Flow::Open => break,
                    Flow::HangUp => return Ok(()),
                    Flow::Delayed(delay) => break sleep_until(arrived + delay).await,
                    Flow::Held => rules.changed().await.map_err(io::Error::other)?,
                    Flow::Part(count) => {
                        to.write_all(&bytes[..count]).await?;
                        bytes = &bytes[count..];
                    }
                }
            }
            if chunk.is_empty() {
                break;
            }
            to.write_all(bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        never = read => never,
        ended = write => ended,
    }
}
