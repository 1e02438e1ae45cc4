//! The log that a node runs on, which also decides whether the node is master: its own disk, or a Raft group.

use ferrymq_cluster::raft;
use ferrymq_cluster::relay::Incoming;
use ferrymq_log::LogEvent;
use ferrymq_store::LocalLog;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::config::Config;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] ferrymq_store::Error),
    #[error(transparent)]
    RaftStart(#[from] raft::StartError),
    #[error(transparent)]
    Raft(#[from] raft::Failure),
}

pub enum Mastership {
    Standalone(LocalLog),
    Raft(raft::Node),
}

impl Mastership {
    /// Recovers the data directory into `events`. With peers, also gives the clients that they relay to this node.
    pub async fn open(
        config: &Config,
        peer_listener: Option<TcpListener>,
        events: mpsc::Sender<LogEvent>,
    ) -> Result<(Self, Option<mpsc::Receiver<Incoming>>), Error> {
        let Some((raft, listener)) = config.raft.as_ref().zip(peer_listener) else {
            return Ok((Self::Standalone(LocalLog::open(config.store.clone(), events).await?), None));
        };
        let settings = raft::Settings {
            peers: raft.peers.iter().map(|(name, address)| (name.clone(), address.to_string())).collect(),
            store: config.store.clone(),
            timeouts: raft.timeouts,
        };
        let (node, relayed) = raft::Node::start(settings, listener, events).await?;
        Ok((Self::Raft(node), Some(relayed)))
    }

    pub fn raft(&self) -> Option<&raft::Node> {
        match self {
            Self::Standalone(_) => None,
            Self::Raft(node) => Some(node),
        }
    }

    /// Resolves when the node cannot go on.
    pub async fn failed(&self) -> Error {
        match self {
            Self::Standalone(log) => log.store().failed().await.into(),
            Self::Raft(node) => node.failed().await.into(),
        }
    }

    /// Lets another node become master, if this one is and there is another.
    pub async fn hand_over(&self) {
        if let Some(node) = self.raft() {
            node.hand_over().await;
        }
    }

    pub async fn close(self) -> Result<(), Error> {
        match self {
            Self::Standalone(log) => log.shutdown().await?,
            Self::Raft(node) => node.shutdown().await,
        }
        Ok(())
    }
}
