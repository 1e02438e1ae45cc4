//! The way back from a lost quorum: one survivor declares itself the whole broker.
//!
//! Its broker id changes first, to a successor of the old one. From then on it refuses the former members' calls,
//! and each of them that reaches it finds out that it is superseded.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use openraft::EntryPayload;
use openraft::raft::AppendEntriesRequest;
use tracing::warn;

use super::link::PROBE_PATIENCE;
use super::types::{Entry, LeaderId, LogId, Membership, Seat, Vote};
use super::{Node, codec};

/// No node has this id. It stands as the leader that wrote the entry which shrinks the membership.
const OPERATOR: u64 = 0;

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("this node has no data; recover on a node that has, or restore a backup")]
    NoData,
    #[error(
        "the broker has a quorum, so nothing needs recovery; use `ferrymq cluster remove` for nodes that are gone"
    )]
    HasQuorum,
    #[error("node {0:?} has a newer log than this one; recover there instead")]
    Behind(String),
    #[error("the broker has been recovered already, and node {0:?} is part of it")]
    Recovered(String),
    #[error(transparent)]
    Store(#[from] ferrymq_store::Error),
    #[error("an election or a fault interrupted the recovery; ask again")]
    Interrupted,
}

/// What a recovery on this node gives up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recovery {
    /// The end of this node's log.
    pub last_index: u64,
    /// The members that do not answer with their data. What only they stored is lost.
    pub lost: Vec<String>,
    /// The members that answer, and hold nothing that this node lacks. They are superseded too.
    pub others: Vec<String>,
}

impl Node {
    /// Changes nothing.
    pub async fn plan_recovery(&self) -> Result<Recovery, RecoveryError> {
        let shared = &self.shared;
        let metrics = shared.metrics();
        let members = metrics.membership_config.membership();
        let last = self.last_log_id().await?;
        let others = members.nodes().filter(|&(&id, _)| id != metrics.id);
        let probes = others.map(async |(&id, seat)| {
            (id, &seat.name, shared.link(&seat.name, None).probe(PROBE_PATIENCE).await)
        });
        let mut replies = join_all(probes).await;
        let ours = shared.gate.broker_id();
        // This node's membership may be old, so a reply counts here under any id.
        for (id, name, slot) in &mut replies {
            match slot {
                Some(reply) if supersedes(&reply.broker_id, &ours) => {
                    return Err(RecoveryError::Recovered(name.clone()));
                }
                Some(reply) if reply.broker_id == ours && reply.is_master => {
                    return Err(RecoveryError::HasQuorum);
                }
                _ => drop(slot.take_if(|reply| reply.broker_id != ours || reply.node_id != *id)),
            }
        }
        let present = || replies.iter().filter_map(|(id, name, reply)| Some((*id, *name, reply.as_ref()?)));

        let answers = |id: &&u64| **id == metrics.id || present().any(|(present, ..)| present == **id);
        let quorum =
            members.get_joint_config().iter().all(|set| set.iter().filter(answers).count() * 2 > set.len());
        if quorum || shared.view.master.borrow().is_some() {
            return Err(RecoveryError::HasQuorum);
        }
        let ends =
            present().map(|(_, name, reply)| (codec::read_optional_log_id(reply.last).ok().flatten(), name));
        if let Some((_, name)) = ends.max().filter(|(end, _)| *end > Some(last)) {
            return Err(RecoveryError::Behind(name.clone()));
        }
        let names = |answering: bool| {
            let those = replies.iter().filter(|(.., reply)| reply.is_some() == answering);
            let mut names: Vec<_> = those.map(|(_, name, _)| (*name).clone()).collect();
            names.sort();
            names.dedup();
            names
        };
        Ok(Recovery { last_index: last.index, lost: names(false), others: names(true) })
    }

    /// Commits this node's whole log and makes it the only member. It then elects itself.
    pub async fn recover(&self) -> Result<Recovery, RecoveryError> {
        let (shared, gate) = (&self.shared, &self.shared.gate);
        let _one_at_a_time = shared.changing.lock().await;
        let plan = self.plan_recovery().await?;
        let broker_id = successor(&gate.broker_id());
        shared.store.set_broker_id(broker_id.clone()).await?;
        gate.set_broker_id(broker_id);

        // To Raft this is a new leader's entry, so it needs no restart and keeps its own invariants.
        let last = self.last_log_id().await?;
        let leader_id = LeaderId { term: shared.metrics().current_term + 1, node_id: OPERATOR };
        let log_id = LogId::new(leader_id, last.index + 1);
        let seats = BTreeMap::from([(gate.node_id, Seat::new(&gate.node, &gate.peers[&gate.node]))]);
        let alone = Membership::new(vec![[gate.node_id].into()], seats).expect("the voter has a seat");
        let appended = shared.raft.append_entries(AppendEntriesRequest {
            vote: Vote { leader_id, committed: true },
            prev_log_id: Some(last),
            entries: vec![Entry { log_id, payload: EntryPayload::Membership(alone) }],
            leader_commit: Some(log_id),
        });
        if !matches!(appended.await, Ok(Ok(_))) {
            return Err(RecoveryError::Interrupted);
        }
        warn!(
            "recovered from a lost quorum: this node is the only member, and what only {:?} stored after entry {} is lost",
            plan.lost, last.index
        );
        Ok(plan)
    }

    async fn last_log_id(&self) -> Result<LogId, RecoveryError> {
        self.shared.last_log_id().await?.ok_or(RecoveryError::NoData)
    }
}

/// A broker id is the founder's, followed after a recovery by `.COUNT.RANDOM`.
fn lineage(id: &str) -> (&str, u64) {
    let mut parts = id.split('.');
    (parts.next().unwrap_or_default(), parts.next().and_then(|count| count.parse().ok()).unwrap_or(0))
}

fn successor(id: &str) -> String {
    let (root, recoveries) = lineage(id);
    format!("{root}.{}.{:08x}", recoveries.saturating_add(1), fastrand::Rng::new().u32(..))
}

pub(super) fn supersedes(newer: &str, older: &str) -> bool {
    let (newer, older) = (lineage(newer), lineage(older));
    newer.0 == older.0 && newer.1 > older.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_id_supersedes_only_those_with_fewer_recoveries_of_the_same_broker() {
        let (once, rival) = (successor("ab"), successor("ab"));
        let twice = successor(&once);
        assert!(supersedes(&once, "ab") && supersedes(&twice, "ab") && supersedes(&twice, &rival));
        assert!(!supersedes("ab", &once) && !supersedes(&once, &rival) && !supersedes(&once, "cd"));
        assert_ne!(once, rival);
    }
}
