//! A log that is durable on a quorum of nodes: openraft over gRPC, on the store.
//!
//! A [`Node`] drives the broker through [`LogEvent`]s, as any log does. It reports a batch as committed only once a
//! quorum has synced it, and is `Elected` only after applying everything that earlier masters committed.
//!
//! | Modules | Job |
//! | --- | --- |
//! | `log`, `machine`, `codec`, `directory` | the store and the broker as openraft sees them |
//! | `link`, `network`, `pipeline`, `catch_up`, `service`, `whereabouts` | calls to and from peers |
//! | `mastership`, `election`, `retention`, `room`, `standing`, `status` | the tasks that watch and steer Raft |
//! | `founding`, `membership`, `changes`, `recovery`, `dismissal`, `levels` | who is a member, and what each knows |

mod catch_up;
mod changes;
mod codec;
mod directory;
mod dismissal;
mod election;
mod founding;
mod isolation;
mod levels;
mod link;
mod log;
mod machine;
mod mastership;
mod membership;
mod network;
mod pace;
mod pipeline;
mod progress;
mod recovery;
mod retention;
mod room;
mod service;
mod settings;
mod stall;
mod standing;
mod status;
#[cfg(test)]
mod storage_suite;
mod types;
mod whereabouts;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferrymq_host::Listener;
use ferrymq_log::LogEvent;
use ferrymq_store::{Mode, Store};
use openraft::ReadPolicy;
use openraft::async_runtime::watch::WatchReceiver;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, error, info};

pub use self::changes::{ChangeError, WindDown};
pub use self::dismissal::Dismissal;
pub use self::levels::RollCall;
use self::link::Link;
use self::log::LogStore;
use self::machine::StateMachine;
use self::mastership::Transfer;
use self::network::Network;
use self::pace::Pace;
pub use self::recovery::{Recovery, RecoveryError};
use self::retention::Retention;
pub use self::settings::{Settings, Timeouts};
use self::standing::Standing;
use self::status::View;
pub use self::status::{Member, Role, Status};
use self::types::{LogId, Metrics, Raft};
use crate::peer::Gate;
use crate::relay::{Incoming, Relay};

/// Relayed clients that the node has yet to accept or refuse.
const OFFERS_MAX: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("this node's name is not among the peers {0:?}; set `ha.node` to one of the names in `ha.peers`")]
    NotListed(Vec<String>),
    #[error(
        "the heartbeat ({:?}) must be at least 1 ms, at most a quarter of the election timeout ({:?}) and at most \
         the stall timeout ({:?}), and none may exceed 49 days",
        .0.heartbeat, .0.election, .0.stall
    )]
    Timeouts(Timeouts),
    #[error(transparent)]
    Store(#[from] ferrymq_store::Error),
    #[error("cannot start Raft from {dir:?}: {source}")]
    Recovery { dir: PathBuf, source: io::Error },
    #[error(transparent)]
    Dismissed(Dismissal),
}

/// Why a node has stopped for good. The process should exit; the other nodes carry on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Store(ferrymq_store::Error),
    #[error("Raft has stopped: {0}")]
    Raft(String),
    #[error(transparent)]
    Dismissed(Dismissal),
}

/// One node of a Raft broker. Dropping it stops it in the background.
pub struct Node {
    shared: Arc<Shared>,
    /// The task that holds mastership.
    mastership: TaskTracker,
    transfers: mpsc::Sender<Transfer>,
    /// Closes when the node has stopped, having first shown the failure if there was one.
    failure: watch::Receiver<Option<Failure>>,
}

