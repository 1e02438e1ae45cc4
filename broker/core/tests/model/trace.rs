//! What went into the core and what came out of it, in order.

use ferrymq_core::command::{Command, ConnectionId, ConsumerId, Reply, RequestId, TransactionId};
use ferrymq_core::{Refusal, Sequence};

use crate::census::Census;
use crate::program::{Arguments, Draft};

#[derive(Clone, Debug)]
pub enum Item {
    Asked(ConnectionId, Option<RequestId>, Input),
    Lost {
        connection: ConnectionId,
        by_broker: bool,
    },
    /// Its client has stopped listening.
    Abandoned(ConnectionId),
    Tick,
    Disk {
        log_full: bool,
        scratch_full: bool,
    },
    Failover {
        orderly: bool,
    },

    Answered(RequestId, Answer),
    Delivered(Delivered),
    /// A pull has timed out.
    Nothing(ConsumerId),
    /// The core has nothing left to do, and everything is committed.
    Rested(Box<Census>),
}

#[derive(Clone, Debug)]
pub enum Input {
    Send { lane: u64, transaction: Option<TransactionId>, message: Message },
    Declare(&'static str, Arguments),
    Other(Command),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Message {
    /// A resend has the same.
    pub number: u64,
    /// The client and the lane, which are the same after a reconnect. `None` once it has been scheduled or has died.
    pub producer: Option<(u64, u64)>,
    /// The tick at which it was first sent.
    pub made: u64,
    pub draft: Draft,
}

/// A queue or a subscription.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    Queue(std::sync::Arc<str>),
    /// By client id.
    Durable(String),
    Subscriber(ConsumerId),
}

#[derive(Clone, Debug)]
pub struct Delivered {
    pub consumer: ConsumerId,
    /// `None` for a subscription.
    pub queue: Option<Name>,
    pub number: u64,
    pub sequence: Sequence,
    pub redeliveries: u32,
    pub failures: u32,
    pub starts_group: bool,
    /// The first tick at which its head says that it has expired.
    pub expires: Option<u64>,
}

/// A reply or a refusal, without its words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    Done,
    Prepared,
    ReadOnly,
    Full,
    RolledBack,
    UnknownTransaction,
    IllegalState,
    InvalidDestination,
    InUse,
}

impl From<Result<Reply, Refusal>> for Answer {
    fn from(result: Result<Reply, Refusal>) -> Self {
        match result {
            Ok(Reply::Prepared { read_only: false }) => Self::Prepared,
            Ok(Reply::Prepared { read_only: true }) => Self::ReadOnly,
            Ok(_) => Self::Done,
            Err(Refusal::Full { .. }) => Self::Full,
            Err(Refusal::RolledBack(_)) => Self::RolledBack,
            Err(Refusal::UnknownTransaction) => Self::UnknownTransaction,
            Err(Refusal::IllegalState(_)) => Self::IllegalState,
            Err(Refusal::InvalidDestination(_)) => Self::InvalidDestination,
            Err(Refusal::InUse(_)) => Self::InUse,
            Err(other) => panic!("no program earns this refusal: {other:?}"),
        }
    }
}
