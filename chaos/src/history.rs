//! What the clients did and saw, and which faults were injected, on one clock.
//!
//! A request is recorded before it is written and an answer after it is read, so the record can only make the
//! broker look better than it was.

use std::collections::HashMap;
use std::time::{Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

/// Since the load began.
pub type Micros = u64;

/// One producer, whose messages are numbered from 0, and the readers that are each owed a copy of every one.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    pub name: String,
    pub readers: usize,
    /// False where no order is promised, as across a bridge.
    pub ordered: bool,
    /// It sends only while one given node is master, so it may never send.
    pub witness: bool,
    pub events: Vec<(Micros, Event)>,
}

impl Lane {
    /// When each confirm came, how long it had taken, and for how many messages it was.
    pub fn confirms(&self) -> impl Iterator<Item = (Micros, Micros, u64)> {
        let mut offers = HashMap::new();
        self.events.iter().filter_map(move |&(at, ref event)| match *event {
            Event::Offered { first, count } => offers.insert(first, (at, count)).and(None),
            Event::Answered { first, outcome } => {
                let (offered, count) = offers.remove(&first)?;
                (outcome == Outcome::Confirmed).then_some((at, at - offered, count))
            }
            _ => None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reader {
    Own(usize),
    DeadLetters,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Master {
    pub broker: String,
    pub epoch: u64,
    pub node: String,
}

/// A request without one has an unknown outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Confirmed,
    Refused,
    /// No commit was ever sent.
    RolledBack,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case", tag = "event")]
pub enum Event {
    /// The next messages: one, or a transaction.
    Offered {
        first: u64,
        count: u64,
    },
    Resent {
        first: u64,
    },
    Answered {
        first: u64,
        outcome: Outcome,
    },
    /// A confirm on a connection that is known to belong to this master.
    Witnessed {
        master: Box<Master>,
        asked: Micros,
    },
    Delivered {
        reader: Reader,
        connection: u64,
        number: u64,
        flagged: bool,
    },
    /// A body that no producer wrote.
    Garbled {
        reader: Reader,
    },
    /// Acknowledged as one, or else sent to the dead-letter queue.
    Settling {
        reader: Reader,
        settlement: u64,
        numbers: Vec<u64>,
        rejected: bool,
    },
    Settled {
        settlement: u64,
        outcome: Outcome,
    },
}

/// One injected fault, from its beginning to its healing.
#[derive(Clone, Debug, Serialize)]
pub struct Injection {
    pub fault: &'static str,
    #[serde(rename = "from_us")]
    pub from: Micros,
    #[serde(rename = "to_us")]
    pub to: Micros,
    /// What was done, to which nodes.
    pub action: String,
    /// What showed that it took hold.
    pub evidence: Option<String>,
}

#[derive(Default)]
pub struct History {
    /// When the clock stood at 0, in UTC, to match it with the nodes' logs.
    pub began: String,
    pub lanes: Vec<Lane>,
    pub injections: Vec<Injection>,
    /// Whether the readers got to the end of their queues. If not, a missing message proves nothing.
    pub drained: bool,
    /// How the broker failed to come back, if it did.
    pub breakdown: Option<String>,
    /// The longest that a producer may go without a confirm, if the user has set a limit.
    pub pause_max: Option<Micros>,
}

/// Running totals, for the progress line and for faults that wait for an effect.
#[derive(Clone, Default)]
pub struct Tally {
    pub confirmed: u64,
    pub delivered: u64,
    pub last_delivery: Micros,
    /// By lane, when the latest confirmed request was first made.
    pub confirmed_as_of: Vec<Option<Micros>>,
    /// The latest master of the producers' broker to have confirmed something.
    pub master: Option<Master>,
}

pub struct Recorder {
    began: Instant,
    history: Mutex<History>,
    tally: Mutex<Tally>,
}

impl Recorder {
    pub fn new(lanes: Vec<Lane>) -> Self {
        let tally = Tally { confirmed_as_of: vec![None; lanes.len()], ..Tally::default() };
        let history = History {
            began: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            lanes,
            ..History::default()
        };
        Self { began: Instant::now(), history: history.into(), tally: tally.into() }
    }

    pub fn now(&self) -> Micros {
        self.began.elapsed().as_micros() as Micros
    }

    pub fn record(&self, lane: usize, event: Event) {
        let mut history = self.history.lock();
        history.lanes[lane].events.push((self.now(), event));
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
    }
}

pub fn seconds(at: Micros) -> f64 {
    at as f64 / 1e6
}