impl Node {
    /// Recovers the store and serves peers on `listener`. Returns without waiting for any of them, unless the store
    /// holds restored data, together with the clients that standbys offer while this node is master. The receiver of
    /// `events` must be draining.
    pub async fn start(
        settings: Settings,
        listener: Listener,
        events: mpsc::Sender<LogEvent>,
    ) -> Result<(Node, mpsc::Receiver<Incoming>), StartError> {
        let Settings { store: config, peers, timeouts, guard } = settings;
        let name = match &config.mode {
            Mode::Raft { node_name } if peers.contains_key(node_name) => node_name.clone(),
            _ => return Err(StartError::NotListed(peers.into_keys().collect())),
        };
        let raft_config = Arc::new(timeouts.raft_config()?);
        if directory::is_superseded(&config.dir) {
            return Err(StartError::Dismissed(Dismissal::Superseded));
        }
        let store = directory::open(&config, peers.len()).await?;

        let id = store.node_id();
        let gate =
            Arc::new(Gate::new(config.host.clone(), guard, config.broker_name.clone(), name, id, peers));
        gate.levels.raise(store.level());
        if store.is_seed() {
            founding::plant(&gate, &store).await?;
        }
        gate.set_broker_id(store.broker_id().unwrap_or_default());
        let (view, retention) = (View::new(id), Arc::new(Retention::default()));
        let master = view.master.subscribe();
        let (full, pace) = (Arc::<room::FullMembers>::default(), Arc::<Pace>::default());
        let stall = Arc::<stall::Stall>::default();
        let network = Network {
            gate: gate.clone(),
            timeouts,
            master,
            retention: retention.clone(),
            full: full.clone(),
            pace: pace.clone(),
            stall: stall.clone(),
            vote_links: Arc::default(),
            store: store.clone(),
        };
        let held = watch::Sender::new(*store.disk_full().borrow());
        let recovered = async {
            let log = LogStore::new(store.clone(), pace.clone())?;
            let machine = StateMachine::start(store.clone(), events, held.subscribe()).await?;
            let feed = machine.feed();
            let raft = Raft::new(id, raft_config, network, log, machine).await.map_err(io::Error::other)?;
            io::Result::Ok((raft, feed))
        };
        let (raft, feed) = match recovered.await {
            Ok(recovered) => recovered,
            Err(source) => {
                directory::close(&store, &config.dir, gate.peers.len()).await;
                return Err(StartError::Recovery { dir: config.dir, source });
            }
        };
        info!("node {:?} of broker {:?} has the id {id:016x}", gate.node, gate.broker);

        let stopping = CancellationToken::new();
        let shared = Arc::new(Shared {
            standing: standing::watch(raft.server_metrics()),
            raft,
            store,
            gate,
            timeouts,
            view,
            retention,
            pace,
            joining: Mutex::new(()),
            changing: Mutex::new(()),
            called_by: None.into(),
            retiring: stopping.child_token(),
            stopping,
            tasks: TaskTracker::new(),
        });
        // Raft publishes its first metrics before it takes a request.
        shared.raft.is_initialized().await.ok();
        shared.note_members(&shared.metrics());
        let (offers, incoming) = mpsc::channel(OFFERS_MAX);
        let keep_bytes = retention::keep_bytes(&config);
        shared.spawn(service::serve(shared.clone(), listener, offers));
        shared.spawn(membership::run(shared.clone()));
        shared.spawn(whereabouts::announce(shared.clone()));
        shared.spawn(election::watch_leaders(shared.clone()));
        shared.spawn(room::watch(shared.clone(), full.clone(), held));
        shared.spawn(stall::watch(shared.clone(), stall));
        shared.spawn(isolation::watch(shared.clone()));
        shared.spawn(status::observe(shared.clone()));
        shared.spawn(retention::checkpoint_when_due(shared.clone()));
        shared.spawn(retention::purge_when_safe(shared.clone(), full, keep_bytes));

        let mastership = TaskTracker::new();
        let (transfers, asked) = mpsc::channel(1);
        mastership.spawn(mastership::run(shared.clone(), feed, asked).in_current_span());
        mastership.close();
        let (failed, failure) = watch::channel(None);
        tokio::spawn(supervise(shared.clone(), mastership.clone(), config.dir, failed).in_current_span());
        Ok((Node { shared, mastership, transfers, failure }, incoming))
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.shared.view.status.subscribe()
    }

    pub fn relay(&self) -> Relay {
        self.shared.relay()
    }

    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    /// Whether a quorum still follows this node, which has then applied all that was confirmed before the call.
    pub async fn confirm_mastership(&self) -> bool {
        tokio::select! {
            confirmed = self.shared.raft.ensure_linearizable(ReadPolicy::ReadIndex) => confirmed.is_ok(),
            () = self.shared.view.until_standby() => false,
        }
    }

    /// Prepares to stop: this node never serves again. If it is master, it is `Deposed` at once, so the broker should
    /// have committed what it wants kept; the call then returns when another node serves, or after two election
    /// timeouts at most.
    pub async fn hand_over(&self) {
        self.shared.raft.runtime_config().elect(false);
        self.shared.retiring.cancel();
        self.mastership.wait().await;
        election::hand_over(&self.shared, None).await;
    }

