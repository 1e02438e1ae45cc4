//! A broker, or two with a bridge between, running on new files in `TMPDIR` until it is dropped.

mod ferrymq;
mod peer;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ferrymq_tests::{Cluster, Signal};

use self::peer::Peer;
pub use self::peer::fetch;
use crate::client::{Endpoint, Identity, Session};
use crate::error::{Error, Result};
use crate::side::{Broker, Side};

const START_PATIENCE: Duration = Duration::from_secs(300);
const LOGIN_INTERVAL: Duration = Duration::from_millis(2);

/// Where the programs are.
pub struct Programs {
    pub ferrymq: PathBuf,
    /// The checkout, for the scripts that start the peers and the Java driver.
    pub source: PathBuf,
}

enum Running {
    /// Producers use the first.
    FerryMq(Vec<Cluster>),
    Peer(Peer),
    Given,
}

pub struct Site {
    pub producers: Endpoint,
    pub consumers: Endpoint,
    pub pids: Vec<u32>,
    /// From starting the processes until the first login.
    pub start_time: Option<Duration>,
    running: Running,
}

impl Site {
    pub async fn start(side: Side, bridged: bool, programs: &Programs) -> Result<Self> {
        match side.broker {
            Broker::Standalone | Broker::Raft => ferrymq::start(side, bridged, &programs.ferrymq).await,
            _ => peer::start(side, bridged, &programs.source).await,
        }
    }

    pub fn given(producers: Endpoint, consumers: Endpoint, pids: Vec<u32>) -> Self {
        Self { producers, consumers, pids, start_time: None, running: Running::Given }
    }

    pub fn is_given(&self) -> bool {
        matches!(self.running, Running::Given)
    }

    /// `kill -9` of the node that the clients are on, which is the master or leads their queue. Does not wait.
    pub fn kill_master(&mut self) {
        match &mut self.running {
            Running::FerryMq(brokers) => {
                let nodes = brokers[0].nodes().iter().filter(|node| node.pid() == self.pids[0]);
                nodes.for_each(|node| node.signal(Signal::KILL));
            }
            Running::Peer(peer) => peer.nodes[0].signal(Signal::KILL),
            Running::Given => {}
        }
    }

    /// The files in the store of a FerryMQ master.
    pub fn store_files(&self) -> Option<BTreeSet<OsString>> {
        let Running::FerryMq(brokers) = &self.running else { return None };
        let master = brokers[0].nodes().iter().find(|node| node.pid() == self.pids[0])?;
        let files = Path::read_dir(&master.data_dir).ok()?;
        Some(files.flatten().map(|file| file.file_name()).collect())
    }
}

/// Tries until the broker takes a login, and returns when that was. `ended` gives the output of a node that has ended.
async fn first_login(endpoint: &Endpoint, mut ended: impl FnMut() -> Option<String>) -> Result<Instant> {
    let began = Instant::now();
    loop {
        match Session::open(endpoint, &Identity::new(None, false)).await {
            Ok(session) => {
                let now = Instant::now();
                return session.close().await.map(|()| now);
            }
            Err(error) if began.elapsed() > START_PATIENCE => return Err(error),
            Err(_) => {}
        }
        if let Some(output) = ended() {
            return Err(Error::Unfit(format!("a node ended as it started: {}", last_lines(&output))));
        }
        tokio::time::sleep(LOGIN_INTERVAL).await;
    }
}

pub fn last_lines(output: &str) -> String {
    let lines = Vec::from_iter(output.lines().map(str::trim).filter(|line| !line.is_empty()));
    lines[lines.len().saturating_sub(5)..].join(" / ")
}
