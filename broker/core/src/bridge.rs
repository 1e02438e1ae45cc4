//! What the carrier of a bridge asks of the broker. The rules of the network are the core's; the carrier finds the
//! peer's master and moves signals and transfers both ways, in order.
//!
//! A link is a connection that has been opened and then joined. It is told [`Event::Signal`]s and deliveries that
//! have a `transfer`; both go to the peer, which is handed them as [`BridgeCommand`]s.
//!
//! [`Event::Signal`]: crate::command::Event::Signal

pub use ferrymq_proto::network::{Answer, Rules, Signal, Transfer, signal};
pub use ferrymq_proto::record::Scope;

use crate::message::{Envelope, Message};

/// The most hops that a message or an interest can make.
pub const HOPS_MAX: u32 = 32;

#[derive(Clone, Debug)]
pub enum BridgeCommand {
    /// Makes the connection a link, and evicts an older link of the same bridge and peer. Refused, with the reason,
    /// if the bridge is paused, the peer is this broker or has another's name, or the rules are not valid.
    Join(Box<Peering>),
    Signal(Box<Signal>),
    /// The reply, either way, must go back to the peer as an [`Answer`].
    Transfer {
        transfer: Transfer,
        message: Box<Envelope>,
    },
    /// Ends the links of the bridge of this name and refuses new ones, through failover too; or allows them again.
    /// Any connection may send this and the next.
    SetPaused {
        bridge: String,
        paused: bool,
    },
    /// Settles what is in doubt with a peer that will not return: as `delivered`, which drops it here, or else as
    /// never received, which frees it for other consumers. Refused while the link is up.
    Resolve {
        bridge: String,
        peer: String,
        delivered: bool,
    },
}

impl BridgeCommand {
    /// `peer` is the broker that has sent it.
    pub fn transfer(peer: &str, transfer: Transfer, mut message: Message) -> Self {
        let path = &mut message.head.path;
        // A message that keeps following its consumers must not grow without end.
        path.drain(..path.len().saturating_sub(HOPS_MAX as usize - 1));
        path.push(peer.to_owned());
        Self::Transfer { transfer, message: Box::new(Envelope::seal(message)) }
    }
}

/// What the two masters have told each other on connecting.
#[derive(Clone, Debug)]
pub struct Peering {
    /// As the side that dials calls it.
    pub bridge: String,
    /// Whether this side dialed. That side forwards; the other only if the bridge is duplex.
    pub dialed: bool,
    pub rules: Rules,
    pub peer: String,
    pub peer_id: String,
    /// A master of an earlier epoch than one already seen is refused.
    pub peer_epoch: u64,
}

/// One bridge to one peer, which is up now or has been in the past. Counters start at zero with each epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LinkStats {
    pub bridge: String,
    pub peer: String,
    /// Whether this side dials. Two brokers may each have a bridge of one name to the other.
    pub dialed: bool,
    pub up: bool,
    /// Known while it is up.
    pub duplex: bool,
    /// What the peer has asked for: destinations and durable subscriptions, each once.
    pub interest: Vec<String>,
    /// Transfers that the peer has accepted.
    pub forwarded: u64,
    pub received: u64,
    /// Transfers that the peer has not answered.
    pub in_doubt: u64,
    /// Resends, and topic messages that had come by another route.
    pub duplicates_dropped: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkStats {
    pub links: Vec<LinkStats>,
    pub pauses: Pauses,
}

/// Which bridges are paused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pauses {
    /// Set by a restore from backup.
    pub(crate) all: bool,
    pub(crate) named: std::collections::BTreeMap<String, bool>,
}

impl Pauses {
    pub fn contains(&self, bridge: &str) -> bool {
        self.named.get(bridge).copied().unwrap_or(self.all)
    }
}
