//! Notices a master whose core has stopped taking steps.
//!
//! Only a node that serves is watched, so recovering, restoring and taking over may last as long as they need. Silence
//! is counted in the watchdog's own ticks, and a late tick starts the count again: a frozen process or a machine that
//! is too busy to run anything is not held against the core.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{Broker, Input};

/// How many ticks in a row must find that the core has taken no step.
const TICKS: u32 = 10;

/// What the core's task and the watchdog share.
#[derive(Clone, Default)]
pub(crate) struct Pulse(Arc<Signs>);

#[derive(Default)]
struct Signs {
    has_stepped: AtomicBool,
    is_stalled: AtomicBool,
}

impl Pulse {
    pub fn beat(&self) {
        self.0.has_stepped.store(true, Relaxed);
        self.0.is_stalled.store(false, Relaxed);
    }
}

impl Broker {
    /// Resolves when this node serves, and its core has taken no step for `patience`. Await it on a thread that does
    /// not run the core.
    pub async fn stalled(&self, patience: Duration) {
        let tick = patience / TICKS;
        let mut silent_ticks = 0;
        while silent_ticks < TICKS {
            if silent_ticks == 1 {
                // An idle core needs a reason to take a step.
                let _ = self.mailbox.send(Input::Inspect(Box::new(|_| {})));
            }
            let began = Instant::now();
            sleep(tick).await;
            let has_stepped = self.pulse.0.has_stepped.swap(false, Relaxed);
            let is_excused = self.serving.borrow().is_none() || began.elapsed() > 2 * tick;
            silent_ticks = if has_stepped || is_excused { 0 } else { silent_ticks + 1 };
        }
        self.pulse.0.is_stalled.store(true, Relaxed);
    }

    /// From the end of [`Self::stalled`] until the core's next step.
    pub fn is_stalled(&self) -> bool {
        self.pulse.0.is_stalled.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use ferrymq_core::settings::Settings;
    use ferrymq_store::{LocalLog, Mode, Scratch, ScratchLimits, StoreConfig};
    use tokio::time::timeout;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(1);

    /// Keeps the core in one step until the result is dropped.
    fn stop(broker: &Broker) -> std::sync::mpsc::Sender<()> {
        let (release, released) = std::sync::mpsc::channel();
        let wait = move |_: &mut _| tokio::task::block_in_place(|| _ = released.recv());
        assert!(broker.mailbox.send(Input::Inspect(Box::new(wait))).is_ok());
        release
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn only_a_master_that_takes_no_step_is_stalled() {
        let dir = tempfile::tempdir().unwrap();
        let limits = ScratchLimits { memory_bytes: 1 << 20, disk_bytes: 1 << 20 };
        let (events, incoming) = ferrymq_log::channel();
        let (broker, core) =
            Broker::new(Settings::new("b"), Scratch::open(dir.path(), limits).unwrap(), incoming);
        tokio::spawn(core);

        let recovery = stop(&broker);
        assert!(timeout(PATIENCE * 3 / 2, broker.stalled(PATIENCE)).await.is_err(), "while recovering");
        drop(recovery);

        let config = StoreConfig::new(dir.path(), "b", Mode::Standalone);
        let config = StoreConfig { segment_bytes: 1 << 20, min_free_bytes: 0, ..config };
        let _log = LocalLog::open(config, events).await.unwrap();
        broker.serving().wait_for(Option::is_some).await.unwrap();
        assert!(timeout(PATIENCE * 3 / 2, broker.stalled(PATIENCE)).await.is_err(), "while idle");

        let step = stop(&broker);
        timeout(PATIENCE * 60, broker.stalled(PATIENCE)).await.unwrap();
        assert!(broker.is_stalled());
        drop(step);
        broker.inventory().await.unwrap();
        assert!(!broker.is_stalled());
    }
}
