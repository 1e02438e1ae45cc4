//! What the core asks the runtime to do.

use std::sync::Arc;

use bytes::Bytes;

use crate::admin::{Action, Objection, OrderId};
use crate::command::{ConnectionId, Event, RequestId};
use crate::message::Locator;
use crate::{Job, Sequence};

/// What comes with each command, and goes back with its [`Effect::Finished`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// `None` asks for no reply unless the command is refused.
    pub id: Option<RequestId>,
    /// The runtime's measure of what the command costs until it is finished.
    pub weight: u32,
}

/// Effects are to be carried out in order.
#[derive(Debug)]
pub enum Effect {
    Tell(ConnectionId, Event<Locator>),
    /// A command has been dealt with. There is one for each command, unless its connection or epoch ends first.
    Finished {
        connection: ConnectionId,
        weight: u32,
        reply: Option<Event<Locator>>,
    },
    /// Put these bytes in the scratch store.
    Keep(Sequence, Bytes),
    /// Take them out again.
    Release(Sequence),
    /// Feed the job its messages, off the core's thread, and hand it back. Jobs must come back in order.
    Run(Box<Job>),
    /// There is one for each order, unless its epoch ends first.
    Answer(OrderId, Result<Arc<Action>, Objection>),
}

/// The next log entry. Bodies must be readable by their numbers once it is committed.
#[derive(Debug)]
pub struct Proposal {
    pub records: Bytes,
    pub bodies: Vec<(Sequence, Bytes)>,
}
