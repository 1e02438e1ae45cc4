//! The consumers, what each holds, and which queues they take from.
//!
//! A consumer lists a queue exactly when that queue's [`Audience`] lists the consumer, and the window of an audience is
//! the sum of its consumers'.

mod audience;
mod consumer;
mod credit;
mod deliveries;
mod flow;
mod groups;
mod membership;
mod offers;
mod selection;
mod shared_windows;
mod unsettled;

use std::collections::BTreeSet;
use std::ops::Index;

use rustc_hash::FxHashMap;

pub use audience::{Audience, Offer};
pub use consumer::{Consumer, Proxy, Role};
pub use deliveries::Held;
pub use selection::Selection;
pub use unsettled::{Unsettled, Verdict};

use super::network::transfers::Transfers;
use super::queues::Queues;
use crate::Destination;
use crate::command::{ConnectionId, ConsumerId};
use crate::entry::{Entry, QueueId};
use crate::master::key::ConsumerKey;
use crate::session::Ticket;
use crate::trie::Trie;
use shared_windows::SharedWindows;

#[derive(Default)]
pub struct Consumers {
    all: FxHashMap<ConsumerKey, Consumer>,
    /// Those of clients: no proxies.
    by_connection: FxHashMap<ConnectionId, BTreeSet<ConsumerId>>,
    /// None is empty.
    audiences: FxHashMap<QueueId, Audience>,
    shared_windows: SharedWindows,
    /// By the names and patterns of the queues that they are attached to when those are made.
    watchers: Trie<ConsumerKey>,
    /// How many have ever been added.
    added: u64,
}

/// What a consumer had that has been taken off its queues.
#[derive(Default)]
pub struct Departure {
    pub queues: Vec<QueueId>,
    pub interests: Vec<u64>,
    /// It counted as a consumer of those queues.
    pub was_subscribed: bool,
}

/// One message as it goes to one consumer.
pub struct Handover {
    pub entry: Entry,
    pub starts_group: bool,
    pub ticket: Option<Ticket>,
}

impl Index<ConsumerKey> for Consumers {
    type Output = Consumer;

    fn index(&self, key: ConsumerKey) -> &Consumer {
        &self.all[&key]
    }
}

impl Consumer {
    /// Whether it may be given a message of this queue.
    pub fn has_room(&self, queue: QueueId, transfers: &Transfers) -> bool {
        match self.proxy() {
            Some(proxy) => transfers.has_room(queue, proxy.window, proxy.prefetch),
            None => self.credit.has_room(),
        }
    }
}

impl Consumers {
    pub fn get(&self, key: ConsumerKey) -> Option<&Consumer> {
        self.all.get(&key)
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (ConsumerKey, &Consumer)> {
        self.all.iter().map(|(&key, consumer)| (key, consumer))
    }

    pub fn of_connection(
        &self,
        connection: ConnectionId,
    ) -> impl ExactSizeIterator<Item = ConsumerKey> + Clone {
        let ids = self.by_connection.get(&connection).map(BTreeSet::iter).unwrap_or_default();
        ids.map(move |&id| ConsumerKey(connection, id))
    }

    pub fn audience(&self, queue: QueueId) -> Option<&Audience> {
        self.audiences.get(&queue)
    }

    /// Browsers and proxies too.
    pub fn of_queue(&self, queue: QueueId) -> impl Iterator<Item = ConsumerKey> {
        self.audience(queue).into_iter().flat_map(Audience::members)
    }

    pub fn count(&self, queue: QueueId) -> usize {
        self.audience(queue).map_or(0, Audience::count)
    }

    /// Those who wait for its messages: no browser, proxy or getter.
    pub fn subscribed_to(&self, queue: QueueId) -> impl Iterator<Item = ConsumerKey> {
        let members = self.audience(queue).into_iter().flat_map(Audience::local_members);
        members.map(|member| member.key).filter(|&key| self[key].announced)
    }

    /// Whether the queue has consumers other than proxies.
    pub fn is_attended(&self, queue: QueueId) -> bool {
        self.audience(queue).is_some_and(Audience::is_attended)
    }

    /// How much the queue's consumers prefetch together.
    pub fn window(&self, queue: QueueId) -> u64 {
        self.audience(queue).map_or(0, |audience| audience.window)
    }

    /// Whether messages that are already confirmed may yet turn out to be deliverable.
    pub fn is_searching(&self, queues: &Queues, id: QueueId) -> bool {
        queues.get(id).is_some_and(|queue| queue.awaits_dispatch())
            || self.audience(id).is_some_and(Audience::is_scanning)
    }

    /// Those that have been waiting for a queue of this name, the oldest first.
    pub fn watching(&self, name: &Destination) -> Vec<ConsumerKey> {
        let mut keys = self.watchers.matching(&name.name);
        keys.retain(|&key| self[key].watches().any(|watched| watched.matches(name)));
        keys.sort_by_key(|&key| self[key].elders);
        keys
    }
}
