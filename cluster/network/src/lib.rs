//! Carries bridges between brokers: one gRPC stream for each bridge and peer, from master to master.
//!
//! What is forwarded, and that it is stored once, is decided by the core (see [`ferrymq_core::bridge`]). This crate
//! finds the peer, moves the core's signals and transfers in order, and says why a link is down. It resends nothing:
//! when a stream ends, the core is told and takes it from there on the next.

mod accept;
mod carrier;
mod dial;
mod ending;
mod report;
mod roster;
mod settings;
mod stream;
mod wire;

use std::sync::Arc;

use ferrymq_broker::Broker;
use ferrymq_core::Refusal;
use ferrymq_core::bridge::{BridgeCommand, NetworkStats};
use ferrymq_core::command::{Command, Event, RequestId};
use ferrymq_proto::bridge::bridge_server::BridgeServer;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::info;

use crate::dial::Dialer;
use crate::ending::Ending;
pub use crate::report::{LinkReport, State};
use crate::roster::{End, Roster};
pub use crate::settings::{Bridge, NAME_BYTES_MAX, Settings};

/// Why an operator's order was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    /// If mastership ended meanwhile, the order may have taken effect. Repeating it does no harm.
    #[error("this node is not master")]
    NotMaster,
    #[error("there is no bridge {0:?}; `ferrymq bridge list` shows them")]
    Unknown(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// The bridges of one node: those it dials and those that dial it.
#[derive(Clone)]
pub struct Network {
    broker: Broker,
    settings: Arc<Settings>,
    roster: Arc<Roster>,
    /// Wakes the dialers of paused bridges.
    resumed: watch::Sender<()>,
}

impl Network {
    pub fn new(broker: Broker, settings: Settings) -> Self {
        Self { broker, settings: settings.into(), roster: Arc::default(), resumed: watch::Sender::new(()) }
    }

    /// For the gRPC listener, which gives each request the caller's `SocketAddr`, its own [`Broker`] handle, and a
    /// `Notify` for its login.
    pub fn service(&self) -> BridgeServer<Self> {
        BridgeServer::new(self.clone()).max_decoding_message_size(wire::FRAME_BYTES_MAX)
    }

    /// Dials the configured bridges whenever this node is master. Ends with the broker.
    pub async fn run(self) {
        let mut serving = self.broker.serving();
        loop {
            let mut dialers = JoinSet::new();
            if serving.borrow_and_update().is_some() {
                for (bridge, remote) in self.remotes() {
                    let dialer =
                        Dialer { network: self.clone(), bridge: bridge.clone(), remote: remote.clone() };
                    dialers.spawn(dialer.run());
                }
            }
            if serving.changed().await.is_err() {
                return;
            }
        }
    }

    fn remotes(&self) -> impl Iterator<Item = (&Bridge, &ferrymq_client::url::BrokerUrl)> {
        self.settings.bridges.iter().flat_map(|bridge| bridge.remotes.iter().map(move |url| (bridge, url)))
    }

    /// Every link that is configured, has dialed in, or is remembered by the store. `None` unless master.
    pub async fn links(&self) -> Option<Vec<LinkReport>> {
        Some(self.report(self.broker.network().await?))
    }

    /// The same without their interest, for those who ask often.
    pub async fn link_counts(&self) -> Option<Vec<LinkReport>> {
        Some(self.report(self.broker.survey(|survey| survey.link_counts()).await?))
    }

    fn report(&self, stats: NetworkStats) -> Vec<LinkReport> {
        let mut entries = self.roster.entries();
        for (bridge, remote) in self.remotes() {
            entries.entry(End::dialed(bridge, remote)).or_default();
        }
        report::merge(entries, stats)
    }

    /// Ends the bridge's links and refuses new ones, through failover too; or allows them again.
    pub async fn set_paused(&self, bridge: &str, paused: bool) -> Result<(), OrderError> {
        let (network, name) = (self.clone(), bridge.to_owned());
        // The dialers must be woken even if the caller stops waiting.
        let order = tokio::spawn(async move {
            network.order(&name, BridgeCommand::SetPaused { bridge: name.clone(), paused }).await?;
            info!(bridge = name, "an operator has {} a bridge", if paused { "paused" } else { "resumed" });
            network.resumed.send_replace(());
            Ok(())
        });
        order.await.unwrap_or(Err(OrderError::NotMaster))
    }

    /// Settles what is in doubt with a peer that will not return. See [`BridgeCommand::Resolve`].
    pub async fn resolve(&self, bridge: &str, peer: &str, delivered: bool) -> Result<(), OrderError> {
        let command = BridgeCommand::Resolve { bridge: bridge.to_owned(), peer: peer.to_owned(), delivered };
        self.order(bridge, command).await?;
        info!(bridge, peer, delivered, "an operator has resolved the transfers in doubt");
        Ok(())
    }

    async fn order(&self, bridge: &str, command: BridgeCommand) -> Result<(), OrderError> {
        let links = self.links().await.ok_or(OrderError::NotMaster)?;
        if !links.iter().any(|link| link.stats.bridge == bridge) {
            return Err(OrderError::Unknown(bridge.to_owned()));
        }
        let mut link = self.broker.connect_trusted().await.ok_or(OrderError::NotMaster)?;
        for command in [carrier::open("operator"), Command::Bridge(command)] {
            link.commands.send(Some(RequestId(0)), command).await.map_err(|_| OrderError::NotMaster)?;
            let Some(Event::Reply { result, .. }) = link.events.next().await else {
                return Err(OrderError::NotMaster);
            };
            result?;
        }
        Ok(())
    }
}
