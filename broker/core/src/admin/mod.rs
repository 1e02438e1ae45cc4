//! What an operator can look at and order, beside what [clients](crate::command) can.
//!
//! The core does one bounded step at a time. For long work the runtime takes a slice of a [`Walk`], reads those
//! messages, has a [`Sweep`] pack them, and orders them treated. Each order is answered with its [`Action`] in the
//! audit trail, once that is durable. The count there changes in the same unit of records as what it counts.

mod death;
mod index;
mod listing;
mod sweep;

use std::fmt;

pub use death::Death;
pub(crate) use death::obituary;
pub use ferrymq_proto::record::Action;
pub use ferrymq_proto::record::action::State;
pub use index::Index;
pub(crate) use listing::{Extent, Spot};
pub use listing::{Filter, Holder, Listed, Place, Scope, Walk, Whereabouts};
pub(crate) use sweep::{Cargo, Fate};
pub use sweep::{Parcel, Sweep, Treatment};

use crate::command::{ConnectionId, Xid};
use crate::message::Envelope;
use crate::{Destination, DestinationKind, FormatLevel, Refusal, Timestamp};

/// The longest reason, and where the other texts of an [`Action`] are cut.
pub const TEXT_BYTES_MAX: usize = 1024;

/// Chosen by the runtime and echoed in the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OrderId(pub u64);

/// Who gives an order, and why.
#[derive(Clone, Debug, Default)]
pub struct Actor {
    pub user: String,
    pub address: String,
    pub reason: String,
}

/// What the audit trail calls an action.
#[derive(Clone, Debug)]
pub struct Label {
    pub action: &'static str,
    pub target: String,
    pub detail: String,
}

impl Label {
    pub fn new(action: &'static str, target: impl ToString) -> Self {
        Self { action, target: target.to_string(), detail: String::new() }
    }

    pub fn with_detail(self, detail: impl ToString) -> Self {
        Self { detail: detail.to_string(), ..self }
    }
}

/// A queue of any kind, as people name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueName {
    /// A topic stands for a subscription to it that is not durable.
    Queue(Destination),
    Subscription {
        client_id: String,
        name: String,
    },
}

impl QueueName {
    pub fn queue(name: &str) -> Self {
        Self::Queue(Destination::queue(name))
    }

    /// The name of a queue that may be created: no pattern, composite or topic.
    pub fn plain(name: &str) -> Result<Self, Objection> {
        let queue = Destination::typed(name).map_err(Refusal::from)?;
        if queue.kind != DestinationKind::Queue || queue.is_pattern() || name.contains(',') {
            return Err(Objection::Invalid(format!(
                "{name:?} is not the name of one queue; leave out wildcards, commas and any prefix but queue://"
            )));
        }
        Ok(Self::Queue(queue))
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(destination) => destination.fmt(f),
            Self::Subscription { client_id, name } => write!(f, "subscription://{client_id}/{name}"),
        }
    }
}

#[derive(Debug)]
pub enum Order {
    Perform(Actor, Deed),
    /// Records the start of work in steps. The orders below name it by [`Action::id`], and do nothing once it has
    /// ended or been stopped.
    Begin(Actor, Label),
    /// The same for work outside the core, which may end the epoch itself and cannot be stopped.
    Request(Actor, Label),
    Treat {
        action: u64,
        parcels: Vec<Parcel>,
    },
    /// Within the duplicate audit's window, one `key` and [`Import::number`] are stored once in a queue.
    Import {
        action: u64,
        into: QueueName,
        key: String,
        messages: Vec<Import>,
    },
    /// Adds to the count of work that changes nothing in the core.
    Count {
        action: u64,
        count: u64,
    },
    End {
        action: u64,
        state: State,
        count: u64,
        note: Option<String>,
    },
}

/// What takes one step.
#[derive(Debug)]
pub enum Deed {
    /// Changes nothing if it exists.
    CreateQueue(String),
    /// With its messages.
    Delete(QueueName),
    /// A paused queue takes messages, and gives none to consumers or bridges.
    SetPaused(QueueName, bool),
    /// Routed as a client's message is, but refused where that would be held.
    Send(Box<Envelope>),
    DropConnection(ConnectionId),
    /// Ends a prepared transaction.
    Resolve {
        transaction: u64,
        commit: bool,
    },
    /// Never lowers it. Whoever orders this has made sure that every node knows the level.
    RaiseLevel(FormatLevel),
    Stop {
        action: u64,
    },
}

#[derive(Debug)]
pub struct Import {
    pub number: u64,
    pub message: Envelope,
    pub redeliveries: u32,
}

/// What a dry run finds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub skipped: u64,
    /// Why the first was skipped.
    pub note: String,
}

/// An XA branch that waits for its transaction manager.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prepared {
    pub id: u64,
    pub xid: Xid,
    pub since: Timestamp,
    pub user: Option<String>,
    pub sends: u64,
    pub bytes: u64,
    pub settlements: u64,
    /// Some of those that it has sent to or consumed from.
    pub destinations: Vec<String>,
}

/// Why an order was refused. Nothing was changed, and nothing recorded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
    /// The same order may work later.
    #[error("{0}")]
    Conflict(String),
}

impl From<Refusal> for Objection {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::InvalidDestination(text)
            | Refusal::InvalidSelector(text)
            | Refusal::InvalidMessage(text) => Self::Invalid(text),
            other => Self::Conflict(other.to_string()),
        }
    }
}
