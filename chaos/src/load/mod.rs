//! The clients of a drill. They record what they do and see, and judge nothing.
//!
//! Each protocol gets three lanes: plain sends to a queue, transactions over two queues, and a topic with two
//! durable subscribers. Each node gets a *witness*, which sends to that node alone whenever it claims to be master.

mod amqp;
mod consumer;
mod dial;
pub mod letter;
mod native;
mod openwire;
mod producer;
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use ferrymq_core::Destination;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::amqp::Amqp;
use self::consumer::{Consumer, Habit};
use self::dial::Dialer;
use self::native::Native;
use self::openwire::OpenWire;
use self::producer::Producer;
pub use self::session::Protocol;
use self::session::{RUN_PROPERTY, Source};
use crate::check;
use crate::error::{Error, Result};
use crate::history::{Lane, Micros, Reader, Recorder};
use crate::site::Node;
use crate::wait::{pause, wait_until};

/// Begins the name of every destination that a drill makes.
pub const PREFIX: &str = "ferrymq-chaos";
const WITNESS_PACE: Duration = Duration::from_millis(25);
/// The silence that ends a drain: with nothing owed, and with something.
const QUIET: Micros = 700_000;
const QUIET_WHILE_OWED: Micros = 15_000_000;
const TIDY_PATIENCE: Duration = Duration::from_secs(20);

/// Evaluates `$work` with `$session` as the protocol's type of session.
macro_rules! speaking {
    ($protocol:expr, $session:ident => $work:expr) => {
        match $protocol {
            Protocol::Native => {
                type $session = Native;
                $work
            }
            Protocol::Amqp => {
                type $session = Amqp;
                $work
            }
            Protocol::OpenWire => {
                type $session = OpenWire;
                $work
            }
        }
    };
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Plain,
    Transacted,
    DurableTopic,
    Witness,
}

/// Where the clients go.
pub struct Plan {
    pub producers_on: Vec<Node>,
    pub consumers_on: Vec<Node>,
    pub dead_letter_queues: Vec<String>,
    /// Whether to make dead letters on purpose.
    pub rejects: bool,
}

impl Plan {
    /// Those that every node speaks. The first also serves witnesses and dead letters, which AMQP cannot.
    pub fn protocols(&self) -> Vec<Protocol> {
        let is_spoken =
            |protocol: &Protocol| self.producers_on.iter().all(|node| node.address(*protocol).is_some());
        [Protocol::Native, Protocol::OpenWire, Protocol::Amqp].into_iter().filter(is_spoken).collect()
    }

    /// A wrong address or password is not to be taken for a broker that makes no progress.
    pub async fn check_logins(&self) -> Result<()> {
        for protocol in self.protocols() {
            let mut dialer =
                Dialer::new(format!("{PREFIX}.{:08x}", fastrand::u32(..)), self.producers_on.clone(), 0);
            if !speaking!(protocol, S => dialer.is_admitted::<S>().await) {
                let remedy = "check the nodes' URLs, `user` and the password";
                return Err(Error::Unfit(format!("no node takes a login over {protocol:?}; {remedy}")));
            }
        }
        Ok(())
    }
}

struct Common {
    /// Tells this run's destinations, clients and messages from all others.
    run: String,
    recorder: Arc<Recorder>,
    backlog: watch::Sender<bool>,
    /// Ends the sending.
    stop: CancellationToken,
    /// By lane, the readers that have not yet seen a hello.
    ungreeted: Vec<AtomicUsize>,
    /// Readers without a subscription just now.
    detached: AtomicUsize,
    serial: AtomicU64,
}

impl Common {
    fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }
}

pub struct Load {
    runtime: Handle,
    common: Arc<Common>,
    producers: JoinSet<()>,
    consumers: JoinSet<()>,
    readers: Vec<(Protocol, Consumer)>,
    /// How many lanes, the first ones, send all the time.
    steady: usize,
}

