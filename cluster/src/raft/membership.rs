//! Founds a broker, and replaces a member whose name has come back under a new id.
//!
//! A node id belongs to a data directory, so a node that lost its data is a stranger: it cannot vote, and cannot
//! forget a vote or an entry that was counted. The master finds it by probing a silent member's address.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::peer::ProbeReply;
use futures_util::future::join_all;
use openraft::ChangeMembers;
use tokio::time::sleep;
use tracing::{debug, info};

use super::Shared;
use super::progress::{CAUGHT_UP_ENTRIES, Progress};
use super::types::{Membership, Metrics, Seat};
use crate::peer::Refusal;

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn run(shared: Arc<Shared>) {
    found_or_wait(&shared).await;
    loop {
        sleep(REVIEW_INTERVAL).await;
        if shared.view.is_master() {
            review(&shared).await;
        }
    }
}

/// Returns once this node has a log. Only the first name founds, and only when every peer is empty.
///
/// Founding is one step, the founder's first entry. Before it, every node is still empty and the founder starts
/// afresh; after it, the founder is a voter that campaigns like any other.
async fn found_or_wait(shared: &Shared) {
    let gate = &shared.gate;
    let others = gate.peers.keys().filter(|name| **name != gate.node);
    let mut links: Vec<_> = others.map(|name| shared.link(name, None)).collect();
    let mut said = String::new();
    while !shared.has_log() {
        let probes = links.iter_mut().map(async |link| (link.name.clone(), link.probe(PROBE_PATIENCE).await));
        let replies: BTreeMap<_, _> = join_all(probes).await.into_iter().collect();
        match obstacle(shared, &replies) {
            Some(obstacle) if obstacle != said && !shared.has_log() => {
                info!("this node has no data yet: {obstacle}");
                said = obstacle;
            }
            Some(_) => {}
            None => found(shared, replies).await,
        }
        sleep(REVIEW_INTERVAL).await;
    }
}

/// Why this node must not found the broker now.
fn obstacle(shared: &Shared, replies: &BTreeMap<String, Option<ProbeReply>>) -> Option<String> {
    let those = |test: fn(&Option<ProbeReply>) -> bool| -> Vec<&String> {
        replies.iter().filter(|(_, reply)| test(reply)).map(|(name, _)| name).collect()
    };
    let with_log = those(|reply| reply.as_ref().is_some_and(|reply| reply.has_log));
    let mut damaged = those(|reply| reply.as_ref().is_some_and(|reply| reply.was_damaged));
    damaged.extend(shared.store.replaces_damaged().then_some(&shared.gate.node));
    let absent = those(Option::is_none);
    let founder = shared.gate.peers.keys().next().filter(|first| **first != shared.gate.node);

    if !with_log.is_empty() {
        Some(format!(
            "the broker exists on {with_log:?}; waiting for a master, which needs a quorum, to take it in"
        ))
    } else if !absent.is_empty() {
        Some(format!(
            "waiting to hear from {absent:?}; a broker is founded only when every peer reports empty"
        ))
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

async fn found(shared: &Shared, replies: BTreeMap<String, Option<ProbeReply>>) {
    let gate = &shared.gate;
    let others =
        replies.iter().filter_map(|(name, reply)| Some((reply.as_ref()?.node_id, Seat::named(name))));
    let seats: BTreeMap<_, _> = others.chain([(gate.node_id, Seat::named(&gate.node))]).collect();
    if seats.len() < gate.peers.len() {
        return gate
            .warn_once("two nodes have the same id; never copy a data directory between nodes".into());
    }
    let broker_id = format!("{:032x}", fastrand::Rng::new().u128(..));
    // Either failure stops the node by another path, or means that it has a log after all.
    if shared.join_if_empty(&broker_id).await.is_ok() && shared.raft.initialize(seats).await.is_ok() {
        info!("founded broker {:?} with the nodes {:?}", gate.broker, Vec::from_iter(gate.peers.keys()));
    }
}

/// Takes at most one step towards one live voter for each name.
async fn review(shared: &Shared) {
    let metrics = shared.metrics();
    let members = metrics.membership_config.membership();
    if let [_, voters] = members.get_joint_config().as_slice() {
        // An earlier master stopped half way through a replacement.
        change(shared, ChangeMembers::ReplaceAllVoters(voters.clone())).await;
        return;
    }
    for name in shared.gate.peers.keys() {
        if review_name(shared, &metrics, name).await {
            return;
        }
    }
}

/// Returns whether it tried to change the membership.
async fn review_name(shared: &Shared, metrics: &Metrics, name: &str) -> bool {
    let (members, progress) =
        (metrics.membership_config.membership(), Progress::of(metrics, &shared.timeouts));
    let Some(voter) = named(members, members.voter_ids(), name).pop_first() else {
        shared.gate.warn_once(format!(
            "node {name:?} is in `ha.peers` but is not a member; the members are fixed when a broker is founded"
        ));
        return false;
    };
    let learners = named(members, members.learner_ids(), name);

    if progress.answers(voter) {
        if learners.is_empty() {
            return false;
        }
        change(shared, ChangeMembers::RemoveNodes(learners)).await;
    } else if let Some(&learner) = learners.iter().find(|&&id| progress.answers(id)) {
        if progress.next_index(learner) == 0 || progress.lag(learner) > CAUGHT_UP_ENTRIES {
            return false;
        }
        let voters = members.voter_ids().map(|id| if id == voter { learner } else { id });
        if change(shared, ChangeMembers::ReplaceAllVoters(voters.collect())).await {
            info!("node {name:?} has caught up and votes again, as {learner:016x} in place of {voter:016x}");
        }
    } else {
        let Some(id) = stranger_at(shared, members, name).await else { return false };
        let add = ChangeMembers::AddNodes([(id, Seat::named(name))].into());
        if change(shared, ChangeMembers::Batch(vec![ChangeMembers::RemoveNodes(learners), add])).await {
            info!("node {name:?} is back without its data; it joins as a learner under the new id {id:016x}");
        }
    }
    true
}

fn named(members: &Membership, ids: impl Iterator<Item = u64>, name: &str) -> BTreeSet<u64> {
    ids.filter(|id| members.get_node(id).is_some_and(|seat| seat.name == name)).collect()
}

/// The id of the node at this name's address, if it is no member and may become one.
async fn stranger_at(shared: &Shared, members: &Membership, name: &str) -> Option<u64> {
    let reply = shared.link(name, None).probe(PROBE_PATIENCE).await?;
    let ours = shared.gate.broker_id();
    if reply.has_log && reply.broker_id != ours {
        let (from, node) = (name.to_owned(), shared.gate.node.clone());
        shared.gate.warn_once(Refusal::BrokerId { from, theirs: reply.broker_id, node, ours }.to_string());
        return None;
    }
    members.get_node(&reply.node_id).is_none().then_some(reply.node_id)
}

/// A change that fails is tried again at the next review, if it is still wanted.
async fn change(shared: &Shared, change: ChangeMembers<u64, Seat>) -> bool {
    let changed = shared.raft.change_membership(change, false).await;
    changed.inspect_err(|error| debug!(%error, "the membership did not change")).is_ok()
}
