//! The thin shell around the core: one task feeds it commands and log events, and carries out its effects.
//!
//! Gateways get a [`Link`] for each connection. Message bodies are read and decoded on the link's side, and jobs
//! run beside the core, so the core's task never waits for a disk or a socket.

mod conversion;
mod desk;
mod driver;
mod link;
mod logins;
mod reader;
mod survey;
mod transit;
mod users;
mod watchdog;

use std::sync::Arc;

use ferrymq_core::Index;
use ferrymq_core::admin::Order;
use ferrymq_core::bridge::NetworkStats;
use ferrymq_core::command::{Command, ConnectionId};
use ferrymq_core::message::FormatError;
use ferrymq_core::settings::Settings;
use ferrymq_core::stats::Inventory;
use ferrymq_core::{Core, FormatLevel, Job, Request};
use ferrymq_host::Host;
use ferrymq_log::{Epoch, LogEvent, ReadError};
use ferrymq_store::Scratch;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{mpsc, oneshot, watch};

pub use conversion::converting;
pub use desk::{Desk, DeskError, Search, Underway};
pub use link::{Closed, Commands, Events, Link, RelayWatch};
pub use logins::{Credentials, LoggedIn, LoginRefused, Logins};
pub use transit::{Intake, Transit, Usage, Written};
pub use users::{Account, Edition, Password, Role, Secret, Users};

/// The node cannot go on serving.
#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("a background task failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

/// The core's mailbox. Each link's share of it is bounded by the link's window.
enum Input {
    Connect(Written, oneshot::Sender<Link>),
    Command(ConnectionId, Request, Command),
    Disconnect(ConnectionId),
    /// The connection is gone, through no fault of its client's.
    Interrupt(ConnectionId),
    JobDone(Epoch, Box<Job>),
    Inspect(Box<dyn FnOnce(&mut Core) + Send>),
    Desk(oneshot::Sender<(Epoch, reader::Reader)>),
    Look(Epoch, Box<dyn FnOnce(Index) + Send>),
    Order(Epoch, Box<Order>, desk::Reply),
    /// Ends the term of that epoch, or with none, this term and all to come.
    WindDown(Option<Epoch>, oneshot::Sender<()>),
    Fault(BrokerError),
}

/// A handle on one node's copy of a broker.
#[derive(Clone)]
pub struct Broker {
    host: Host,
    mailbox: mpsc::UnboundedSender<Input>,
    serving: watch::Receiver<Option<Epoch>>,
    level: watch::Receiver<FormatLevel>,
    awaited_since: watch::Receiver<Option<tokio::time::Instant>>,
    logins: Arc<Logins>,
    certified: Option<Arc<str>>,
    relay: Option<Arc<dyn RelayWatch>>,
    commit_seconds: Histogram,
    pulse: watchdog::Pulse,
    scratch: Scratch,
    transit: Arc<Transit>,
    written: Option<Written>,
}

impl Broker {
    /// The future owns the core. Spawn it before opening the log, which replays into `events`; it ends when
    /// `events` closes, or with an error that must stop the node.
    pub fn new(
        settings: Settings,
        scratch: Scratch,
        events: mpsc::Receiver<LogEvent>,
    ) -> (Self, impl Future<Output = Result<(), BrokerError>> + Send) {
        Self::on(Host::default(), settings, scratch, events)
    }

    /// Like [`Self::new`], on a host that may be simulated.
    pub fn on(
        host: Host,
        settings: Settings,
        scratch: Scratch,
        events: mpsc::Receiver<LogEvent>,
    ) -> (Self, impl Future<Output = Result<(), BrokerError>> + Send) {
        let (mailbox, inputs) = mpsc::unbounded_channel();
        let (announce, serving) = watch::channel(None);
        let driver = driver::Driver::new(host.clone(), settings, scratch.clone(), mailbox.clone(), announce);
        let (logins, commit_seconds) = (Arc::default(), driver.commit_seconds.clone());
        let level = driver.level.subscribe();
        let broker = Self {
            host,
            mailbox,
            serving,
            level,
            awaited_since: driver.awaited_since.subscribe(),
            logins,
            certified: None,
            relay: None,
            commit_seconds,
            pulse: driver.pulse.clone(),
            scratch,
            transit: driver.transit.clone(),
            written: None,
        };
        (broker, driver.run(events, inputs))
    }

