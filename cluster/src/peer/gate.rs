//! Who this node is, and whether a call was meant for it.
//!
//! An address may lead to the wrong process: a name that resolves to the caller, a node of another broker, or a
//! node whose directory was replaced. So every call carries an [`Envelope`], and one that does not fit is refused.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;

use ferrymq_host::Host;
use ferrymq_log::FormatLevel;
use ferrymq_proto::peer::Envelope;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tracing::warn;

use super::Guard;
use super::levels::{Levels, Mismatch};
use super::sightings::Sightings;

/// How many distinct warnings are remembered, so as not to repeat them.
const WARNINGS_MAX: usize = 256;
const RELAY_HANDSHAKES_AT_ONCE: usize = 32;

/// Why a call was turned away. Both ends log the text, so it names nodes instead of saying "this".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0} connected to the peer port but is no FerryMQ node; clients belong on a client port")]
    NotAPeer(IpAddr),
    #[error("refused {0} on the peer port: {1}")]
    Unproven(IpAddr, String),
    #[error(transparent)]
    FormatLevel(#[from] Mismatch),
    #[error(
        "node {from:?} is of broker {theirs:?} but node {node:?} is of broker {ours:?}; \
         give every node the same `name`"
    )]
    BrokerName { from: String, theirs: String, node: String, ours: String },
    #[error("node {from:?} called node {to:?} but reached node {node:?}; check that address in `ha.peers`")]
    NodeName { from: String, to: String, node: String },
    #[error(
        "node {from:?} lists the peers {theirs:?} but node {node:?} lists {ours:?}; \
         give every node the same `ha.peers`"
    )]
    PeerList { from: String, theirs: Vec<String>, node: String, ours: Vec<String> },
    #[error(
        "node {from:?} called node {node:?} by the id {called:016x}, but its data directory has the id \
         {id:016x}; a master with a quorum takes it in under the new id"
    )]
    NodeId { from: String, node: String, called: u64, id: u64 },
    #[error(
        "nodes {from:?} and {node:?} hold the data of different brokers (ids {theirs:?} and {ours:?}); \
         check `data_dir` on both"
    )]
    BrokerId { from: String, theirs: String, node: String, ours: String },
}

pub(crate) struct Gate {
    pub host: Host,
    pub guard: Guard,
    pub relay_handshakes: Semaphore,
    pub sightings: Sightings,
    pub levels: Levels,
    pub broker: String,
    pub node: String,
    pub node_id: u64,
    /// The configured list: name to "host:port", this node included.
    pub peers: BTreeMap<String, String>,
    /// The addresses in the replicated membership, which rule over the list.
    members: Mutex<BTreeMap<String, String>>,
    /// Whether this node had a log when it last looked.
    pub has_log: AtomicBool,
    /// Empty until this node has founded a broker or been called by one.
    broker_id: Mutex<String>,
    warned: Mutex<HashSet<String>>,
}

impl Gate {
    pub fn new(
        host: Host,
        guard: Guard,
        broker: String,
        node: String,
        node_id: u64,
        peers: BTreeMap<String, String>,
    ) -> Gate {
        Gate {
            host,
            guard,
            relay_handshakes: Semaphore::new(RELAY_HANDSHAKES_AT_ONCE),
            sightings: Sightings::default(),
            levels: Levels::default(),
            broker,
            node,
            node_id,
            peers,
            members: Mutex::default(),
            has_log: false.into(),
            broker_id: Mutex::default(),
            warned: Mutex::default(),
        }
    }

    pub fn broker_id(&self) -> String {
        self.broker_id.lock().clone()
    }

    pub fn set_broker_id(&self, id: String) {
        *self.broker_id.lock() = id;
    }

    pub fn set_members(&self, addresses: BTreeMap<String, String>) {
        *self.members.lock() = addresses;
    }

    /// Those of the members and of the list.
    pub fn known_names(&self) -> Vec<String> {
        BTreeSet::from_iter(self.members.lock().keys().chain(self.peers.keys()).cloned())
            .into_iter()
            .collect()
    }

    pub fn address_of(&self, name: &str) -> io::Result<String> {
        let address = self.members.lock().get(name).or(self.peers.get(name)).cloned();
        address.ok_or_else(|| io::Error::other(format!("the address of node {name:?} is not known yet")))
    }

