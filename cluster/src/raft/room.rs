//! Holds producers while the disks of so many standbys are full that the rest are no quorum.
//!
//! A standby takes every entry whatever its disk says, and stops when a write fails. One standby may come to that;
//! a quorum must not, or consumers could no longer drain.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_log::LogEvent;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Shared;
use super::progress::Progress;

/// The members whose last reply to a heartbeat said that their disk is full.
#[derive(Default)]
pub(super) struct FullMembers(Mutex<BTreeSet<u64>>);

impl FullMembers {
    pub fn note(&self, id: u64, is_full: bool) {
        let mut full = self.0.lock();
        if is_full {
            full.insert(id);
        } else {
            full.remove(&id);
        }
    }
}

/// The store tells the broker of this node's own disk, on the same channel. So a hold is renewed for as long as it
/// lasts, and a release is repeated if that disk's state changed meanwhile.
pub(super) async fn watch(shared: Arc<Shared>, full: Arc<FullMembers>, events: mpsc::Sender<LogEvent>) {
    let own = shared.store.disk_full();
    let is_full = || *own.borrow();
    let (mut was_crowded, mut told_last_time) = (false, None);
    loop {
        sleep(shared.timeouts.heartbeat).await;
        let crowding = crowding(&shared, &full);
        let crowded = !crowding.is_empty();
        match (was_crowded, crowded) {
            (false, true) => {
                warn!("too few voters have room, as {crowding:?} are at their disk limit; producers wait")
            }
            (true, false) => info!("the standbys' disks no longer hold producers"),
            _ => {}
        }
        let held = crowded || is_full();
        told_last_time =
            (crowded || told_last_time.is_some_and(|told| was_crowded || told != held)).then_some(held);
        was_crowded = crowded;
        if told_last_time.is_some() && events.send(LogEvent::DiskFull(held)).await.is_err() {
            return;
        }
    }
}

/// On the leader, the full voters if the others that answer are no quorum.
fn crowding(shared: &Shared, full: &FullMembers) -> Vec<String> {
    let full = full.0.lock().clone();
    if full.is_empty() {
        return Vec::new();
    }
    let metrics = shared.metrics();
    let (members, progress) = (&metrics.membership_config, Progress::of(&metrics, &shared.timeouts));
    let (crowded, roomy): (Vec<_>, Vec<_>) =
        members.voter_ids().filter(|&id| progress.answers(id)).partition(|id| full.contains(id));
    if progress.leadership().is_none() || roomy.len() * 2 > members.voter_ids().count() {
        return Vec::new();
    }
    crowded.iter().filter_map(|id| Some(members.get_node(id)?.name.clone())).collect()
}
