//! When to checkpoint, and how much log to keep behind the checkpoint.
//!
//! Log that every member has is purged at once. For a member that is behind, a bounded amount is kept; past that it
//! is given up and needs a snapshot. The one exception is a member that is catching up from a snapshot: its log is
//! kept during the transfer, and afterwards for as long as it gains on the master. A node whose
//! disk is full makes no exception and keeps little, so that no slow member holds producers up. Nor is log kept for a
//! member that is out of space, once a snapshot fits where the entries do not.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrymq_store::StoreConfig;
use openraft::{LogIdOptionExt, ServerState};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Shared;
use super::progress::Progress;
use super::room::FullMembers;

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// The log kept for a member that is behind, in checkpoint intervals.
const CHECKPOINTS_KEPT: u64 = 4;
/// Producers wait while a disk is full, so this much takes a member through a restart.
const KEPT_WHEN_FULL_BYTES: u64 = 16 << 20;

/// The most log that is kept behind the checkpoint.
pub(super) fn keep_bytes(config: &StoreConfig) -> u64 {
    config.checkpoint_bytes.saturating_mul(CHECKPOINTS_KEPT).min(config.max_bytes.unwrap_or(u64::MAX) / 4)
}

#[derive(Default)]
pub(super) struct Retention {
    needed_from: AtomicU64,
    kept_from: AtomicU64,
    catching_up: Mutex<BTreeMap<u64, CatchUp>>,
}

struct CatchUp {
    from: u64,
    transfer: Weak<Transfer>,
    least_lag: u64,
    gained: Instant,
}

/// Lives as long as a snapshot is being sent.
pub(super) struct Transfer;

impl Retention {
    /// The first index that some member lacks. The leader works it out and tells the others.
    pub fn needed_from(&self) -> u64 {
        self.needed_from.load(Relaxed)
    }

    pub fn set_needed_from(&self, index: u64) {
        self.needed_from.store(index, Relaxed);
    }

    /// Whether `index` is to be purged even though a member may lack it.
    pub fn has_given_up(&self, index: u64) -> bool {
        index < self.kept_from.load(Relaxed)
    }

    /// Keeps the log from index `from` for a member that is being sent everything before it.
    pub fn hold_for(&self, member: u64, from: u64) -> Arc<Transfer> {
        let transfer = Arc::new(Transfer);
        let catch_up = CatchUp {
            from,
            transfer: Arc::downgrade(&transfer),
            least_lag: u64::MAX,
            gained: Instant::now(),
        };
        self.catching_up.lock().insert(member, catch_up);
        transfer
    }

    /// The first index held for a catch-up. `position` gives a member's first missing index and its lag.
    fn held_from(&self, now: Instant, stall: Duration, position: impl Fn(u64) -> (u64, u64)) -> Option<u64> {
        let mut catching_up = self.catching_up.lock();
        catching_up.retain(|&member, catch_up| {
            let (next, lag) = position(member);
            catch_up.from = catch_up.from.max(next);
            if catch_up.transfer.strong_count() > 0 {
                catch_up.gained = now;
            } else if lag < catch_up.least_lag {
                (catch_up.least_lag, catch_up.gained) = (lag, now);
            }
            now - catch_up.gained < stall
        });
        catching_up.values().map(|catch_up| catch_up.from).min()
    }
}

pub(super) async fn checkpoint_when_due(shared: Arc<Shared>) {
    loop {
        shared.store.checkpoint_due().await;
        if shared.raft.trigger().snapshot().await.is_err() {
            return;
        }
    }
}

pub(super) async fn purge_when_safe(shared: Arc<Shared>, full: Arc<FullMembers>, keep_bytes: u64) {
    let Shared { store, retention, timeouts, .. } = &*shared;
    let disk_full = store.disk_full();
    // The newest snapshot that has been measured, and its size.
    let mut measured = (None, 0);
    loop {
        sleep(REVIEW_INTERVAL).await;
        let metrics = shared.metrics();
        let progress = Progress::of(&metrics, timeouts);
        if metrics.state == ServerState::Leader {
            let members = || metrics.membership_config.nodes().map(|(&id, _)| id);
            let stuck = |id| full.get(id).filter(|disk| disk.out_of_space && id != metrics.id);
            if measured.0 != metrics.snapshot && members().any(|id| stuck(id).is_some()) {
                measured = (metrics.snapshot, store.snapshot_bytes().await.unwrap_or(u64::MAX));
            }
            let served_by_log =
                members().filter(|&id| stuck(id).is_none_or(|disk| disk.room_bytes < measured.1));
            retention.set_needed_from(served_by_log.map(|id| progress.next_index(id)).min().unwrap_or(0));
        }
        let is_full = *disk_full.borrow();
        let position = |id| (progress.next_index(id), progress.lag(id));
        let held_from = retention.held_from(Instant::now(), timeouts.stall, position);
        let (keep_bytes, held_from) = match is_full {
            true => (keep_bytes.min(KEPT_WHEN_FULL_BYTES).min(store.disk_bytes() / 16), None),
            false => (keep_bytes, held_from),
        };

        let bounded_from = store.purgeable(keep_bytes).map_or(0, |index| index + 1);
        let keep_from = retention.needed_from().max(bounded_from).min(held_from.unwrap_or(u64::MAX));
        let keep_from = keep_from.min(metrics.snapshot.next_index());
        if keep_from > metrics.purged.next_index() {
            if shared.raft.trigger().purge_log(keep_from - 1).await.is_err() {
                return;
            }
            retention.kept_from.fetch_max(keep_from, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STALL: Duration = Duration::from_secs(10);

    #[test]
    fn the_log_is_held_during_a_transfer_and_then_only_while_the_member_gains() {
        let (retention, start) = (Retention::default(), Instant::now());
        let held = |stalls, next, lag| retention.held_from(start + STALL * stalls, STALL, |_| (next, lag));

        let transfer = retention.hold_for(7, 100);
        assert_eq!(held(5, 0, 900), Some(100));
        drop(transfer);
        assert_eq!(held(6, 150, 800), Some(150));
        assert_eq!(held(7, 400, 700), Some(400));
        assert_eq!(held(8, 500, 750), None);
    }
}
