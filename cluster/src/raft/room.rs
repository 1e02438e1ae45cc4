//! What a Raft broker does about disks that fill.
//!
//! The master holds producers while its own disk is full, or those of so many standbys that the rest are no quorum.
//! Until then a full standby goes on taking entries. When it is down to what a checkpoint needs it is *out of space*:
//! it takes none, but still votes and relays. It resumes when space is freed, or from a snapshot once one fits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::peer::FullDisk;
use ferrymq_store::Store;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Shared;
use super::progress::Progress;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long entries wait for space before their stream is ended. The leader then sends them again.
const WAIT_MAX: Duration = Duration::from_secs(2);

/// The members whose last reply said that their disk is full.
#[derive(Default)]
pub(super) struct FullMembers(watch::Sender<BTreeMap<u64, FullDisk>>);

impl FullMembers {
    pub fn note(&self, id: u64, disk: Option<FullDisk>) {
        self.0.send_if_modified(|full| match disk {
            Some(disk) => full.insert(id, disk).is_none(),
            None => full.remove(&id).is_some(),
        });
    }

    pub fn get(&self, id: u64) -> Option<FullDisk> {
        self.0.borrow().get(&id).copied()
    }
}

/// What a standby tells its leader.
pub(super) fn report(store: &Store) -> Option<FullDisk> {
    let is_full = *store.disk_full().borrow();
    is_full.then(|| FullDisk { out_of_space: store.is_out_of_space(), room_bytes: store.import_room_bytes() })
}

/// Whether the store has space for more entries, after a short wait if need be.
pub(super) async fn has_space(shared: &Shared) -> bool {
    let deadline = Instant::now() + WAIT_MAX;
    while shared.store.measure_space().await.is_ok() && Instant::now() < deadline {
        if !shared.store.is_out_of_space() {
            return true;
        }
        sleep(RETRY_INTERVAL).await;
    }
    false
}

/// Keeps `held` true for as long as producers must wait.
pub(super) async fn watch(shared: Arc<Shared>, full: Arc<FullMembers>, held: watch::Sender<bool>) {
    let (mut own, mut members) = (shared.store.disk_full(), full.0.subscribe());
    let (mut was_crowded, mut was_out_of_space) = (false, false);
    loop {
        let crowding = crowding(&shared, &full);
        let crowded = !crowding.is_empty();
        match (std::mem::replace(&mut was_crowded, crowded), crowded) {
            (false, true) => {
                warn!("too few voters have room, as {crowding:?} are at their disk limit; producers wait")
            }
            (true, false) => info!("the standbys' disks no longer hold producers"),
            _ => {}
        }
        let is_out_of_space = shared.store.is_out_of_space() && !shared.view.is_master();
        match (std::mem::replace(&mut was_out_of_space, is_out_of_space), is_out_of_space) {
            (false, true) => warn!("this node is out of disk space and takes no entries; free some"),
            (true, false) => info!("this node has disk space for entries again"),
            _ => {}
        }
        let hold = *own.borrow_and_update() || crowded;
        held.send_if_modified(|held| std::mem::replace(held, hold) != hold);
        // No event marks a member going quiet.
        tokio::select! {
            Ok(()) = own.changed() => {}
            Ok(()) = members.changed() => {}
            () = sleep(shared.timeouts.heartbeat) => {}
        }
    }
}

/// On the leader, the full voters if the others that answer are no quorum.
fn crowding(shared: &Shared, full: &FullMembers) -> Vec<String> {
    if full.0.borrow().is_empty() {
        return Vec::new();
    }
    let metrics = shared.metrics();
    let (members, progress) = (&metrics.membership_config, Progress::of(&metrics, &shared.timeouts));
    let (crowded, roomy): (Vec<_>, Vec<_>) =
        members.voter_ids().filter(|&id| progress.answers(id)).partition(|&id| full.get(id).is_some());
    if progress.leadership().is_none() || roomy.len() * 2 > members.voter_ids().count() {
        return Vec::new();
    }
    crowded.iter().filter_map(|id| Some(members.get_node(id)?.name.clone())).collect()
}

/// Whether the newest snapshot fits on a full disk.
pub(super) async fn snapshot_fits(store: &Store, disk: FullDisk) -> bool {
    store.snapshot_bytes().await.is_ok_and(|bytes| bytes <= disk.room_bytes)
}