    /// Stops Raft, closes the peer port and all relays, and closes the store.
    pub async fn shutdown(&self) {
        self.shared.stopping.cancel();
        self.failure.clone().wait_for(|_| false).await.ok();
    }

    /// Resolves only if the node stops because of a fault.
    pub async fn failed(&self) -> Failure {
        let failure = self.failure.clone().wait_for(Option::is_some).await.ok().and_then(|f| f.clone());
        match failure {
            Some(failure) => failure,
            None => std::future::pending().await,
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.shared.stopping.cancel();
    }
}

/// Waits for a fault or a shutdown, then takes the node down in order.
async fn supervise(
    shared: Arc<Shared>,
    mastership: TaskTracker,
    dir: PathBuf,
    failed: watch::Sender<Option<Failure>>,
) {
    let failure = tokio::select! {
        biased;
        () = shared.stopping.cancelled() => None,
        error = shared.store.failed() => Some(Failure::Store(error)),
        reason = raft_stopped(&shared) => Some(Failure::Raft(reason)),
        dismissal = dismissal::watch(&shared) => Some(Failure::Dismissed(dismissal)),
    };
    if matches!(failure, Some(Failure::Dismissed(Dismissal::Superseded)))
        && let Err(error) = directory::mark_superseded(&dir)
    {
        error!(?dir, %error, "cannot mark the data directory as superseded; do not start a node on it");
    }
    let voters = shared.metrics().membership_config.voter_ids().count();
    shared.stopping.cancel();
    shared.tasks.close();
    shared.tasks.wait().await;
    mastership.wait().await;
    shared.view.close();
    shared.raft.shutdown().await.ok();
    directory::close(&shared.store, &dir, voters).await;
    failed.send_replace(failure);
}

async fn raft_stopped(shared: &Shared) -> String {
    shared.standing.clone().wait_for(|_| false).await.ok();
    shared.raft.is_initialized().await.err().map(|fatal| fatal.to_string()).unwrap_or_default()
}

/// What the tasks of one node have in common.
struct Shared {
    raft: Raft,
    standing: watch::Receiver<Standing>,
    store: Store,
    gate: Arc<Gate>,
    timeouts: Timeouts,
    view: View,
    retention: Arc<Retention>,
    pace: Arc<Pace>,
    joining: Mutex<()>,
    /// Held while the membership is changed.
    changing: Mutex<()>,
    /// The last node with a log that probed this one, and when.
    called_by: parking_lot::Mutex<Option<(String, Instant)>>,
    /// The node will not serve again.
    retiring: CancellationToken,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Shared {
    /// Runs a task until the node stops.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task).in_current_span());
    }

    fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    fn link(&self, name: &str, id: Option<u64>) -> Link {
        Link::new(self.gate.clone(), name, id, self.timeouts.stall)
    }

    fn relay(&self) -> Relay {
        Relay {
            gate: self.gate.clone(),
            master: self.view.master.subscribe(),
            cut_off: self.view.cut_off.subscribe(),
            status: self.view.status.subscribe(),
            hold: self.timeouts.hold,
        }
    }

    fn has_log(&self) -> bool {
        !self.store.indexes().is_empty() || self.store.purged().is_some()
    }

    async fn last_log_id(&self) -> Result<Option<LogId>, ferrymq_store::Error> {
        Ok(self.store.last().await?.and_then(|point| codec::load_point(&point).ok()))
    }

    /// Tells the gate what calls to peers need to know.
    fn note_members(&self, metrics: &Metrics) {
        let seats = metrics.membership_config.nodes();
        self.gate.set_members(seats.map(|(_, seat)| (seat.name.clone(), seat.address.clone())).collect());
        self.gate.has_log.store(self.has_log(), Relaxed);
        self.pace.set_voters(metrics.membership_config.voter_ids());
    }

    /// A node without a log belongs to whichever broker first calls it by its id, even after an earlier one whose
    /// founder was lost before it had stored anything here.
    async fn join_if_empty(&self, broker_id: &str) -> Result<(), ferrymq_store::Error> {
        let _one_at_a_time = self.joining.lock().await;
        if !self.has_log() && self.gate.broker_id() != broker_id {
            self.store.set_broker_id(broker_id.to_owned()).await?;
            self.gate.set_broker_id(broker_id.to_owned());
        }
        Ok(())
    }
}
