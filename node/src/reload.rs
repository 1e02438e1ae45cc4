//! Reads the configuration again on SIGHUP, and when it or a file that it names has changed.
//!
//! A file is taken whole or not at all. Changes are found by content, which works for every way of replacing a file,
//! and count once two looks in a row agree, so that a file is not taken half written.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrymq_broker::Broker;
use tokio::signal::unix::Signal;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::sleep;
use tracing::{error, info, warn};

use crate::config::{self, Config, Source};
use crate::systemd::Systemd;

const LOOK_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum Refused {
    #[error(transparent)]
    Invalid(#[from] config::Error),
    #[error("the file has no {0} left, which would open the broker; if that is meant, restart the node")]
    Opens(&'static str),
    #[error(transparent)]
    Crashed(#[from] JoinError),
}

/// How the latest reload went.
#[derive(Default)]
pub struct Outcome {
    pub refused: AtomicBool,
    pub needs_restart: AtomicBool,
}

struct Reloader {
    broker: Broker,
    started_with: Source,
    in_force: Config,
    outcome: Arc<Outcome>,
}

/// Never returns.
pub async fn run(
    config: Config,
    broker: Broker,
    outcome: Arc<Outcome>,
    mut hangups: Signal,
    systemd: Systemd,
) {
    let (file, tls) = (config.source.file.clone(), config.tls.clone());
    let mut taken = (config.source.clone(), tls.first_look);
    let mut last_look = taken.clone();
    let mut reloader = Reloader { broker, started_with: taken.0.clone(), in_force: config, outcome };
    loop {
        let is_asked = tokio::select! {
            Some(()) = hangups.recv() => true,
            () = sleep(LOOK_PAUSE), if file.is_some() => false,
        };
        let Some(file) = file.clone() else {
            warn!("ignored SIGHUP: the node was started without a file that it could read again");
            continue;
        };
        let (looked_at, certificates) = (file.clone(), tls.clone());
        let Ok(look) = spawn_blocking(move || (Source::look(&looked_at), certificates.look())).await else {
            continue;
        };
        if is_asked || (look == last_look && look != taken) {
            taken = look.clone();
            let certificates = tls.clone();
            let reload = async {
                // Certificates are renewed even while the file has a mistake.
                spawn_blocking(move || certificates.reload()).await.ok();
                reloader.reload(file, if is_asked { "SIGHUP" } else { "a changed file" }).await;
            };
            systemd.reloading(reload).await;
        }
        last_look = look;
    }
}

/// What keeps strangers out, each with whether the configuration has any.
fn safeguards(config: &Config) -> [(&'static str, bool); 3] {
    [
        ("[[user]]", !config.users.is_empty()),
        ("user with a role", config.users.has_roles()),
        ("[[permission]]", config.broker.access.has_permissions()),
    ]
}

impl Reloader {
    async fn read(&self, file: PathBuf) -> Result<Config, Refused> {
        let config = spawn_blocking(move || Config::load_without_certificates(&file)).await??;
        let mut pairs = safeguards(&self.in_force).into_iter().zip(safeguards(&config));
        match pairs.find(|((_, had), (_, has))| *had && !has) {
            Some(((lost, _), _)) => Err(Refused::Opens(lost)),
            None => Ok(config),
        }
    }

    async fn reload(&mut self, file: PathBuf, cause: &str) {
        let read = self.read(file).await;
        self.outcome.refused.store(read.is_err(), Ordering::Relaxed);
        match read {
            Ok(config) => self.in_force = config,
            Err(error) => {
                return error!("refused the configuration on {cause}, and kept the old one: {error}");
            }
        }
        let Config { broker: settings, users, source, .. } = &self.in_force;
        self.broker.reconfigure(settings.clone(), users.clone()).await;
        let waiting = Vec::from_iter(self.started_with.needing_restart(source));
        self.outcome.needs_restart.store(!waiting.is_empty(), Ordering::Relaxed);
        if !waiting.is_empty() {
            warn!("restart the node to apply the changes to {}", waiting.join(", ").escape_debug());
        }
        info!("reloaded users, permissions and policies on {cause}");
    }
}
