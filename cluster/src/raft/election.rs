//! The two elections that do not wait for a timeout: when the master's process dies, and when it hands over.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::peer as wire;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::errors::Fatal;
use openraft::raft::TransferLeaderRequest;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;
use tracing::{info, warn};

use super::Shared;
use super::progress::Progress;
use super::types::{LeaderId, Types, Vote};
use crate::peer;

/// Time for the other standbys to notice the death too; until they do, they refuse to vote.
const FIRST_CAMPAIGN: Duration = Duration::from_millis(2);
/// Between one standby's campaign and the next one's, so that they seldom compete.
const CAMPAIGN_STAGGER: Duration = Duration::from_millis(12);
/// What an election that is under way is given before it is called again, on top of the time it has taken so far.
const ELECTION_PATIENCE: Duration = Duration::from_millis(100);
/// How many heartbeats a leader must miss to be taken for dead by a node that has no connection to it.
const BEATS_OF_DOUBT: u32 = 3;

/// Watches each leader in turn, and campaigns as soon as its process is known to have gone.
pub(super) async fn watch_leaders(shared: Arc<Shared>) {
    let mut standing = shared.standing.clone();
    let mut _campaign = None;
    loop {
        let (vote, name) = {
            let server = standing.borrow_and_update();
            let seat = server.membership_config.get_node(&server.vote.leader_id.node_id);
            let following = server.vote.committed && server.vote.leader_id.node_id != server.id;
            (server.vote, seat.filter(|_| following).map(|seat| seat.name.clone()))
        };
        if let Some(name) = name {
            tokio::select! {
                sign = death_of(&shared, &name, vote.leader_id) => {
                    info!("node {name:?}, the leader, has gone: {sign}");
                    shared.view.lose(vote.leader_id, "its process has gone");
                    _campaign = Some(AbortOnDropHandle::new(tokio::spawn(campaign(shared.clone(), vote))));
                }
                _ = vote_changed(&shared, vote) => {}
            }
            shared.view.set_master_out_of_reach(false);
            if vote_changed(&shared, vote).await.is_none() {
                return;
            }
        } else if standing.changed().await.is_err() {
            return;
        }
    }
}

/// `None` if Raft has stopped.
async fn vote_changed(shared: &Shared, from: Vote) -> Option<()> {
    let mut standing = shared.standing.clone();
    standing.wait_for(|now| now.vote != from).await.ok().map(drop)
}

/// Returns what shows that the leader's process has gone.
///
/// A name that still leads to an old address shows the same signs. So they count only just after a connection to the
/// leader has broken, or while its heartbeats stay away.
async fn death_of(shared: &Shared, name: &str, LeaderId { term, node_id }: LeaderId) -> &'static str {
    let mut link = shared.link(name, Some(node_id));
    let mut pause = Duration::from_millis(1);
    let (doubt, mut since, mut attended) =
        (shared.timeouts.heartbeat * BEATS_OF_DOUBT, Instant::now(), false);
    loop {
        let request = link.request(wire::Leader { term, node_id });
        let broken = match link.client().attend(request).await {
            Ok(stream) => {
                shared.view.set_master_out_of_reach(false);
                let broken = stream.into_inner().message().await.err();
                (pause, since, attended) = (Duration::from_millis(1), Instant::now(), true);
                broken
            }
            Err(status) => Some(status),
        };
        let code = broken.as_ref().map(tonic::Status::code);
        if let Some(status) = broken {
            link.failed(status);
        }
        // A broken connection proves little, but a refused one means that nothing listens there. A dying process
        // may close its listener last, so the first retries are quick.
        let address = shared.gate.address_of(name).unwrap_or_default();
        let sign = if matches!(code, Some(Code::NotFound | Code::FailedPrecondition)) {
            Some("the process at its address does not lead")
        } else {
            peer::is_refusing(&shared.gate, &address).await.then_some("its port refuses connections")
        };
        let (is_recent, is_heard) = (since.elapsed() < doubt, shared.view.silent_beats() < BEATS_OF_DOUBT);
        match sign {
            Some(sign) if (attended && is_recent) || !is_heard => return sign,
            _ if is_heard && since.elapsed() > doubt * 2 => {
                let why = sign.unwrap_or("its name does not resolve, or nothing answers");
                shared.gate.warn_once(format!(
                    "this node hears node {name:?}, the leader, but cannot relay clients to {address}: {why}"
                ));
                shared.view.set_master_out_of_reach(true);
            }
            _ => {}
        }
        sleep(pause).await;
        pause = (pause * 2).min(shared.timeouts.election);
    }
}

