//! What an operator may ask of the master: to add, move or remove a node, or to hand mastership over.
//!
//! Each request names the state that is wanted, so it can be repeated if the master changes meanwhile.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ferrymq_log::Epoch;
use ferrymq_proto::peer::ProbeReply;
use futures_util::future::BoxFuture;
use openraft::ChangeMembers;
use tokio::sync::{MutexGuard, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};
use tracing::info;

use super::Node;
use super::link::PROBE_PATIENCE;
use super::mastership::Transfer;
use super::membership::{change, named};
use super::progress::Progress;
use super::types::{Membership, Metrics, Seat};

/// How long a request waits for the change before it to end.
const TURN_PATIENCE: Duration = Duration::from_secs(10);
/// A new node takes its port at once, but answers only when it has made its files.
const NEWCOMER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    /// Ask again, of whichever node is master then.
    #[error("the master changed or was busy with another change; ask again")]
    Interrupted,
    #[error("there is no member {name:?}; the members are {members:?}")]
    NoSuchMember { name: String, members: BTreeSet<String> },
    #[error("other nodes cannot dial {0:?}; give the node's own address")]
    Wildcard(String),
    #[error(
        "{address:?} and the address of node {other:?}, {others:?}, are not both reachable from another host; \
         give every node an address off loopback"
    )]
    Loopback { address: String, other: String, others: String },
    #[error(
        "node {name:?} does not answer at {address:?} ({reason}); start it first, on an empty data directory, \
         and give the address that it has in its `ha.peers`"
    )]
    Absent { name: String, address: String, reason: String },
    #[error(
        "the node at {0:?} already holds data; start it on an empty data directory, with a running member \
         in its `ha.peers`"
    )]
    NotEmpty(String),
    #[error("node {name:?} is a running member at {address:?}; stop that one first, or choose another name")]
    NameTaken { name: String, address: String },
    #[error("node {0:?} is the only voter; add another first")]
    OnlyVoter(String),
    #[error(
        "without node {name:?} too few voters would answer to make a quorum, as {silent:?} do not; \
         bring those back or remove them first"
    )]
    WouldLoseQuorum { name: String, silent: Vec<String> },
    #[error("node {0:?} cannot be master now: it must vote, answer and have caught up")]
    NotReady(String),
}

/// Lets the broker commit what it wants kept before the epoch ends.
pub type WindDown = Box<dyn FnOnce(Epoch) -> BoxFuture<'static, ()> + Send>;

impl Node {
    /// Takes in the empty node that runs at `address` as a learner, which gets its vote once it has caught up. For a
    /// name that is a member, changes its address.
    pub async fn add(&self, name: &str, address: &str) -> Result<(), ChangeError> {
        let shared = &self.shared;
        let ip = ip_of(address);
        if ip.is_some_and(|ip| ip.is_unspecified()) {
            return Err(ChangeError::Wildcard(address.to_owned()));
        }
        let level = shared.gate.levels.in_force();
        let probed = self.probe_newcomer(name, address).await;
        let reply = probed.map_err(|status| ChangeError::Absent {
            name: name.to_owned(),
            address: address.to_owned(),
            reason: status.message().to_owned(),
        })?;

        let (_turn, metrics) = self.turn().await?;
        // The probe has shown only that the newcomer knows the format level that was in force then.
        if shared.gate.levels.in_force() != level {
            return Err(ChangeError::Interrupted);
        }
        let (members, progress) =
            (metrics.membership_config.membership(), Progress::of(&metrics, &shared.timeouts));
        if reply.has_log
            && (members.get_node(&reply.node_id).is_none() || reply.broker_id != shared.gate.broker_id())
        {
            return Err(ChangeError::NotEmpty(address.to_owned()));
        }
        let (namesakes, others): (Vec<_>, Vec<_>) = members.nodes().partition(|(_, seat)| seat.name == name);
        if let Some((_, seat)) =
            namesakes.iter().find(|&&(&id, _)| id != reply.node_id && progress.answers(id))
        {
            return Err(ChangeError::NameTaken { name: name.to_owned(), address: seat.address.clone() });
        }
        let seat = Seat::new(name, address);
        let step = if namesakes.is_empty() {
            let apart = |other: &Seat| {
                ip.zip(ip_of(&other.address)).is_some_and(|(a, b)| a.is_loopback() != b.is_loopback())
            };
            if let Some((_, other)) = others.iter().find(|(_, other)| apart(other)) {
                let Seat { name: other, address: others, .. } = (*other).clone();
                return Err(ChangeError::Loopback { address: address.to_owned(), other, others });
            }
            ChangeMembers::AddNodes([(reply.node_id, seat)].into())
        } else if namesakes.iter().all(|(_, known)| known.address == address) {
            return Ok(());
        } else {
            ChangeMembers::SetNodes(namesakes.iter().map(|&(&id, _)| (id, seat.clone())).collect())
        };
        self.commit(step).await?;
        info!("node {name:?} is a member at {address:?}");
        Ok(())
    }