impl Load {
    /// `rate` is messages a second over all the steady lanes.
    pub fn start(runtime: &Handle, plan: &Plan, rate: u32) -> Self {
        let protocols = plan.protocols();
        let mut specs = Vec::new();
        for &protocol in &protocols {
            let styles =
                [(Style::Plain, "plain"), (Style::Transacted, "transacted"), (Style::DurableTopic, "topic")];
            let name = |style| format!("{protocol:?}-{style}").to_lowercase();
            specs
                .extend(styles.map(|(style, word)| (name(word), protocol, style, plan.producers_on.clone())));
        }
        let steady = specs.len();
        let witness = |node: &Node| {
            (format!("witness-{}", node.name), protocols[0], Style::Witness, vec![node.clone()])
        };
        specs.extend(plan.producers_on.iter().map(witness));

        let lane = |(name, protocol, style, _): &(String, Protocol, Style, _)| Lane {
            name: name.clone(),
            readers: if matches!(style, Style::Transacted | Style::DurableTopic) { 2 } else { 1 },
            // To the broker each AMQP connection is a new producer, which an unanswered commit may land behind.
            ordered: plan.producers_on == plan.consumers_on
                && (*protocol, *style) != (Protocol::Amqp, Style::Transacted),
            witness: *style == Style::Witness,
            events: Vec::new(),
        };
        let lanes: Vec<_> = specs.iter().map(lane).collect();
        let common = Arc::new(Common {
            run: format!("{:08x}", fastrand::u32(..)),
            backlog: watch::Sender::new(false),
            stop: CancellationToken::new(),
            ungreeted: lanes.iter().map(|lane| lane.readers.into()).collect(),
            detached: AtomicUsize::new(0),
            serial: AtomicU64::new(0),
            recorder: Arc::new(Recorder::new(lanes.clone())),
        });
        let (producers, consumers) = (JoinSet::new(), JoinSet::new());
        let mut load =
            Self { runtime: runtime.clone(), common, producers, consumers, readers: Vec::new(), steady };

        for (lane, (name, protocol, style, nodes)) in specs.into_iter().enumerate() {
            let name = format!("{PREFIX}.{}.{name}", load.common.run);
            let mut destinations = Vec::new();
            for index in 0..lanes[lane].readers {
                let (destination, durable) = match style {
                    Style::DurableTopic => (Destination::topic(&*name), Some(format!("reader-{index}"))),
                    _ => (Destination::queue(format!("{name}.{index}")), None),
                };
                destinations.push(destination.clone());
                // A second reader speaks the next protocol.
                let turns = protocols.iter().copied().cycle().skip_while(|other| *other != protocol);
                let mut able = turns.filter(|other| durable.is_none() || *other != Protocol::Amqp);
                let protocol = able.nth(index).expect("the turns never end");
                let habit = match (style, protocol) {
                    (Style::Transacted, _) => Habit::Transacts,
                    (Style::Plain, Protocol::Native) if plan.rejects => Habit::Rejects,
                    _ => Habit::Acknowledges,
                };
                let source = Source { destination, durable, selector: None };
                load.add_reader(plan, protocol, lane, Reader::Own(index), source, habit);
            }
            destinations.dedup();
            let pace = if style == Style::Witness {
                WITNESS_PACE
            } else {
                Duration::from_secs(steady as u64) / rate
            };
            let (common, dialer) = (load.common.clone(), Dialer::new(name, nodes, lane));
            let producer = Producer { common, lane, style, destinations, dialer, pace };
            speaking!(protocol, S => load.producers.spawn_on(producer.run::<S>(), runtime));
        }
        for queue in &plan.dead_letter_queues {
            let selector = Some(format!("{RUN_PROPERTY} = '{}'", load.common.run));
            let source = Source { destination: Destination::queue(&**queue), durable: None, selector };
            load.add_reader(plan, protocols[0], 0, Reader::DeadLetters, source, Habit::Acknowledges);
        }
        load
    }

    fn add_reader(
        &mut self,
        plan: &Plan,
        protocol: Protocol,
        lane: usize,
        reader: Reader,
        source: Source,
        habit: Habit,
    ) {
        let (common, index) = (self.common.clone(), self.readers.len());
        let dialer =
            Dialer::new(format!("{PREFIX}.{}.reader-{index}", common.run), plan.consumers_on.clone(), index);
        common.detached.fetch_add(1, Ordering::Relaxed);
        let consumer =
            Consumer { common, lane, reader, source, habit, lags: reader == Reader::Own(1), dialer };
        self.readers.push((protocol, consumer.clone()));
        speaking!(protocol, S => self.consumers.spawn_on(consumer.run::<S>(), &self.runtime));
    }

    pub fn recorder(&self) -> &Arc<Recorder> {
        &self.common.recorder
    }

    /// While this is set, the second reader of each lane stays away.
    pub fn set_backlog(&self, backlog: bool) {
        self.common.backlog.send_replace(backlog);
    }

    /// Whether every reader has its subscription.
    pub fn is_attached(&self) -> bool {
        self.common.detached.load(Ordering::Relaxed) == 0
    }

    /// Whether every steady lane, and a witness, has had a send confirmed that was first made after `since`.
    pub fn flows_since(&self, since: Micros) -> bool {
        let tally = self.recorder().tally();
        let (steady, witnesses) = tally.confirmed_as_of.split_at(self.steady);
        let is_recent = |offered: &Option<Micros>| *offered >= Some(since);
        steady.iter().all(is_recent) && witnesses.iter().any(is_recent)
    }

    /// Stops sending, and returns when the readers have come to the end, whether or not something is missing.
    pub fn drain(&mut self) -> Result<()> {
        self.set_backlog(false);
        self.common.stop.cancel();
        wait_until("the last sends to be answered", || {
            while self.producers.try_join_next().is_some() {}
            Ok(self.producers.is_empty())
        })?;
        // A long backlog may take any time, for as long as it shrinks.
        loop {
            let owed = self.owed();
            match self.await_end() {
                Err(Error::Stalled { .. }) if self.owed() < owed => {}
                ended => return ended,
            }
        }
    }

    fn owed(&self) -> usize {
        self.recorder().history().lanes.iter().map(check::owed).sum()
    }

    fn await_end(&self) -> Result<()> {
        let recorder = self.recorder();
        let began = recorder.now();
        wait_until("the readers to come to the end", || {
            let last_delivery = recorder.tally().last_delivery;
            let quiet = recorder.now() - last_delivery.max(began);
            if quiet < QUIET || !self.is_attached() {
                return Ok(false);
            }
            if self.owed() == 0 || quiet >= QUIET_WHILE_OWED {
                return Ok(true);
            }
            pause(Duration::from_micros(QUIET)).map(|()| false)
        })
    }

    pub fn halt(&mut self) {
        self.runtime.block_on(self.producers.shutdown());
        self.runtime.block_on(self.consumers.shutdown());
    }

    /// Deletes the run's queues and subscriptions from a broker that lives on.
    pub fn tidy(&self) -> Result<()> {
        let own = self.readers.iter().filter(|(_, consumer)| consumer.reader != Reader::DeadLetters);
        let jobs =
            own.cloned().map(|(protocol, consumer)| speaking!(protocol, S => consumer.tidy::<S>().boxed()));
        self.runtime.block_on(async { timeout(TIDY_PATIENCE, join_all(jobs)).await }).map(drop).map_err(
            |_| {
                let run = &self.common.run;
                Error::Unfit(format!(
                    "the queues and subscriptions named {PREFIX}.{run}.* are left; delete them"
                ))
            },
        )
    }
}
