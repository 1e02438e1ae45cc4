//! Turns Raft leadership into epochs, and is the only task that proposes batches.
//!
//! Leadership is not enough to serve by: openraft may refuse one proposal and take the next within a term. So an
//! epoch begins with an entry of its own, once applied, and ends at the first doubt. If the node still leads, it
//! begins another.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_log::{Batch, Epoch, FormatLevel, Log, Mastership};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use openraft::ServerState;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::impls::ProgressResponder;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::changes::WindDown;
use super::link::MESSAGE_BYTES_MAX;
use super::machine::Feed;
use super::progress::Progress;
use super::types::{LeaderId, Proposal};
use super::{Shared, election};
use crate::relay::Master;

/// Far more than the broker keeps in flight.
const QUEUED_BATCHES_MAX: usize = 1024;
/// An entry that no peer would take would stop replication for good, so it must not reach the log.
const BATCH_BYTES_MAX: usize = MESSAGE_BYTES_MAX - (8 << 20);
/// At least what frames one body between peers.
const BODY_OVERHEAD_BYTES: usize = 32;
const BEGIN_AGAIN: Duration = Duration::from_millis(1);

/// Why an epoch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum End {
    #[error("this node is stopping")]
    Retired,
    #[error("an operator asked for another master")]
    Transferred,
    #[error("another node has called an election")]
    Outvoted,
    #[error("a quorum of the nodes has stopped answering")]
    QuorumQuiet,
    #[error("the log did not take a batch")]
    Refused,
    #[error("this node's disk has stalled")]
    DiskStalled,
    #[error("a batch of {0} bytes is too large to replicate")]
    TooLarge(usize),
}

/// A request to end the epoch and hand over.
pub(super) struct Transfer {
    /// Any voter, if none is named.
    pub to: Option<u64>,
    pub wind_down: WindDown,
    /// Dropped when the attempt is over.
    pub done: oneshot::Sender<()>,
}

struct EpochLog {
    queue: mpsc::Sender<Batch>,
    overrun: CancellationToken,
}

impl Log for EpochLog {
    fn append(&self, batch: Batch) {
        if self.queue.try_send(batch).is_err() {
            self.overrun.cancel();
        }
    }
}

/// Runs until the node retires, and leaves the broker deposed.
pub(super) async fn run(
    shared: Arc<Shared>,
    feed: Arc<Mutex<Feed>>,
    mut transfers: mpsc::Receiver<Transfer>,
) {
    while let Some(Some((leader, epoch))) = shared.retiring.run_until_cancelled(begin_epoch(&shared)).await {
        let (queue, batches) = mpsc::channel(QUEUED_BATCHES_MAX);
        let overrun = CancellationToken::new();
        let mastership = Mastership {
            epoch,
            broker_id: shared.gate.broker_id(),
            founding_level: founding_level(&shared),
            log: Arc::new(EpochLog { queue, overrun: overrun.clone() }),
            bodies: Arc::new(shared.store.clone()),
        };
        if !feed.lock().await.elect(mastership).await {
            continue;
        }
        // One that came too late for the last epoch is not meant for this one.
        while transfers.try_recv().is_ok() {}
        let name = shared.gate.node.clone();
        info!("this node, {name:?}, is master: epoch {epoch}, term {}", leader.term);
        announce(&shared, Some(Master { name, id: leader.node_id, term: leader.term, epoch })).await;

        let mut successor = None;
        let transferred = async {
            let Some(Transfer { to, wind_down, done }) = transfers.recv().await else {
                return std::future::pending().await;
            };
            successor = Some((to, done));
            timeout(shared.timeouts.stall, wind_down(epoch)).await.ok();
        };
        let end = tokio::select! {
            () = transferred => End::Transferred,
            () = shared.retiring.cancelled() => End::Retired,
            () = overrun.cancelled() => End::Refused,
            end = leadership_lost(&shared, leader) => end,
            end = propose_batches(&shared, leader, batches) => end,
        };
        info!("stepping down as master of epoch {epoch}: {end}");
        announce(&shared, None).await;
        feed.lock().await.depose().await;
        match (end, successor) {
            (End::Transferred, Some((to, _done))) => election::hand_over(&shared, to).await,
            (End::DiskStalled, _) => election::hand_over(&shared, None).await,
            _ => {}
        }
    }
}