    /// The envelope of a call to the node named `to`, whose id only a probe may leave out.
    pub fn envelope(&self, to: &str, to_id: Option<u64>) -> Envelope {
        Envelope {
            format_level: self.levels.in_force().number(),
            highest_level: FormatLevel::HIGHEST.number(),
            broker: self.broker.clone(),
            broker_id: self.broker_id(),
            from: self.node.clone(),
            to: to.to_owned(),
            to_id,
        }
    }

    /// Checks a probe, which comes from a node that may know no id yet. Two that may found a broker together
    /// must agree on its `peers`.
    pub fn check_probe(&self, envelope: &Envelope, peers: Option<Vec<String>>) -> Result<(), Refusal> {
        self.check_names(envelope)?;
        if let Some(peers) = peers.filter(|peers| !self.peers.keys().eq(peers)) {
            let (from, node, ours) = (envelope.from.clone(), self.node.clone(), self.peers.keys().cloned());
            return Err(Refusal::PeerList { from, theirs: peers, node, ours: ours.collect() });
        }
        Ok(())
    }

    /// Checks any other call. The broker id comes last: [`Refusal::BrokerId`] means that all else fits.
    pub fn check(&self, envelope: &Envelope) -> Result<(), Refusal> {
        self.check_names(envelope)?;
        let (from, node, ours) = (envelope.from.clone(), self.node.clone(), self.broker_id());
        if envelope.to_id != Some(self.node_id) {
            return Err(Refusal::NodeId { from, node, called: envelope.to_id(), id: self.node_id });
        }
        if envelope.broker_id != ours {
            return Err(Refusal::BrokerId { from, theirs: envelope.broker_id.clone(), node, ours });
        }
        Ok(())
    }

    fn check_names(&self, envelope: &Envelope) -> Result<(), Refusal> {
        let (from, node) = (envelope.from.clone(), self.node.clone());
        if envelope.broker != self.broker {
            Err(Refusal::BrokerName {
                from,
                theirs: envelope.broker.clone(),
                node,
                ours: self.broker.clone(),
            })
        } else if envelope.to != self.node {
            Err(Refusal::NodeName { from, to: envelope.to.clone(), node })
        } else {
            Ok(self.levels.check(&node, &from, envelope.format_level, envelope.highest_level)?)
        }
    }

    /// Logs a warning unless the same text was logged before: peers retry many times a second.
    pub fn warn_once(&self, text: String) {
        let mut warned = self.warned.lock();
        if warned.len() >= WARNINGS_MAX {
            warned.clear();
        }
        if !warned.contains(&text) {
            warn!("{text}");
            warned.insert(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gate(node: &str, id: u64) -> Gate {
        let peers = ["a", "b"].map(|name| (name.to_owned(), String::new()));
        let gate =
            Gate::new(Host::default(), Guard::default(), "orders".into(), node.into(), id, peers.into());
        gate.set_broker_id("one".into());
        gate
    }

    #[test]
    fn a_call_is_refused_unless_every_field_fits() {
        let (good, b) = (gate("a", 1).envelope("b", Some(2)), gate("b", 2));
        let check = |change: fn(&mut Envelope)| {
            let mut envelope = good.clone();
            change(&mut envelope);
            b.check(&envelope)
        };
        assert_eq!(check(|_| {}), Ok(()));
        assert!(matches!(check(|e| e.format_level = e.highest_level + 1), Err(Refusal::FormatLevel(_))));
        assert!(matches!(check(|e| e.broker = "billing".into()), Err(Refusal::BrokerName { .. })));
        assert!(matches!(check(|e| e.to = "a".into()), Err(Refusal::NodeName { .. })));
        assert!(matches!(check(|e| e.to_id = Some(3)), Err(Refusal::NodeId { .. })));
        assert!(matches!(check(|e| e.to_id = None), Err(Refusal::NodeId { .. })));
        assert!(matches!(check(|e| e.broker_id = "two".into()), Err(Refusal::BrokerId { .. })));
    }

    #[test]
    fn a_probe_needs_the_same_peer_list_but_no_id() {
        let (envelope, b) = (gate("a", 1).envelope("b", None), gate("b", 2));
        assert_eq!(b.check_probe(&envelope, Some(vec!["a".into(), "b".into()])), Ok(()));
        assert!(matches!(b.check_probe(&envelope, Some(vec!["a".into()])), Err(Refusal::PeerList { .. })));
    }
}
