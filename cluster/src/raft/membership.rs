//! Steers the membership towards one live voter for each name: a learner votes once it has caught up, and a name
//! that has come back under a new id replaces its former self.
//!
//! A node id belongs to a data directory, so a node that lost its data is a stranger: it cannot vote, and cannot
//! forget a vote or an entry that was counted. The master finds it by probing a silent member's address.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ChangeMembers;
use tokio::time::sleep;
use tracing::{debug, info};

use super::link::PROBE_PATIENCE;
use super::progress::Progress;
use super::types::{Membership, Metrics, Seat};
use super::{Shared, founding};
use crate::peer::Refusal;

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn run(shared: Arc<Shared>) {
    founding::found_or_wait(&shared).await;
    loop {
        sleep(REVIEW_INTERVAL).await;
        if shared.view.is_master() {
            review(&shared).await;
        }
    }
}

/// Takes at most one step.
async fn review(shared: &Shared) {
    // A probe shows only that a stranger knows the format level that is in force at the time.
    let level = shared.gate.levels.in_force();
    let metrics = shared.metrics();
    let members = metrics.membership_config.membership();
    let names: BTreeSet<_> = members.nodes().map(|(_, seat)| seat.name.as_str()).collect();
    let step = match members.get_joint_config().as_slice() {
        // An earlier change stopped half way.
        [_, voters] => Some((ChangeMembers::ReplaceAllVoters(voters.clone()), None)),
        _ => join_all(names.iter().map(|name| step_for(shared, &metrics, name)))
            .await
            .into_iter()
            .flatten()
            .next(),
    };
    let Some((step, news)) = step else { return };
    let _one_at_a_time = shared.changing.lock().await;
    if shared.metrics().membership_config == metrics.membership_config
        && shared.gate.levels.in_force() == level
        && change(shared, step).await
        && let Some(news) = news
    {
        info!("{news}");
    }
}

/// A change, and what to log once it is made.
type Step = (ChangeMembers<u64, Seat>, Option<String>);

async fn step_for(shared: &Shared, metrics: &Metrics, name: &str) -> Option<Step> {
    let (members, progress) =
        (metrics.membership_config.membership(), Progress::of(metrics, &shared.timeouts));
    let voter = named(members, members.voter_ids(), name).pop_first();
    let learners = named(members, members.non_write_voter_ids(), name);

    if voter.is_some_and(|voter| progress.answers(voter)) {
        return (!learners.is_empty()).then_some((ChangeMembers::RemoveNodes(learners), None));
    }
    if let Some(&learner) = learners.iter().find(|&&id| progress.answers(id)) {
        let voters = members.voter_ids().filter(|&id| Some(id) != voter).chain([learner]).collect();
        let news = match voter {
            Some(voter) => {
                format!(
                    "node {name:?} has caught up and votes again, as {learner:016x} in place of {voter:016x}"
                )
            }
            None => format!("node {name:?} has caught up and now votes"),
        };
        return progress
            .is_caught_up(learner)
            .then_some((ChangeMembers::ReplaceAllVoters(voters), Some(news)));
    }
    let seat = members.get_node(voter.as_ref().or(learners.first())?)?.clone();
    let id = stranger_at(shared, members, name).await?;
    let add = ChangeMembers::AddNodes([(id, seat)].into());
    let news =
        format!("node {name:?} is back without its data; it joins as a learner under the new id {id:016x}");
    Some((ChangeMembers::Batch(vec![ChangeMembers::RemoveNodes(learners), add]), Some(news)))
}

pub(super) fn named(members: &Membership, ids: impl Iterator<Item = u64>, name: &str) -> BTreeSet<u64> {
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

/// Whether the change was committed. If not, it may be yet: Raft holds a change for as long as no quorum answers.
pub(super) async fn change(shared: &Shared, change: ChangeMembers<u64, Seat>) -> bool {
    tokio::select! {
        biased;
        changed = shared.raft.change_membership(change, false) => {
            changed.inspect_err(|error| debug!(%error, "the membership did not change")).is_ok()
        }
        () = shared.view.until_standby() => false,
    }
}
