//! What an operator can order, and what some questions are answered with.

use ferrymq_proto::record::action::State;

use super::sweep::Parcel;
use super::terms::{Label, QueueName};
use crate::command::{ConnectionId, Xid};
use crate::message::Envelope;
use crate::{FormatLevel, Timestamp};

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