    /// Makes links ask for a login. The core's settings must name the same users.
    pub fn with_users(self, users: Arc<Users>) -> Self {
        self.logins.replace(users);
        self
    }

    /// A handle for one connection, whose client has shown a verified certificate of this name.
    pub fn certified(&self, name: Option<Arc<str>>) -> Self {
        Self { certified: name, ..self.clone() }
    }

    /// A handle for one connection, which a standby relays.
    pub fn relayed(&self, relay: Arc<dyn RelayWatch>) -> Self {
        Self { relay: Some(relay), ..self.clone() }
    }

    /// A handle for one connection, whose socket's writes are counted there.
    pub fn counting(&self, written: Written) -> Self {
        Self { written: Some(written), ..self.clone() }
    }

    pub fn transit(&self) -> &Transit {
        &self.transit
    }

    /// See [`Core::reconfigure`]. The core hears first, so it knows every user who can log in.
    pub async fn reconfigure(&self, settings: Settings, users: Arc<Users>) {
        let logins = self.logins.clone();
        let change = move |core: &mut Core, done: oneshot::Sender<()>| {
            core.reconfigure(settings);
            logins.replace(users);
            drop(done);
        };
        self.ask(|done| Input::Inspect(Box::new(move |core| change(core, done)))).await;
    }

    pub fn logins(&self) -> &Logins {
        &self.logins
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn has_users(&self) -> bool {
        !self.logins.users().is_empty()
    }

    /// The epoch that this node is serving as master, if any.
    pub fn serving(&self) -> watch::Receiver<Option<Epoch>> {
        self.serving.clone()
    }

    /// The format level in force, by what this node has applied.
    pub fn level(&self) -> watch::Receiver<FormatLevel> {
        self.level.clone()
    }

    /// `None` unless serving. The link lasts no longer than the epoch, and begins with [`Commands::log_in`].
    pub async fn connect(&self) -> Option<Link> {
        let mut link = self.connect_trusted().await?;
        link.commands.require_login(self.logins.clone(), self.certified.clone());
        Some(link)
    }

    /// For what the node does of its own accord, but within the permissions of this user.
    pub async fn connect_as(&self, user: &str) -> Option<Link> {
        let mut link = self.connect_trusted().await?;
        link.commands.act_as(user);
        Some(link)
    }

    /// For what the node does of its own accord, such as dialing a bridge. It needs no login or permission.
    pub async fn connect_trusted(&self) -> Option<Link> {
        let mut link =
            self.ask(|reply| Input::Connect(self.written.clone().unwrap_or_default(), reply)).await?;
        link.commands.watch(self.relay.clone());
        Some(link)
    }

    /// What non-persistent messages have spilled.
    pub fn scratch_disk_bytes(&self) -> u64 {
        self.scratch.disk_bytes()
    }

    /// How long each batch has taken from its proposal until it was durable, while this node was master.
    pub fn commit_seconds(&self) -> &Histogram {
        &self.commit_seconds
    }

    /// Whether this node is master, and its log has left a batch uncommitted for so long that it serves nobody.
    pub fn is_log_stalled(&self) -> bool {
        self.serving.borrow().is_some()
            && self.awaited_since.borrow().is_some_and(|at| at.elapsed() >= ferrymq_log::STALL)
    }

    /// `None` unless serving.
    pub async fn network(&self) -> Option<NetworkStats> {
        self.inspect(|core| core.network()).await?
    }

    /// What this node has applied, master or not. `None` once the broker has ended.
    pub async fn inventory(&self) -> Option<Inventory> {
        self.inspect(|core| core.inventory()).await
    }

    /// Runs `look` between two commands, so it must be quick. `None` once the broker has ended.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Option<T> {
        self.ask(|reply| Input::Inspect(Box::new(move |core| drop(reply.send(look(core)))))).await
    }

    /// Before a planned handover: takes no more commands, commits the acknowledgements it has, sends the replies it
    /// owes and ends every link. The node serves again when it is next elected. Does nothing in another epoch.
    pub async fn wind_down(&self, epoch: Epoch) {
        self.ask(|closer| Input::WindDown(Some(epoch), closer)).await;
    }

    /// The same before a planned stop: the node never serves again.
    pub async fn retire(&self) {
        self.ask(|closer| Input::WindDown(None, closer)).await;
    }

    async fn ask<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> Input) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.mailbox.send(question(reply)).ok()?;
        answer.await.ok()
    }
}
