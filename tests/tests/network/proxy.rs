//! A way to some nodes' bridge ports that a test can break.

use std::net::{Ipv4Addr, SocketAddr};

use ferrymq_tests::Cluster;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::rig;

pub struct Proxy {
    /// Leads to the broker through the proxy.
    pub uri: String,
    /// Counts the connections that have been taken.
    dialed: watch::Sender<usize>,
    muted: watch::Sender<bool>,
    cuts: watch::Sender<()>,
    _runtime: Runtime,
}

impl Proxy {
    pub fn to(broker: &Cluster) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (dialed, muted, cuts) =
            (watch::Sender::new(0), watch::Sender::new(false), watch::Sender::new(()));
        let uri = rig::failover(broker.nodes().iter().map(|node| {
            let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
            let (address, target) = (listener.local_addr().unwrap(), node.grpc);
            let (dialed, muted, cuts) = (dialed.clone(), muted.clone(), cuts.clone());
            runtime.spawn(async move {
                loop {
                    let (caller, _) = listener.accept().await.unwrap();
                    dialed.send_modify(|count| *count += 1);
                    tokio::spawn(carry(caller, target, muted.subscribe(), cuts.subscribe()));
                }
            });
            address
        }));
        Self { uri, dialed, muted, cuts, _runtime: runtime }
    }

    pub fn connections(&self) -> usize {
        *self.dialed.borrow()
    }

    /// From now on messages reach the broker, and its answers are held back.
    pub fn mute(&self) {
        self.muted.send_replace(true);
    }

    /// Drops every connection with whatever it has held back, and lets new ones work.
    pub fn cut(&self) {
        self.cuts.send_replace(());
        self.muted.send_replace(false);
    }
}

async fn carry(
    mut caller: TcpStream,
    target: SocketAddr,
    mut muted: watch::Receiver<bool>,
    mut cuts: watch::Receiver<()>,
) -> io::Result<()> {
    let mut node = TcpStream::connect(target).await?;
    caller.set_nodelay(true)?;
    node.set_nodelay(true)?;
    let ((mut from_caller, mut to_caller), (mut from_node, mut to_node)) = (caller.split(), node.split());
    let answers = async {
        let mut buffer = vec![0; 64 << 10];
        while let read @ 1.. = from_node.read(&mut buffer).await? {
            muted.wait_for(|muted| !muted).await.map_err(io::Error::other)?;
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
