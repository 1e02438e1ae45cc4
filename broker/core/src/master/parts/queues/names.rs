//! The ways to find a queue: by its name, by a topic that it subscribes to, and by its owner.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::filter::{SubscriptionName, name_of};
use super::queue::Queue;
use crate::Destination;
use crate::command::ConnectionId;
use crate::entry::QueueId;
use crate::settings::VirtualTopic;
use crate::trie::Trie;

#[derive(Default)]
pub struct Names {
    /// Temporary ones too.
    pub queues: HashMap<Destination, QueueId>,
    pub subscriptions: BTreeMap<SubscriptionName, QueueId>,
    /// Subscriptions of any kind.
    pub by_topic: Trie<QueueId>,
    /// By the topic in the queue's name, with the index of the rule that says so.
    pub virtual_queues: Trie<(QueueId, usize)>,
    /// Exclusive queues.
    pub by_owner: BTreeSet<(ConnectionId, QueueId)>,
}

/// The topics that feed the queue, each with the index of its rule.
fn feeds<'a>(queue: &'a Queue, rules: &'a [VirtualTopic]) -> impl Iterator<Item = (&'a str, usize)> {
    let rules = rules.iter().enumerate().filter(|_| queue.durable && queue.filter().is_none());
    rules.filter_map(|(index, rule)| Some((rule.feed_of(&queue.destination.name)?, index)))
}

impl Names {
    pub fn add(&mut self, id: QueueId, queue: &Queue, rules: &[VirtualTopic]) {
        self.queues.extend(queue.own_name().map(|name| (name.clone(), id)));
        self.subscriptions.extend(queue.definition().map(|definition| (name_of(definition), id)));
        self.by_owner.extend(queue.declaration().and_then(|declaration| Some((declaration.owner?, id))));
        for topic in queue.filter().iter().flat_map(|filter| &filter.topics) {
            self.by_topic.insert(&topic.name, id);
        }
        for (topic, rule) in feeds(queue, rules) {
            self.virtual_queues.insert(topic, (id, rule));
        }
    }

    pub fn remove(&mut self, id: QueueId, queue: &Queue, rules: &[VirtualTopic]) {
        if let Some(name) = queue.own_name() {
            self.queues.remove(name);
        }
        if let Some(definition) = queue.definition() {
            self.subscriptions.remove(&name_of(definition));
        }
        if let Some(owner) = queue.declaration().and_then(|declaration| declaration.owner) {
            self.by_owner.remove(&(owner, id));
        }
        for topic in queue.filter().iter().flat_map(|filter| &filter.topics) {
            self.by_topic.remove(&topic.name, id);
        }
        for (topic, rule) in feeds(queue, rules) {
            self.virtual_queues.remove(topic, (id, rule));
        }
    }
}
