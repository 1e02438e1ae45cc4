//! The queues that exist, and the messages in them.
//!
//! Every entry is arriving, ready, held or leaving, and each queue's counts are the sums of its entries. An entry
//! becomes ready only together with a wake-up of its queue.

mod contents;
mod cursor;
mod declaration;
mod entries;
mod filter;
mod lifecycle;
mod marks;
mod names;
mod offers;
mod queue;
mod tally;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Index;

use rustc_hash::FxHashMap;

pub use contents::{Amount, Claim, View};
pub use cursor::Cursor;
pub use declaration::Declaration;
pub use filter::{Filter, SubscriptionName, name_of};
pub use queue::{Kind, Queue};
pub use tally::{Count, Meter, Tally};

use crate::backlog::Backlog;
use crate::command::ConnectionId;
use crate::destination::pattern_matches;
use crate::entry::QueueId;
use crate::master::epoch::Epoch;
use crate::master::key::ConsumerKey;
use crate::settings::Settings;
use crate::topology::QueueOptions;
use crate::{Destination, Refusal};
use names::Names;

#[derive(Default)]
pub struct Queues {
    last_deletion: crate::Sequence,
    /// Boxed, since a table has up to twice as many slots as it uses.
    all: FxHashMap<QueueId, Box<Queue>>,
    names: Names,
    /// Those that may have something to dispatch.
    awake: VecDeque<QueueId>,
    /// Consumers of many queues that have gained room.
    askers: Vec<ConsumerKey>,
    /// The live entries of deleted queues, whose bodies have yet to be released.
    abandoned: Vec<Backlog>,
    /// Subscriptions that may drop messages, and had some ready when dispatch last left them.
    lagging: BTreeSet<QueueId>,
    /// In all queues.
    messages: u64,
    /// The whole broker's, which outlasts the queues and leaves out advisories.
    tally: Tally,
}

impl Index<QueueId> for Queues {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.all[&id]
    }
}

pub fn locked(name: &str) -> Refusal {
    Refusal::Locked(format!(
        "cannot obtain exclusive access to locked queue '{name}' in vhost '/'. It could be originally declared on \
         another connection or the exclusive property value does not match that of the original declaration."
    ))
}

impl Kind {
    /// `owner` has the queue if it is exclusive.
    pub fn declared(
        epoch: &Epoch,
        options: QueueOptions,
        owner: Option<ConnectionId>,
        declarer: &str,
    ) -> Self {
        Self::Declared(Box::new(Declaration {
            options,
            owner,
            declarer: declarer.to_owned(),
            last_wanted: epoch.now(),
            lease_timer: None,
            drops_dead_letters: false,
            offered_below: epoch.next_sequence(),
        }))
    }
}

impl Queues {
    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.all.get(&id).map(Box::as_ref)
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.all.iter().map(|(&id, queue)| (id, &**queue))
    }

    pub fn named(&self, name: &Destination) -> Option<QueueId> {
        self.names.queues.get(name).copied()
    }

    /// In the order they were created.
    pub fn named_where(&self, wanted: impl Fn(&Destination) -> bool) -> Vec<QueueId> {
        let found = self.names.queues.iter().filter(|(name, _)| wanted(name));
        let mut ids = Vec::from_iter(found.map(|(_, &id)| id));
        ids.sort_unstable();
        ids
    }

    /// Refuses another connection's exclusive queue.
    pub fn check_open_to(&self, from: ConnectionId, name: &Destination) -> Result<(), Refusal> {
        match self.named(name) {
            Some(id) if self[id].is_closed_to(from) => Err(locked(&name.name)),
            _ => Ok(()),
        }
    }

    /// A queue that the connection may use.
    pub fn existing(&self, from: ConnectionId, name: &str) -> Result<QueueId, Refusal> {
        let queue = Destination::queue(name);
        self.check_open_to(from, &queue)?;
        self.named(&queue)
            .ok_or_else(|| Refusal::InvalidDestination(format!("no queue '{name}' in vhost '/'")))
    }

    pub fn owned_by(&self, owner: ConnectionId) -> Vec<QueueId> {
        let owned = self.names.by_owner.range((owner, QueueId(0))..=(owner, QueueId(u64::MAX)));
        owned.map(|&(_, id)| id).collect()
    }

    pub fn durable_subscription(&self, name: &SubscriptionName) -> Option<QueueId> {
        self.names.subscriptions.get(name).copied()
    }

    /// By name.
    pub fn durable_subscriptions(&self) -> impl Iterator<Item = QueueId> {
        self.names.subscriptions.values().copied()
    }

    pub fn subscriptions_of(&self, client_id: &str) -> impl Iterator<Item = QueueId> {
        let from_first = self.names.subscriptions.range((client_id.to_owned(), String::new())..);
        from_first.take_while(move |((id, _), _)| id == client_id).map(|(_, &id)| id)
    }

    /// Those with a topic or pattern that covers this one, whatever their selectors.
    pub fn subscriptions_to(&self, topic: &Destination) -> Vec<QueueId> {
        self.names.by_topic.matching(&topic.name)
    }

    /// The queues that get a copy of what is sent to a virtual topic.
    pub fn fed_by(&self, settings: &Settings, topic: &Destination) -> Vec<QueueId> {
        let feeds = |rule: usize| {
            !topic.kind.is_temporary() && pattern_matches(&settings.virtual_topics[rule].topic, &topic.name)
        };
        let fed = self.names.virtual_queues.matching(&topic.name).into_iter();
        fed.filter_map(|(queue, rule)| feeds(rule).then_some(queue)).collect()
    }

    /// How many have a name, and how many are durable subscriptions.
    pub fn counts(&self) -> (usize, usize) {
        (self.names.queues.len(), self.names.subscriptions.len())
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }
}
