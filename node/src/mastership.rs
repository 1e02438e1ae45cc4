//! The log that a node runs on, which also decides whether the node is master: its own disk, a Raft group, or a
//! store that it shares with its standbys.

use std::io;
use std::sync::Arc;

use ferrymq_cluster::raft;
use ferrymq_cluster::relay::{Incoming, Relay};
use ferrymq_log::{Epoch, LogEvent};
use ferrymq_store::backup::{Contents, Source};
use ferrymq_store::{LocalLog, Store};
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::config::{Config, Standby};
use crate::listener::{self, BindError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] ferrymq_store::Error),
    #[error(transparent)]
    RaftStart(#[from] raft::StartError),
    #[error(transparent)]
    Raft(#[from] raft::Failure),
    #[error(transparent)]
    Shared(#[from] ferrymq_shared::Error),
}

/// The ports that the mode needs, which are taken before recovery begins.
pub struct Ports {
    peers: Option<TcpListener>,
}

impl Ports {
    pub async fn bind(config: &Config) -> Result<Self, BindError> {
        let raft = config.ha.raft.as_ref();
        let peers = raft.map(|raft| listener::bind("ha.bind, or this node's entry in ha.peers", &raft.bind));
        Ok(Self { peers: OptionFuture::from(peers).await.transpose()? })
    }
}

/// What the rest of the node may ask of the log, in any mode.
pub enum Standing {
    Standalone(Store),
    Raft(Arc<raft::Node>),
    Shared(ferrymq_shared::Standing),
}

impl Standing {
    /// The master's name, as far as the log knows it.
    pub fn master(&self) -> Option<String> {
        match self {
            Self::Standalone(_) => None,
            Self::Raft(node) => node.status().borrow().master.clone(),
            Self::Shared(standing) => standing.master(),
        }
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.raft()?.status().borrow().epoch
    }

    /// The way to the master, if a standby has one.
    pub fn relay(&self) -> Option<Relay> {
        self.raft().map(raft::Node::relay)
    }

    /// Where a backup comes from. A standby of a shared store has none, and a Raft standby's refuses.
    pub fn source(&self) -> Option<Arc<dyn Source>> {
        match self {
            Self::Standalone(store) => Some(Arc::new(store.clone())),
            Self::Raft(node) => Some(Arc::new(RaftSource(node.clone()))),
            Self::Shared(standing) => standing.source(),
        }
    }

    pub fn raft(&self) -> Option<&raft::Node> {
        match self {
            Self::Raft(node) => Some(node),
            _ => None,
        }
    }
}

struct RaftSource(Arc<raft::Node>);

impl Source for RaftSource {
    fn contents(&self) -> BoxFuture<'_, io::Result<Contents>> {
        Box::pin(async {
            // A deposed master's would lack what its successor has confirmed.
            if !self.0.confirm_mastership().await {
                return Err(io::Error::other("this node is master no longer; try again"));
            }
            self.0.store().contents().await
        })
    }

    fn disk_bytes(&self) -> Option<u64> {
        Some(self.0.store().disk_bytes())
    }
}

pub enum Mastership {
    Standalone(LocalLog),
    Raft(Arc<raft::Node>),
    Shared(ferrymq_shared::Node),
}

impl Mastership {
    /// Recovers the data directory into `events`. With peers, also gives the clients that they relay to this node.
    pub async fn open(
        config: &Config,
        ports: Ports,
        events: mpsc::Sender<LogEvent>,
    ) -> Result<(Self, Option<mpsc::Receiver<Incoming>>), Error> {
        if let Some(shared) = &config.ha.shared {
            let settings = ferrymq_shared::Settings {
                place: shared.place.clone(),
                node: config.node.clone(),
                lease: shared.lease,
                store: config.store.clone(),
            };
            return Ok((Self::Shared(ferrymq_shared::Node::start(settings, events)?), None));
        }
        ferrymq_shared::refuse_share(&config.store.dir)?;
        let Some((raft, listener)) = config.ha.raft.as_ref().zip(ports.peers) else {
            return Ok((Self::Standalone(LocalLog::open(config.store.clone(), events).await?), None));
        };
        let settings = raft::Settings {
            peers: raft.peers.iter().map(|(name, address)| (name.clone(), address.to_string())).collect(),
            store: config.store.clone(),
            timeouts: raft.timeouts,
            guard: raft.guard.clone(),
        };
        let (node, relayed) = raft::Node::start(settings, listener.into(), events).await?;
        Ok((Self::Raft(Arc::new(node)), Some(relayed)))
    }

    pub fn standing(&self) -> Standing {
        match self {
            Self::Standalone(log) => Standing::Standalone(log.store().clone()),
            Self::Shared(node) => Standing::Shared(node.standing()),
            Self::Raft(node) => Standing::Raft(node.clone()),
        }
    }

    /// `None` if this node takes clients only while it is master.
    pub fn client_relay(&self, config: &Config) -> Option<Relay> {
        let relays = config.ha.raft.as_ref().is_some_and(|raft| raft.standby == Standby::Relay);
        self.standing().relay().filter(|_| relays)
    }

    /// Resolves when the node cannot go on.
    pub async fn failed(&self) -> Error {
        match self {
            Self::Standalone(log) => log.store().failed().await.into(),
            Self::Raft(node) => node.failed().await.into(),
            Self::Shared(node) => node.failed().await.into(),
        }
    }

    /// Lets another node become master, if this one is and there is another.
    pub async fn hand_over(&self) {
        match self {
            Self::Standalone(_) => {}
            Self::Raft(node) => node.hand_over().await,
            // Closing reports the outcome.
            Self::Shared(node) => drop(node.shutdown().await),
        }
    }

    pub async fn close(self) -> Result<(), Error> {
        match self {
            Self::Standalone(log) => log.shutdown().await?,
            Self::Raft(node) => node.shutdown().await,
            Self::Shared(node) => node.shutdown().await?,
        }
        Ok(())
    }
}
