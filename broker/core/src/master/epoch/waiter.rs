//! What the master does once the records that were written before it are committed.

use crate::Refusal;
use crate::admin::{Objection, OrderId};
use crate::command::{ConnectionId, Event, Reply, Request};
use crate::durable::{LinkKey, ScheduleKey};
use crate::entry::{Position, QueueId};
use crate::master::key::ConsumerKey;
use crate::message::Locator;

pub enum Waiter {
    /// The command is answered: with `None`, as done. A large unit has a waiter for each message, so they are kept small.
    Finish(ConnectionId, Request, Option<Box<Result<Reply, Refusal>>>),
    /// The connection is told this.
    Tell(ConnectionId, Box<Event<Locator>>),
    /// What the queue's oldest pending unit has added may be dispatched.
    Arrived(QueueId),
    Removed(QueueId, Position),
    FailuresLogged(QueueId, Position, u16),
    FlagLogged(QueueId, Position),
    /// The queue may be delivered up to a higher mark.
    Marked(QueueId),
    MarksLowered(QueueId),
    ConsumerAdded(ConsumerKey),
    /// The scheduler may start its next round.
    RoundCommitted,
    SchedulerCommanded,
    /// This schedule is new, or has moved on to its next turn.
    Scheduled(ScheduleKey),
    /// The duplicate audit has dropped its oldest producers.
    ProducersForgotten,
    /// The transfers of the link up to this number may be sent.
    TransferLogged(LinkKey, u64),
    /// The peer's answer to this transfer is durable.
    TransferEnded(LinkKey, u64),
    /// The session may use the packet number again.
    PacketCompleted(QueueId, u16),
    /// An operator's order is answered with this action of the audit trail.
    Administered(OrderId, Box<Result<u64, Objection>>),
}

impl Waiter {
    pub fn finish(connection: ConnectionId, request: Request, result: Result<Reply, Refusal>) -> Self {
        Self::Finish(connection, request, (result != Ok(Reply::Done)).then(|| Box::new(result)))
    }
}

/// When a command's reply may go out.
pub enum Answer {
    Now,
    /// Once everything decided so far is durable.
    Durably(Reply),
    /// The same, once the messages that have been rejected so far have reached their dead-letter exchanges too.
    Settled,
    /// The command is held, and will be answered from where it waits.
    Later,
}

impl Answer {
    pub const DONE: Self = Self::Durably(Reply::Done);
}