/// Calls pre-votes while there is no new leader, until the timers have had time to take over. A false alarm deposes
/// nobody, since the nodes that still hear the leader refuse.
///
/// A win does not end the campaign. A rival that called its election just before can still depose the winner, and
/// then cannot win itself, since it lacks the winner's first entry.
async fn campaign(shared: Arc<Shared>, dead: Vote) -> Result<(), Fatal<Types>> {
    let (raft, me, dead_id) = (&shared.raft, shared.gate.node_id, dead.leader_id.node_id);
    // A transfer from the dead leader to itself does one thing here: it ends this node's lease, so that it may vote.
    raft.handle_transfer_leader(TransferLeaderRequest::new(dead, dead_id, None)).await?.ok();

    let rivals: Vec<u64> = raft.voter_ids().filter(|&id| id != dead_id).collect();
    let Some(rank) = rivals.iter().position(|&id| id == me) else { return Ok(()) };
    let deadline = Instant::now() + shared.timeouts.election * 2;
    let (mut seen, mut leaderless_since) = (dead, Instant::now());
    sleep(FIRST_CAMPAIGN + CAMPAIGN_STAGGER * rank as u32).await;
    while Instant::now() < deadline && !shared.retiring.is_cancelled() {
        let vote = raft.with_raft_state(|state| *state.vote_ref()).await?;
        if vote == seen {
            raft.trigger().elect(true).await?;
            sleep(CAMPAIGN_STAGGER * rivals.len() as u32).await;
        } else if vote.committed {
            sleep(shared.timeouts.heartbeat).await;
            leaderless_since = Instant::now();
        } else {
            seen = vote;
            sleep(ELECTION_PATIENCE + leaderless_since.elapsed()).await;
        }
    }
    Ok(())
}

/// If this node leads, passes leadership to a live voter that has the whole log and waits until that one serves.
/// The epoch must have ended. `to` narrows the choice to one.
pub(super) async fn hand_over(shared: &Shared, to: Option<u64>) {
    let metrics = shared.metrics();
    if Progress::of(&metrics, &shared.timeouts).leadership().is_none() {
        return;
    }
    let members = metrics.membership_config.membership();
    let others = members.voter_ids().filter(|&id| id != metrics.id && to.is_none_or(|to| to == id));
    let mut candidates: FuturesUnordered<_> =
        others.filter_map(|id| Some(ready_to_lead(shared, id, &members.get_node(&id)?.name))).collect();
    if candidates.is_empty() {
        return;
    }
    let handed_over = timeout(shared.timeouts.election * 2, async {
        while let Some(candidate) = candidates.next().await {
            let Some((id, name)) = candidate else { continue };
            info!("handing mastership over to node {name:?}");
            shared.raft.trigger().transfer_leader(id).await.ok()?;
            if timeout(shared.timeouts.election, shared.view.master_known()).await.is_ok() {
                return Some(());
            }
        }
        None
    });
    if !matches!(handed_over.await, Ok(Some(()))) {
        warn!("no other node took over as master; the others will hold an election if they are a quorum");
    }
}

async fn ready_to_lead<'a>(shared: &Shared, id: u64, name: &'a str) -> Option<(u64, &'a str)> {
    let reply = shared.link(name, None).probe(shared.timeouts.election).await?;
    if reply.node_id != id || reply.retiring {
        return None;
    }
    let wait = shared.raft.wait(Some(shared.timeouts.election));
    wait.metrics(|metrics| Progress::of(metrics, &shared.timeouts).lag(id) == 0, "level").await.ok()?;
    Some((id, name))
}
