//! Settlements of more messages than one step deals with, such as all that a lost consumer held.
//!
//! Their messages stay held until their turn. A reply that confirms a connection's settlements waits for all of them.

use std::collections::{BTreeSet, VecDeque};

use super::consumers::Held;
use crate::command::{ConnectionId, Outcome, Request};
use crate::entry::QueueId;

pub struct Settlement {
    pub by: ConnectionId,
    pub outcome: Outcome,
    pub rest: std::vec::IntoIter<Held>,
    /// The queues that messages come back to, and that deliver nothing until then.
    pub queues: BTreeSet<QueueId>,
}

#[derive(Default)]
pub struct Settlements {
    /// They take turns.
    unfinished: VecDeque<Settlement>,
    replies: Vec<(ConnectionId, Request)>,
}

impl Settlements {
    pub fn is_empty(&self) -> bool {
        self.unfinished.is_empty()
    }

    pub fn has_any_of(&self, connection: ConnectionId) -> bool {
        self.unfinished.iter().any(|settlement| settlement.by == connection)
    }

    pub fn push(&mut self, settlement: Settlement) {
        self.unfinished.push_back(settlement);
    }

    pub fn pop(&mut self) -> Option<Settlement> {
        self.unfinished.pop_front()
    }

    pub fn reply_later(&mut self, to: ConnectionId, request: Request) {
        self.replies.push((to, request));
    }

    /// The connection's replies, once it has nothing unfinished.
    pub fn take_replies(&mut self, to: ConnectionId) -> Vec<Request> {
        let is_done = !self.has_any_of(to);
        self.replies.extract_if(.., |reply| is_done && reply.0 == to).map(|(_, request)| request).collect()
    }
}
