//! A way to some ports that a test can break.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::sync::{oneshot, watch};

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Open,
    Muted,
    Shut,
}

pub struct Proxy {
    /// Each leads to the target in the same place.
    pub addresses: Vec<SocketAddr>,
    /// Counts the connections that have been taken.
    dialed: watch::Sender<usize>,
    flow: watch::Sender<Flow>,
    cuts: watch::Sender<()>,
    /// Dropping it ends the proxy's thread.
    _running: oneshot::Sender<()>,
}

impl Proxy {
    pub fn to(targets: impl IntoIterator<Item = SocketAddr>) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (dialed, flow, cuts) =
            (watch::Sender::new(0), watch::Sender::new(Flow::Open), watch::Sender::new(()));
        let addresses = Vec::from_iter(targets.into_iter().map(|target| {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            listener.set_nonblocking(true).unwrap();
            let address = listener.local_addr().unwrap();
            let (dialed, flow, cuts) = (dialed.clone(), flow.clone(), cuts.clone());
            runtime.spawn(async move {
                let listener = TcpListener::from_std(listener).unwrap();
                loop {
                    let (caller, _) = listener.accept().await.unwrap();
                    dialed.send_modify(|count| *count += 1);
                    tokio::spawn(carry(caller, target, flow.subscribe(), cuts.subscribe()));
                }
            });
            address
        }));
        let (running, dropped) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(dropped));
        Self { addresses, dialed, flow, cuts, _running: running }
    }

    pub fn connections(&self) -> usize {
        *self.dialed.borrow()
    }

    /// From now on messages reach the broker, and its answers are held back.
    pub fn mute(&self) {
        self.flow.send_replace(Flow::Muted);
    }

    /// Drops every connection, and hangs up on new ones.
    pub fn shut(&self) {
        self.flow.send_replace(Flow::Shut);
        self.cuts.send_replace(());
    }

    /// Drops every connection with whatever it has held back, and lets new ones work.
    pub fn cut(&self) {
        self.cuts.send_replace(());
        self.flow.send_replace(Flow::Open);
    }
}

async fn carry(
    mut caller: TcpStream,
    target: SocketAddr,
    mut flow: watch::Receiver<Flow>,
    mut cuts: watch::Receiver<()>,
) -> io::Result<()> {
    if *flow.borrow() == Flow::Shut {
        return Ok(());
    }
    let mut node = TcpStream::connect(target).await?;
    caller.set_nodelay(true)?;
    node.set_nodelay(true)?;
    let ((mut from_caller, mut to_caller), (mut from_node, mut to_node)) = (caller.split(), node.split());
    let answers = async {
        let mut buffer = vec![0; 64 << 10];
        while let read @ 1.. = from_node.read(&mut buffer).await? {
            flow.wait_for(|flow| *flow == Flow::Open).await.map_err(io::Error::other)?;
            to_caller.write_all(&buffer[..read]).await?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        _ = cuts.changed() => Ok(()),
        ended = io::copy(&mut from_caller, &mut to_node) => ended.map(drop),
        ended = answers => ended,
    }
}
