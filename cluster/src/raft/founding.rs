//! Founds a broker: an empty one, or one that begins with restored data.
//!
//! Both need every listed peer to report empty. Only here does the peer list decide who is a member.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::FormatLevel;
use ferrymq_proto::peer::ProbeReply;
use ferrymq_store::Store;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tracing::info;

use super::link::{Link, PROBE_PATIENCE};
use super::log::store_vote;
use super::types::{LeaderId, LogId, Membership, Seat, StoredMembership};
use super::{Shared, codec};
use crate::peer::Gate;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// One or two nodes that list only themselves may have lost their data after the broker grew. Its members call them
/// within this time.
const LISTEN_FIRST: Duration = Duration::from_secs(1);
/// How long such a call keeps this node from founding.
const CALL_REMEMBERED: Duration = Duration::from_secs(10);

/// What each other node in the peer list says, if it answers.
struct Roll {
    links: Vec<Link>,
    replies: BTreeMap<String, Option<ProbeReply>>,
    said: String,
}

impl Roll {
    fn new(gate: &Arc<Gate>) -> Roll {
        let others = gate.peers.keys().filter(|name| **name != gate.node);
        let links = others.map(|name| Link::new(gate.clone(), name, None, PROBE_PATIENCE)).collect();
        Roll { links, replies: BTreeMap::new(), said: String::new() }
    }

    async fn call(&mut self) {
        let probes =
            self.links.iter_mut().map(async |link| (link.name.clone(), link.probe(PROBE_PATIENCE).await));
        self.replies = join_all(probes).await.into_iter().collect();
    }

    fn absent(&self) -> Vec<&String> {
        self.replies.iter().filter(|(_, reply)| reply.is_none()).map(|(name, _)| name).collect()
    }

    fn those(&self, test: fn(&ProbeReply) -> bool) -> Vec<&String> {
        self.replies
            .iter()
            .filter(|(_, reply)| reply.as_ref().is_some_and(test))
            .map(|(name, _)| name)
            .collect()
    }

    /// The highest format level that this node and all that have answered know.
    fn common_level(&self) -> FormatLevel {
        let levels =
            self.replies.values().flatten().map(|reply| FormatLevel::shared_with(reply.highest_level));
        levels.min().unwrap_or(FormatLevel::HIGHEST)
    }

    /// One seat for each listed node, unless two have the same id.
    fn seats(&self, gate: &Gate, format_level: FormatLevel) -> Option<BTreeMap<u64, Seat>> {
        let others = self.replies.iter().filter_map(|(name, reply)| Some((reply.as_ref()?.node_id, name)));
        let everyone = others.chain([(gate.node_id, &gate.node)]);
        let seat = |name| Seat { format_level, ..Seat::new(name, &gate.peers[name]) };
        let seats: BTreeMap<_, _> = everyone.map(|(id, name)| (id, seat(name.as_str()))).collect();
        if seats.len() < gate.peers.len() {
            gate.warn_once("two nodes have the same id; never copy a data directory between nodes".into());
            return None;
        }
        Some(seats)
    }

    fn say(&mut self, line: String) {
        if line != self.said {
            info!("{line}");
            self.said = line;
        }
    }
}

/// Returns once this node has a log. Only the first name founds, and only when every peer is empty.
///
/// Founding is one step, the founder's first entry. Before it, every node is still empty and the founder starts
/// afresh; after it, the founder is a voter that campaigns like any other.
pub(super) async fn found_or_wait(shared: &Shared) {
    let gate = &shared.gate;
    if gate.peers.len() <= 2 && !shared.has_log() {
        sleep(LISTEN_FIRST).await;
    }
    let mut roll = Roll::new(gate);
    while !shared.has_log() {
        roll.call().await;
        match obstacle(shared, &roll) {
            _ if shared.has_log() => {}
            Some(obstacle) => roll.say(format!("this node has no data yet: {obstacle}")),
            None => found(shared, &roll).await,
        }
        sleep(PROBE_INTERVAL).await;
    }
}

/// Why this node must not found the broker now.
fn obstacle(shared: &Shared, roll: &Roll) -> Option<String> {
    let gate = &shared.gate;
    let caller = shared.called_by.lock().clone().filter(|(_, at)| Instant::now() < *at + CALL_REMEMBERED);
    let mut with_log = roll.those(|reply| reply.has_log);
    with_log.extend(caller.iter().map(|(name, _)| name).filter(|name| !gate.peers.contains_key(*name)));
    let mut damaged = roll.those(|reply| reply.was_damaged);
    damaged.extend(shared.store.replaces_damaged().then_some(&gate.node));
    let absent = roll.absent();
    let founder = gate.peers.keys().next().filter(|first| **first != gate.node);

    if !with_log.is_empty() {
        Some(format!(
            "the broker exists on {with_log:?}; waiting for a master, which needs a quorum, to take it in. A name \
             that is not a member needs `ferrymq cluster add`"
        ))
    } else if !absent.is_empty() {
        Some(format!(
            "waiting to hear from {absent:?}; a broker is founded only when every peer reports empty"
        ))
    } else if shared.store.vote().is_some() && founder.is_none() {
        Some(
            "no peer has any, but this node has voted in a broker; to found another, empty its directory"
                .to_owned(),
        )
    } else if !damaged.is_empty() {
        Some(format!(
            "no peer has any, but {damaged:?} set damaged data aside; to found an empty broker instead, start \
             them on empty data directories"
        ))
    } else {
        founder
            .map(|founder| format!("every peer is empty; waiting for node {founder:?} to found the broker"))
    }
}

async fn found(shared: &Shared, roll: &Roll) {
    let gate = &shared.gate;
    let Some(seats) = roll.seats(gate, roll.common_level()) else { return };
    let broker_id = format!("{:032x}", fastrand::Rng::new().u128(..));
    // Either failure stops the node by another path, or means that it has a log after all.
    if shared.join_if_empty(&broker_id).await.is_ok() && shared.raft.initialize(seats).await.is_ok() {
        info!("founded broker {:?} with the nodes {:?}", gate.broker, Vec::from_iter(gate.peers.keys()));
    }
}

/// Makes restored data the first checkpoint of a new broker, whose other nodes are then filled from it.
///
/// This node answers no probe meanwhile, so no other can found.
pub(super) async fn plant(gate: &Arc<Gate>, store: &Store) -> Result<(), ferrymq_store::Error> {
    let mut roll = Roll::new(gate);
    let seats = loop {
        roll.call().await;
        let (absent, with_log) = (roll.absent(), roll.those(|reply| reply.has_log));
        let obstacle = if !with_log.is_empty() {
            format!("{with_log:?} hold data too; start them on empty data directories")
        } else if !absent.is_empty() {
            format!("waiting to hear from {absent:?}; restore on one node only, and start the others empty")
        } else if let Some(seats) = roll.seats(gate, FormatLevel::FIRST) {
            break seats;
        } else {
            "two nodes have the same id".to_owned()
        };
        roll.say(format!("this node holds restored data: {obstacle}"));
        sleep(PROBE_INTERVAL).await;
    };
    let leader = LeaderId { term: 1, node_id: gate.node_id };
    let first = LogId::new(leader, 1);
    let members =
        Membership::new(vec![seats.keys().copied().collect()], seats).expect("every voter has a seat");
    let meta = codec::store_checkpoint_meta(&StoredMembership::new(Some(first), members));
    store_vote(store, leader).await?;
    store.plant(codec::store_point(first), meta).await?;
    let nodes = Vec::from_iter(gate.peers.keys());
    info!("founded broker {:?} from restored data, with the nodes {nodes:?}", gate.broker);
    Ok(())
}
