//! Finds out that this node is no longer a member: it was removed, or the broker was recovered without it.
//!
//! Nobody calls such a node, so it asks. It calls no election before it has asked once, as former members that come
//! back together could be a quorum of their own.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_proto::peer::ProbeReply;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use super::link::PROBE_PATIENCE;
use super::progress::Progress;
use super::types::Metrics;
use super::{Shared, recovery};

const ASK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Dismissal {
    #[error(
        "this node has been removed from the broker, as node {0:?} reports; to bring it back, start it on an \
         empty data directory and run `ferrymq cluster add`"
    )]
    Removed(String),
    #[error(
        "the broker was recovered without this node, whose data is left as it was; to bring it back, start it on \
         an empty data directory and run `ferrymq cluster add`"
    )]
    Superseded,
}

/// Resolves only if this node is dismissed.
pub(super) async fn watch(shared: &Shared) -> Dismissal {
    if let Some(dismissal) = ask(shared).await {
        return dismissal;
    }
    shared.raft.runtime_config().elect(true);
    // A handover may have turned elections off just before.
    if shared.retiring.is_cancelled() {
        shared.raft.runtime_config().elect(false);
    }
    loop {
        sleep(ASK_INTERVAL).await;
        compare_with_peer_list(shared);
        if let Some(dismissal) = ask(shared).await {
            return dismissal;
        }
    }
}

/// A node without a master asks everyone it knows of, and a master those that do not answer it.
async fn ask(shared: &Shared) -> Option<Dismissal> {
    let (gate, metrics) = (&shared.gate, shared.metrics());
    let progress = Progress::of(&metrics, &shared.timeouts);
    let mut names: Vec<_> = match shared.view.master.borrow().as_ref() {
        _ if !shared.has_log() => return None,
        None => gate.known_names(),
        Some(master) if master.id == gate.node_id => {
            let silent = metrics.membership_config.nodes().filter(|&(&id, _)| !progress.answers(id));
            silent.map(|(_, seat)| seat.name.clone()).collect()
        }
        Some(_) => return None,
    };
    names.retain(|name| *name != gate.node);
    let probe = async |name: String| (shared.link(&name, None).probe(PROBE_PATIENCE).await, name);
    let mut replies: FuturesUnordered<_> = names.into_iter().map(probe).collect();
    while let Some((reply, name)) = replies.next().await {
        let (ours, Some(reply)) = (gate.broker_id(), reply.filter(|reply| reply.has_log)) else { continue };
        if recovery::supersedes(&reply.broker_id, &ours) {
            return Some(Dismissal::Superseded);
        } else if reply.broker_id == ours && shows_removal(&reply, &shared.metrics()) {
            return Some(Dismissal::Removed(name));
        }
    }
    None
}

/// A membership without this node may also date from before it was added, if both nodes are still catching up.
fn shows_removal(reply: &ProbeReply, metrics: &Metrics) -> bool {
    let own = &metrics.membership_config;
    let is_current = reply.membership_index >= own.log_id().map(|id| id.index);
    let was_member = own.get_node(&metrics.id).is_some();
    !reply.member_ids.contains(&metrics.id) && is_current && (was_member || reply.is_master)
}

/// The list rules again on a node that has lost its data, so it should not be left behind.
fn compare_with_peer_list(shared: &Shared) {
    let status = shared.view.status.borrow();
    let members: BTreeMap<_, _> =
        status.members.iter().map(|member| (&member.name, &member.address)).collect();
    if status.caught_up_voter
        && !members.iter().map(|(name, address)| (*name, *address)).eq(&shared.gate.peers)
    {
        let list = Vec::from_iter(members.iter().map(|(name, address)| format!("{name:?} = {address:?}")))
            .join(", ");
        shared
            .gate
            .warn_once(format!("`ha.peers` is out of date; the members rule, so write peers = {{ {list} }}"));
    }
}
