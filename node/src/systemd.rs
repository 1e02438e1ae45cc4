//! What a node tells systemd, for `Type=notify`. Without `NOTIFY_SOCKET` nothing is sent.
//!
//! Ready means that the node has its ports and has recovered its data, and never that it has a master: that takes
//! other nodes, which an operator may start only once this one has.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sd_notify::NotifyState;
use tokio::time::sleep;
use tracing::warn;

const ROLE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Systemd {
    /// From ready until stopping. The end of a reload is reported as "ready" too, so it is reported only then.
    running: Arc<Mutex<bool>>,
}

impl Systemd {
    pub fn ready(&self) {
        let mut running = self.running.lock();
        *running = true;
        tell(&[NotifyState::Ready]);
    }

    pub fn stopping(&self) {
        let mut running = self.running.lock();
        *running = false;
        tell(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
    }

    pub async fn reloading(&self, reload: impl Future<Output = ()>) {
        let now = NotifyState::monotonic_usec_now();
        self.tell_while_running(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(now)));
        reload.await;
        self.tell_while_running(&[NotifyState::Ready]);
    }

    /// Keeps the node's role in `systemctl status`. Never returns.
    pub async fn show_role(self, node: String, master: impl Fn() -> Option<String>) {
        let mut shown = String::new();
        loop {
            let role = match master() {
                Some(master) if master == node => "master".to_owned(),
                Some(master) => format!("standby of {master:?}"),
                None => "waiting for a master".to_owned(),
            };
            if role != shown {
                self.tell_while_running(&[NotifyState::Status(&role)]);
                shown = role;
            }
            sleep(ROLE_PAUSE).await;
        }
    }

    fn tell_while_running(&self, states: &[NotifyState]) {
        let running = self.running.lock();
        if *running {
            tell(states);
        }
    }
}

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        warn!(%error, "cannot report to systemd at NOTIFY_SOCKET");
    }
}
