//! What the core asks the runtime to do.

use std::sync::Arc;

use bytes::Bytes;

use crate::Sequence;
use crate::admin::{Action, Objection, OrderId};
use crate::command::{ConnectionId, Event};
use crate::job::Job;
use crate::message::Locator;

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
