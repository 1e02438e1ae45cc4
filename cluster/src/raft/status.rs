//! What a node knows of its broker: the master it relays to, the [`Status`] it shows, and the log lines that tell
//! an operator of each change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ferrymq_log::Epoch;
use openraft::LogIdOptionExt;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tracing::{info, warn};

use super::Shared;
use super::progress::{CAUGHT_UP_ENTRIES, Progress};
use super::types::{LeaderId, Metrics};
use crate::relay::Master;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// From just after `Elected` is sent until about when `Deposed` is.
    Master,
    #[default]
    Standby,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub role: Role,
    /// The node that serves an epoch, while it is being heard from.
    pub master: Option<String>,
    /// The master is heard, but this node's own calls to it fail, so it can relay nobody.
    pub master_out_of_reach: bool,
    /// The last heartbeat that this node heard said that the master commits nothing.
    pub master_stalled: bool,
    pub epoch: Option<Epoch>,
    pub term: u64,
    /// This node votes, has a master and has applied nearly all that is committed: another node may be stopped.
    pub caught_up_voter: bool,
    /// By name. Empty until this node has founded or joined the broker.
    pub members: Vec<Member>,
    /// How many leaderships this node has seen since it started.
    pub elections: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub id: u64,
    pub address: String,
    /// False for a learner, which votes once it has caught up.
    pub voter: bool,
    /// Whether it has been heard from lately. Only the leader knows.
    pub answers: Option<bool>,
    /// The entries that it lacks. Only the leader knows.
    pub lag: Option<u64>,
}

/// Owns the known master, and keeps the status in step with it.
pub(super) struct View {
    me: u64,
    pub master: watch::Sender<Option<Master>>,
    pub status: watch::Sender<Status>,
    /// There is no master to be had from here, though there may be one.
    pub cut_off: watch::Sender<bool>,
    /// Heartbeat intervals since the last heartbeat. Counted rather than timed, so that a pause of this process is
    /// not taken for silence of the master.
    silent_beats: AtomicU32,
    refreshes: watch::Sender<()>,
}

impl View {
    pub fn new(me: u64) -> View {
        View {
            me,
            master: watch::Sender::default(),
            status: watch::Sender::default(),
            cut_off: watch::Sender::default(),
            silent_beats: 0.into(),
            refreshes: watch::Sender::default(),
        }
    }

    pub fn is_master(&self) -> bool {
        self.master.borrow().as_ref().is_some_and(|master| master.id == self.me)
    }

    pub fn silent_beats(&self) -> u32 {
        self.silent_beats.load(Relaxed)
    }

    pub fn set_master_out_of_reach(&self, is: bool) {
        self.status.send_if_modified(|status| std::mem::replace(&mut status.master_out_of_reach, is) != is);
    }

    pub fn set_master_stalled(&self, is: bool) {
        self.status.send_if_modified(|status| std::mem::replace(&mut status.master_stalled, is) != is);
    }

    pub async fn master_known(&self) {
        self.master.subscribe().wait_for(Option::is_some).await.ok();
    }

    pub async fn until_standby(&self) {
        self.master.subscribe().wait_for(|master| master.as_ref().is_none_or(|m| m.id != self.me)).await.ok();
    }

    /// Resolves once the status is no older than this call, or no master is left to describe.
    pub async fn refreshed(&self) {
        let mut refreshes = self.refreshes.subscribe();
        // The first may have been under way already.
        let twice = async { refreshes.changed().await.and(refreshes.changed().await) };
        tokio::select! {
            _ = twice => {}
            () = self.until_standby() => {}
        }
    }

    /// This node's own epoch has begun or ended.
    pub fn set_own(&self, master: Option<Master>) {
        self.update(|known| match known {
            Some(other) if other.id != self.me && master.is_none() => known.clone(),
            _ => master,
        });
    }

    /// The leader has sent a heartbeat, naming the epoch that it serves, if any.
    pub fn heard(&self, master: Option<Master>) {
        self.silent_beats.store(0, Relaxed);
        self.update(|known| {
            match (known, &master) {
                (_, Some(new)) if *known != master => {
                    info!("node {:?} is master: epoch {}, term {}", new.name, new.epoch, new.term);
                }
                (Some(old), None) if old.id != self.me => info!("node {:?} is no longer master", old.name),
                _ => {}
            }
            master
        });
    }

    /// Forgets another node as master if it served under `leader`.
    pub fn lose(&self, leader: LeaderId, why: &str) {
        self.update(|known| match known {
            Some(master) if master.id != self.me && leader_of(master) == leader => {
                info!("node {:?} is no longer master: {why}", master.name);
                None
            }
            _ => known.clone(),
        });
    }

    /// Forgets any master, which closes every relay.
    pub fn close(&self) {
        self.update(|_| None);
    }

