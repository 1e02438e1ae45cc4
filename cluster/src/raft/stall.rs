//! Notices a leader that is heard but commits nothing, as when its standbys are out of space. Heartbeats pass that on.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrymq_log::STALL;
use openraft::LogIdOptionExt;
use tokio::time::{Instant, sleep};

use super::Shared;

#[derive(Default)]
pub(super) struct Stall(AtomicBool);

impl Stall {
    pub fn is_stalled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub(super) async fn watch(shared: Arc<Shared>, stall: Arc<Stall>) {
    let (mut applied, mut since) = (None, Instant::now());
    loop {
        sleep(shared.timeouts.heartbeat).await;
        let metrics = shared.metrics();
        let next = metrics.last_applied.next_index();
        let is_waiting = shared.view.is_master() && metrics.last_log_index.is_some_and(|last| last >= next);
        if !is_waiting || applied != Some(next) {
            applied = Some(next);
            since = Instant::now();
        }
        stall.0.store(since.elapsed() >= STALL, Relaxed);
    }
}