    /// Removes a node, running or not. The master only hands over, and is [`ChangeError::Interrupted`].
    pub async fn remove(&self, name: &str, wind_down: WindDown) -> Result<(), ChangeError> {
        let (_turn, metrics) = self.turn().await?;
        let (members, progress) =
            (metrics.membership_config.membership(), Progress::of(&metrics, &self.shared.timeouts));
        let ids = ids_of(members, name)?;
        let rest: BTreeSet<_> = members.voter_ids().filter(|id| !ids.contains(id)).collect();
        let silent = rest.iter().filter(|&&id| !progress.answers(id));
        let silent: Vec<_> = silent.filter_map(|id| Some(members.get_node(id)?.name.clone())).collect();
        if rest.is_empty() {
            return Err(ChangeError::OnlyVoter(name.to_owned()));
        } else if silent.len() * 2 >= rest.len() {
            return Err(ChangeError::WouldLoseQuorum { name: name.to_owned(), silent });
        } else if ids.contains(&metrics.id) {
            self.step_down(None, wind_down).await?;
            return Err(ChangeError::Interrupted);
        }
        let learners = ChangeMembers::RemoveNodes(named(members, members.non_write_voter_ids(), name));
        self.commit(ChangeMembers::Batch(vec![learners, ChangeMembers::ReplaceAllVoters(rest)])).await?;
        info!("removed node {name:?}");
        Ok(())
    }

    /// Returns once the named node is master.
    pub async fn transfer(&self, name: &str, wind_down: WindDown) -> Result<(), ChangeError> {
        let (_turn, metrics) = self.turn().await?;
        let (members, progress) =
            (metrics.membership_config.membership(), Progress::of(&metrics, &self.shared.timeouts));
        let ids = ids_of(members, name)?;
        if ids.contains(&metrics.id) {
            return Ok(());
        }
        let ready = |id: &u64| ids.contains(id) && progress.answers(*id) && progress.is_caught_up(*id);
        let to = members.voter_ids().find(ready).ok_or_else(|| ChangeError::NotReady(name.to_owned()))?;
        self.step_down(Some(to), wind_down).await?;
        timeout(self.shared.timeouts.stall, self.shared.view.master_known()).await.ok();
        let done = self.shared.view.master.borrow().as_ref().is_some_and(|master| master.id == to);
        done.then_some(()).ok_or(ChangeError::Interrupted)
    }

    /// It may have been started only a moment ago.
    async fn probe_newcomer(&self, name: &str, address: &str) -> Result<ProbeReply, Status> {
        let started = Instant::now();
        loop {
            match self.shared.link(name, None).at(address).try_probe(NEWCOMER_PATIENCE).await {
                Err(status) if status.code() == Code::Unavailable && started.elapsed() < PROBE_PATIENCE => {
                    sleep(PROBE_PATIENCE / 20).await;
                }
                probed => return probed,
            }
        }
    }

    /// The right to change the membership, and a view of it in which no change is under way.
    pub(super) async fn turn(&self) -> Result<(MutexGuard<'_, ()>, Metrics), ChangeError> {
        let shared = &self.shared;
        let turn =
            timeout(TURN_PATIENCE, shared.changing.lock()).await.map_err(|_| ChangeError::Interrupted)?;
        let metrics = shared.metrics();
        let settled = metrics.membership_config == metrics.committed_membership_config
            && metrics.membership_config.get_joint_config().len() == 1;
        if settled && shared.view.is_master() { Ok((turn, metrics)) } else { Err(ChangeError::Interrupted) }
    }

    /// Returns once the status shows the change.
    async fn commit(&self, step: ChangeMembers<u64, Seat>) -> Result<(), ChangeError> {
        if !change(&self.shared, step).await {
            return Err(ChangeError::Interrupted);
        }
        self.shared.view.refreshed().await;
        Ok(())
    }

    async fn step_down(&self, to: Option<u64>, wind_down: WindDown) -> Result<(), ChangeError> {
        let (done, finished) = oneshot::channel();
        let transfer = Transfer { to, wind_down, done };
        self.transfers.try_send(transfer).map_err(|_| ChangeError::Interrupted)?;
        timeout(TURN_PATIENCE + self.shared.timeouts.election * 2, finished).await.ok();
        Ok(())
    }
}

fn ids_of(members: &Membership, name: &str) -> Result<BTreeSet<u64>, ChangeError> {
    let ids = named(members, members.nodes().map(|(&id, _)| id), name);
    if ids.is_empty() {
        let members = members.nodes().map(|(_, seat)| seat.name.clone()).collect();
        return Err(ChangeError::NoSuchMember { name: name.to_owned(), members });
    }
    Ok(ids)
}

/// `None` for a host name.
fn ip_of(address: &str) -> Option<IpAddr> {
    address.parse().ok().map(|address: SocketAddr| address.ip())
}