    fn update(&self, next: impl FnOnce(&Option<Master>) -> Option<Master>) {
        self.master.send_if_modified(|known| {
            let master = next(known);
            if master == *known {
                return false;
            }
            self.status.send_modify(|status| {
                let own = master.as_ref().is_some_and(|master| master.id == self.me);
                status.role = if own { Role::Master } else { Role::Standby };
                status.master = master.as_ref().map(|master| master.name.clone());
                status.epoch = master.as_ref().map(|master| master.epoch);
                status.caught_up_voter &= master.is_some();
            });
            *known = master;
            true
        });
    }
}

fn leader_of(master: &Master) -> LeaderId {
    LeaderId { term: master.term, node_id: master.id }
}

/// Refreshes the status at every heartbeat interval and change of role, and gives up a master that has gone quiet.
pub(super) async fn observe(shared: Arc<Shared>) {
    let (view, timeouts) = (&shared.view, &shared.timeouts);
    let silent_beats_max = timeouts.election.div_duration_f64(timeouts.heartbeat).ceil() as u32;
    let mut standing = shared.standing.clone();
    let mut beats = interval(timeouts.heartbeat);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut observer =
        Observer { leader: None, elections: 0, since: Instant::now(), silent: BTreeSet::new(), missed: None };
    loop {
        let silent_beats = tokio::select! {
            _ = beats.tick() => view.silent_beats.fetch_add(1, Relaxed),
            Ok(()) = standing.changed() => 0,
        };
        let metrics = shared.metrics();
        shared.note_members(&metrics);
        let known = view.master.borrow().as_ref().map(leader_of);
        match known {
            Some(leader) if metrics.vote.leader_id > leader => {
                view.lose(leader, "an election has been called")
            }
            Some(leader) if silent_beats >= silent_beats_max => view.lose(leader, "it has gone silent"),
            _ => {}
        }
        observer.note_leader(&metrics);
        observer.note_silence(&shared, &metrics);
        observer.publish(&shared, &metrics);
        view.refreshes.send_replace(());
    }
}

struct Observer {
    leader: Option<LeaderId>,
    elections: u64,
    /// When `leader` was first seen.
    since: Instant,
    /// The members that have been reported as not answering.
    silent: BTreeSet<u64>,
    /// The last index that was committed when this process first heard a master.
    missed: Option<u64>,
}

impl Observer {
    fn note_leader(&mut self, metrics: &Metrics) {
        let leader = metrics.vote.leader_id;
        // Term 0 is the founder's first entry, which nobody voted for.
        if !metrics.vote.committed || leader.term == 0 || self.leader == Some(leader) {
            return;
        }
        (self.leader, self.since) = (Some(leader), Instant::now());
        self.elections += 1;
        self.silent.clear();
        if let Some(seat) = metrics.membership_config.get_node(&leader.node_id) {
            info!("node {:?} won the election for term {}", seat.name, leader.term);
        }
    }

    fn note_silence(&mut self, shared: &Shared, metrics: &Metrics) {
        let progress = Progress::of(metrics, &shared.timeouts);
        if progress.leadership().is_none() || self.since.elapsed() < shared.timeouts.election {
            return;
        }
        for id in metrics.membership_config.voter_ids() {
            let Some(seat) = metrics.membership_config.get_node(&id) else { continue };
            if !progress.answers(id) && self.silent.insert(id) {
                warn!("node {:?} is not answering", seat.name);
            } else if progress.answers(id) && self.silent.remove(&id) {
                info!("node {:?} answers again, {} entries behind", seat.name, progress.lag(id));
            }
        }
    }

    fn publish(&mut self, shared: &Shared, metrics: &Metrics) {
        let progress = Progress::of(metrics, &shared.timeouts);
        let voters: BTreeSet<u64> = metrics.membership_config.voter_ids().collect();
        let settled = metrics.committed_membership_config.get_joint_config();
        let member = |(&id, seat): (&u64, &super::types::Seat)| Member {
            name: seat.name.clone(),
            id,
            address: seat.address.clone(),
            // Until the change that promotes it is complete, an election still needs a quorum of the old voters.
            voter: settled.first().is_some_and(|old| old.contains(&id)),
            answers: progress.leadership().map(|_| progress.answers(id)),
            lag: progress.leadership().map(|_| progress.lag(id)),
        };
        let mut members: Vec<_> = metrics.membership_config.nodes().map(member).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));

        // While one voter replaces another, neither may be relied on alone.
        let votes = settled.len() == 1 && settled[0].contains(&metrics.id) && voters.contains(&metrics.id);
        let applied = metrics.last_applied.next_index();
        let committed = metrics.cluster_committed.map(|id| id.index);
        // Heartbeats travel apart from entries, so a node that is only a little behind may not be getting any yet.
        self.missed = self.missed.or(committed.filter(|_| shared.view.master.borrow().is_some()));
        let level = self.missed.is_some_and(|missed| missed < applied)
            && committed.is_some_and(|index| index < applied + CAUGHT_UP_ENTRIES);

        shared.view.status.send_if_modified(|status| {
            let next = Status {
                term: metrics.current_term,
                caught_up_voter: votes && level && status.master.is_some(),
                members,
                elections: self.elections,
                ..status.clone()
            };
            std::mem::replace(status, next) != *status
        });
    }
}