/// The highest level that the log says every member knows.
fn founding_level(shared: &Shared) -> FormatLevel {
    shared.metrics().membership_config.nodes().map(|(_, seat)| seat.format_level).min().unwrap_or_default()
}

/// Standbys learn of an epoch from heartbeats, so one is sent at once.
async fn announce(shared: &Shared, master: Option<Master>) {
    shared.view.set_own(master);
    shared.raft.trigger().heartbeat().await.ok();
}

/// Waits until this node leads and has applied an entry that begins an epoch. `None` if Raft has stopped.
async fn begin_epoch(shared: &Shared) -> Option<(LeaderId, Epoch)> {
    let (mut standing, mut metrics) = (shared.standing.clone(), shared.raft.metrics());
    loop {
        let leader = loop {
            if let Ok(leader) = check_leadership(shared) {
                break leader;
            }
            // All metrics change with every entry, so a standby watches only its role.
            if standing.borrow().state == ServerState::Leader {
                metrics.changed().await.ok()?;
            } else {
                standing.changed().await.ok()?;
            }
        };
        let applied = propose(shared, leader, Proposal::BeginEpoch).await?;
        tokio::select! {
            biased;
            _ = leadership_lost(shared, leader) => {}
            index = applied => match index {
                Some(index) => return Some((leader, Epoch(index))),
                None => sleep(BEGIN_AGAIN).await,
            }
        }
    }
}

fn check_leadership(shared: &Shared) -> Result<LeaderId, End> {
    let metrics = shared.raft.metrics();
    let metrics = metrics.borrow_watched();
    let progress = Progress::of(&metrics, &shared.timeouts);
    let leader = progress.leadership().ok_or(End::Outvoted)?;
    if progress.has_quorum() { Ok(leader) } else { Err(End::QuorumQuiet) }
}

async fn leadership_lost(shared: &Shared, leader: LeaderId) -> End {
    let mut standing = shared.standing.clone();
    loop {
        match check_leadership(shared) {
            Ok(now) if now == leader => {}
            Ok(_) => return End::Outvoted,
            Err(end) => return end,
        }
        // No event marks a quorum going quiet.
        if let Ok(Err(_)) = timeout(shared.timeouts.heartbeat, standing.changed()).await {
            return End::Refused;
        }
    }
}

async fn propose_batches(shared: &Shared, leader: LeaderId, mut batches: mpsc::Receiver<Batch>) -> End {
    let mut outcomes = FuturesOrdered::new();
    loop {
        tokio::select! {
            Some(batch) = batches.recv() => {
                let bodies = batch.bodies.iter().map(|(_, body)| body.len() + BODY_OVERHEAD_BYTES);
                let bytes = batch.records.len() + bodies.sum::<usize>();
                if bytes > BATCH_BYTES_MAX {
                    return End::TooLarge(bytes);
                }
                // Two standbys commit without this node's disk, so only this bounds what waits for it in memory.
                if timeout(shared.timeouts.stall, shared.store.room()).await.is_err() {
                    return End::DiskStalled;
                }
                match propose(shared, leader, Proposal::Batch(batch)).await {
                    Some(outcome) => outcomes.push_back(outcome),
                    None => return End::Refused,
                }
            }
            Some(outcome) = outcomes.next() => {
                if outcome.is_none() {
                    return End::Refused;
                }
            }
            else => std::future::pending().await,
        }
    }
}

/// Queues a proposal; `None` if Raft has stopped. The inner future gives its index if it was applied and counted.
async fn propose(
    shared: &Shared,
    leader: LeaderId,
    proposal: Proposal,
) -> Option<impl Future<Output = Option<u64>> + use<>> {
    let (responder, outcome) = ProgressResponder::complete_only();
    shared.raft.write(proposal).with_leader(leader).responder(responder).await.ok()?;
    Some(async move {
        outcome.await.ok()?.ok().filter(|applied| applied.data).map(|applied| applied.log_id.index)
    })
}
