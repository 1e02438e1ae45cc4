//! A read-only look at the master's live state.
//!
//! Each kind of thing has a cheap list of keys, and a description for one key. A caller that wants them all takes a
//! few at a time, so the core never stands still; a key whose thing has gone meanwhile gives `None`.

mod obstacle;

use super::clients::Clients;
use super::epoch::Epoch;
use super::key::ConsumerKey;
use super::parts::Parts;
use super::parts::room::Shortage;
use crate::bridge::{LinkStats, NetworkStats};
use crate::command::ConnectionId;
use crate::entry::{Position, QueueId, RANKS};
use crate::message::Home;
use crate::settings::Limits;
use crate::stats::{
    BrokerStats, ConnectionStats, ConsumerStats, ExchangeStats, QueueStats, SubscriptionStats, TopicStats,
};
use crate::topology::Binding;
use crate::{Destination, Sequence, Timestamp};
use obstacle::obstacle;

#[derive(Clone, Copy)]
pub struct Survey<'a> {
    pub(super) epoch: &'a Epoch,
    pub(super) parts: &'a Parts,
    pub(super) clients: &'a Clients,
}

/// Stands for a queue or a subscription, within one epoch.
#[derive(Clone, Copy, Debug)]
pub struct QueueKey(QueueId);

impl Survey<'_> {
    /// Costs the same whatever the broker holds.
    pub fn broker(self) -> BrokerStats {
        let Self { epoch, parts, clients } = self;
        let (now, prepared) = (epoch.now(), &epoch.durable().branches().prepared);
        let (messages, schedules) = (parts.queues.messages(), epoch.durable().schedules().len() as u64);
        BrokerStats {
            master_for: now.since(epoch.began()),
            messages,
            counters: parts.queues.tally().counters.clone(),
            rates: parts.queues.tally().rates(now),
            duplicates_dropped: parts.duplicates.dropped(),
            topics: parts.topics.names().len() as u64,
            exchanges: parts.exchanges.count() as u64,
            retained: parts.retained.topics().len() as u64,
            schedules,
            prepared_transactions: prepared.len() as u64,
            // Branches are numbered in the order that they were prepared.
            oldest_prepared: prepared.values().next().map(|branch| now.since(Timestamp(branch.since))),
            open_transactions: clients.transactions.iter().len().saturating_sub(prepared.len()) as u64,
            held_sends: clients.lanes().held_sends(),
            index_bytes: (messages + schedules) * Limits::INDEX_BYTES_PER_MESSAGE,
            index_limit_bytes: epoch.settings().limits.index_bytes,
            transaction_bytes: clients.transactions.bytes(),
            disk_full: parts.room.is_full(Home::Log) || parts.room.is_full(Home::Scratch),
        }
    }

    pub fn queue_keys(self) -> Vec<QueueKey> {
        self.parts.queues.iter().map(|(id, _)| QueueKey(id)).collect()
    }

    pub fn queue_named(self, name: &Destination) -> Option<QueueKey> {
        self.parts.queues.named(name).map(QueueKey)
    }

    pub fn subscription_named(self, client_id: String, name: String) -> Option<QueueKey> {
        self.parts.queues.durable_subscription(&(client_id, name)).map(QueueKey)
    }

    /// `None` for a subscription that is not durable.
    pub fn queue(self, QueueKey(id): QueueKey) -> Option<QueueStats> {
        let Self { epoch, parts, clients } = self;
        let queue = parts.queues.get(id).filter(|queue| !queue.is_fleeting_subscription())?;
        let view = parts.queues.view(epoch, id)?;
        let firsts = (0..RANKS).filter_map(|rank| view.first_from(Position::new(rank, Sequence(0))));
        let oldest = (queue.contents.total.messages > 0).then(|| firsts.map(|entry| entry.arrived()).min());
        let limit = |policy: u64, declared: u64| Some(policy.min(declared)).filter(|&limit| limit < u64::MAX);
        let stats = QueueStats {
            destination: queue.destination.clone(),
            subscription: queue.definition().map(|definition| SubscriptionStats {
                client_id: definition.client_id.clone(),
                name: definition.name.clone(),
                selector: definition.selector.clone(),
            }),
            lasting: queue.durable,
            ready: queue.contents.ready().messages,
            in_flight: queue.contents.held.messages,
            bytes: queue.contents.total.bytes,
            dead_letters: view.backlogs().map(|backlog| backlog.dead_letters()).sum(),
            consumers: parts.consumers.count(id) as u64,
            producers: queue.own_name().map_or(0, |name| parts.usage.of(name).producers.max(0) as u64),
            oldest_age: oldest.flatten().map(|arrived| epoch.now().since(arrived)),
            counters: queue.tally.counters.clone(),
            rates: queue.tally.rates(epoch.now()),
            deliveries: queue.tally.deliveries,
            max_messages: limit(queue.policy.max_messages, queue.declared_limit().messages),
            max_bytes: limit(queue.policy.max_bytes, queue.declared_limit().bytes),
            paused: queue.paused,
            producers_held: parts.room.is_awaited(Shortage::Queue(id)) && !clients.lanes().is_empty(),
            obstacle: None,
        };
        Some(QueueStats { obstacle: obstacle(parts, id, &stats), ..stats })
    }

    pub fn consumers_of_queue(self, QueueKey(id): QueueKey, at_most: usize) -> Vec<ConsumerStats> {
        let mut keys = Vec::from_iter(self.parts.consumers.of_queue(id));
        keys.sort_unstable();
        let describe = |key| {
            let mut stats = self.consumer(key)?;
            stats.full |=
                stats.bridge && !self.parts.consumers[key].has_room(id, &self.parts.network.transfers);
            Some(stats)
        };
        keys.into_iter().filter_map(describe).take(at_most).collect()
    }

    pub fn consumers_of_connection(self, id: ConnectionId, at_most: usize) -> Vec<ConsumerStats> {
        self.parts.consumers.of_connection(id).filter_map(|key| self.consumer(key)).take(at_most).collect()
    }

    fn consumer(self, key: ConsumerKey) -> Option<ConsumerStats> {
        let consumer = self.parts.consumers.get(key)?;
        let (mut subscription, credit) = (consumer.subscription.clone(), &consumer.credit);
        subscription.prefetch = credit.prefetch();
        if let Some(proxy) = consumer.proxy() {
            subscription.name.clone_from(&proxy.origin);
            subscription.destination = consumer.names.first().cloned().unwrap_or_default();
            subscription.selector = consumer.selector.as_ref().map(|selector| selector.text().to_owned());
            subscription.prefetch = proxy.prefetch;
        }
        Some(ConsumerStats {
            connection: key.0,
            client: self.parts.connections.get(key.0)?.client.clone(),
            unacked: credit.unsettled.len() as u64,
            delivered: credit.unsettled.deliveries(),
            bridge: consumer.proxy().is_some(),
            full: credit.active && subscription.prefetch > 0 && !credit.has_room(),
            subscription,
        })
    }

    pub fn connection_keys(self) -> Vec<ConnectionId> {
        self.parts.connections.iter().map(|(id, _)| id).collect()
    }

    pub fn connection(self, id: ConnectionId) -> Option<ConnectionStats> {
        let connection = self.parts.connections.get(id)?;
        let consumers = self.parts.consumers.of_connection(id).map(|key| &self.parts.consumers[key]);
        // Every JMS connection listens to advisories, unknown to its application.
        let consumers = consumers.filter(|consumer| !consumer.subscription.destination.is_advisory());
        Some(ConnectionStats {
            id,
            client: connection.client.clone(),
            age: self.epoch.now().since(connection.opened),
            consumers: consumers.clone().filter(|consumer| consumer.announced).count() as u64,
            producers: connection.producers.len() as u64,
            transactions: self.clients.transactions.count_of(id) as u64,
            unacked: consumers.map(|consumer| consumer.credit.unsettled.len() as u64).sum(),
            held_sends: self.clients.lanes().held_sends_of(id),
        })
    }

    /// A retained message outlasts the master's memory of its topic.
    pub fn topic_keys(self) -> Vec<Destination> {
        let used = &self.parts.topics;
        let retaining = self.parts.retained.topics().map(|name| Destination::topic(name.clone()));
        used.names().cloned().chain(retaining.filter(|topic| used.get(topic).is_none())).collect()
    }

    pub fn topic(self, name: Destination) -> Option<TopicStats> {
        let parts = self.parts;
        let (topic, retained) = (parts.topics.get(&name), parts.retained.get(&name.name));
        if topic.is_none() && retained.is_none() {
            return None;
        }
        let mut stats = TopicStats {
            producers: parts.usage.of(&name).producers.max(0) as u64,
            published: topic.map_or(0, |topic| topic.published),
            publish_rate: topic.map_or(0.0, |topic| topic.meter.per_second(self.epoch.now())),
            retained_bytes: retained.map(|entry| entry.size.into()),
            ..TopicStats::default()
        };
        for id in parts.queues.subscriptions_to(&name) {
            let (queue, consumers) = (&parts.queues[id], parts.consumers.count(id) as u64);
            stats.consumers += consumers;
            stats.subscriptions += u64::from(queue.durable);
            stats.offline += u64::from(consumers == 0);
            stats.in_flight += queue.contents.held.messages;
            stats.dequeued += queue.tally.counters.dequeued;
        }
        Some(TopicStats { destination: name, ..stats })
    }

    /// The links without their interest, which takes long to spell out.
    pub fn link_counts(self) -> NetworkStats {
        self.network(false)
    }

    pub(crate) fn network(self, with_interest: bool) -> NetworkStats {
        let network = &self.parts.network;
        let mut links = Vec::from_iter(network.transfers.ledgers().map(|(_, ledger)| {
            LinkStats {
                interest: ledger
                    .connection
                    .filter(|_| with_interest)
                    .map_or(Vec::new(), |id| network.interests.describe(id)),
                duplex: ledger.connection.is_some_and(|id| network.links[id].peering.rules.duplex),
                ..ledger.stats()
            }
        }));
        links.sort_by(|a, b| (&a.bridge, &a.peer).cmp(&(&b.bridge, &b.peer)));
        NetworkStats { links, pauses: network.links.pauses().clone() }
    }

    /// Each from a broker beyond the neighbours to a neighbour. Only consumers there make one known.
    pub fn distant_paths(self) -> Vec<Vec<String>> {
        self.parts.network.interests.distant_paths()
    }

    pub fn exchange_keys(self) -> Vec<String> {
        self.parts.exchanges.names()
    }

    pub fn exchange(self, name: String) -> Option<ExchangeStats> {
        self.parts.exchanges.stats(name)
    }

    pub fn binding_keys(self) -> Vec<u64> {
        self.parts.exchanges.binding_ids()
    }

    pub fn binding(self, key: u64) -> Option<Binding> {
        self.parts.exchanges.describe_binding(&self.parts.queues, key)
    }
}
