//! The dead letters that wait for room on a full disk, by the queue that they are to leave.
//!
//! An expired message stays ready in its queue, where dispatch passes over it, so it costs nothing here. Any other is
//! held, and listed here with its cause. While anything waits, [`Timer::RetryPostponed`] is set.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::command::{ConnectionId, Reply, Request};
use crate::entry::{Position, QueueId};
use crate::job::Cause;
use crate::master::epoch::{Timer, Unit};

const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// How much of a consumer's reason is kept in memory.
const CAUSE_CHARS_MAX: usize = 256;

/// Where a queue's last dead letter went, and so where its next is expected to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlet {
    /// The first is being read, for a dead-letter exchange.
    Unknown,
    Queue {
        id: QueueId,
        /// What the move wrote.
        bytes: u64,
    },
}

#[derive(Default)]
pub struct Postponed {
    /// The held entries of each queue that waits. It may have only expired ones.
    queues: BTreeMap<QueueId, BTreeMap<Position, Cause>>,
    last_retried: Option<QueueId>,
    is_timer_set: bool,
    /// Known only while the disk is full.
    outlets: FxHashMap<QueueId, Outlet>,
    /// The queues in which the present command has left a message waiting.
    touched: BTreeSet<QueueId>,
    /// Settlements that cannot be confirmed until none of these queues has a held entry here.
    unconfirmed: BTreeMap<BTreeSet<QueueId>, Vec<(ConnectionId, Request)>>,
}

impl Postponed {
    pub fn outlet(&self, id: QueueId) -> Option<Outlet> {
        self.outlets.get(&id).copied()
    }

    pub fn set_outlet(&mut self, id: QueueId, outlet: Option<Outlet>) {
        match outlet {
            Some(outlet) => drop(self.outlets.insert(id, outlet)),
            None => drop(self.outlets.remove(&id)),
        }
    }

    pub fn forget_outlets(&mut self) {
        self.outlets = FxHashMap::default();
    }

    /// The queue has expired messages that must wait.
    pub fn add_queue(&mut self, unit: &mut Unit, id: QueueId) {
        self.queues.entry(id).or_default();
        self.set_timer(unit);
    }

    /// The entry is held.
    pub fn add(&mut self, unit: &mut Unit, id: QueueId, position: Position, mut cause: Cause) {
        if let Cause::Rejected(rejection) = &mut cause {
            rejection.cause = rejection.cause.chars().take(CAUSE_CHARS_MAX).collect();
        }
        self.queues.entry(id).or_default().insert(position, cause);
        self.touched.insert(id);
        self.set_timer(unit);
    }

    /// The first held entry of the queue.
    pub fn first(&self, id: QueueId) -> Option<(Position, &Cause)> {
        self.queues.get(&id)?.first_key_value().map(|(&position, cause)| (position, cause))
    }

    pub fn take_first(&mut self, id: QueueId) -> Option<(Position, Cause)> {
        self.queues.get_mut(&id)?.pop_first()
    }

    /// Nothing of the queue waits any more.
    pub fn remove_queue(&mut self, id: QueueId) {
        self.queues.remove(&id);
    }

    /// The timer has fired. Returns up to `count` of the queues that wait, which take turns.
    pub fn next_to_retry(&mut self, unit: &mut Unit, count: usize) -> Vec<QueueId> {
        self.is_timer_set = false;
        self.touched.clear();
        if !self.queues.is_empty() {
            self.set_timer(unit);
        }
        let after = self.last_retried.map_or(Bound::Unbounded, Bound::Excluded);
        let in_turn = self.queues.range((after, Bound::Unbounded)).chain(&self.queues);
        in_turn.take(count.min(self.queues.len())).map(|(&id, _)| id).collect()
    }

    pub fn retried(&mut self, id: QueueId) {
        self.last_retried = Some(id);
    }

    fn set_timer(&mut self, unit: &mut Unit) {
        if !std::mem::replace(&mut self.is_timer_set, true) {
            unit.set_timer(unit.now() + RETRY_INTERVAL, Timer::RetryPostponed);
        }
    }

    pub fn begin_command(&mut self) {
        self.touched.clear();
    }

    /// Whether the present command has left a message waiting. If so, its reply is kept for [`Self::take_confirmable`].
    pub fn withhold_reply(&mut self, unit: &mut Unit, to: ConnectionId, request: Request) -> bool {
        let is_withheld = request.id.is_some() && !self.touched.is_empty();
        if is_withheld {
            // Its connection goes on meanwhile, as it may be the one to drain the disk.
            unit.finish(to, Request { id: None, ..request }, Ok(Reply::Done));
            let replies = self.unconfirmed.entry(self.touched.clone()).or_default();
            replies.push((to, Request { weight: 0, ..request }));
        }
        is_withheld
    }

    pub fn take_confirmable(&mut self) -> Vec<(ConnectionId, Request)> {
        let (all, mut confirmable) = (&self.queues, Vec::new());
        self.unconfirmed.retain(|queues, replies| {
            let is_done = queues.iter().all(|id| all.get(id).is_none_or(BTreeMap::is_empty));
            if is_done {
                confirmable.append(replies);
            }
            !is_done
        });
        confirmable
    }
}
