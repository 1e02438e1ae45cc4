//! A read-only look at the master's live state.
//!
//! Each kind of thing has a cheap list of keys, and a description for one key. A caller that wants them all takes a
//! few at a time, so the core never stands still; a key whose thing has gone meanwhile gives `None`.

use super::Master;
use super::consumer::ConsumerKey;
use crate::bridge::NetworkStats;
use crate::command::ConnectionId;
use crate::entry::{Position, QueueId, RANKS};
use crate::settings::Limits;
use crate::stats::{
    BrokerStats, ConnectionStats, ConsumerStats, ExchangeStats, QueueStats, SubscriptionStats, TopicStats,
};
use crate::topology::Binding;
use crate::{Destination, Sequence, Timestamp};

#[derive(Clone, Copy)]
pub struct Survey<'a>(pub(crate) &'a Master);

/// Stands for a queue or a subscription, within one epoch.
#[derive(Clone, Copy, Debug)]
pub struct QueueKey(QueueId);

impl Survey<'_> {
    /// Costs the same whatever the broker holds, but for a look at each lane of held sends.
    pub fn broker(self) -> BrokerStats {
        let Master { durable, admission, totals, names, now, .. } = self.0;
        let schedules = durable.schedules().len() as u64;
        let prepared_transactions = durable.branches().prepared.len() as u64;
        // Branches are numbered in the order that they were prepared.
        let prepared = durable.branches().prepared.values().next().map(|branch| branch.since);
        BrokerStats {
            master_for: now.since(totals.since),
            messages: self.0.messages,
            counters: totals.tally.counters.clone(),
            rates: totals.tally.rates(*now),
            duplicates_dropped: totals.duplicates_dropped,
            topics: names.topics.len() as u64,
            exchanges: self.0.exchange_count() as u64,
            retained: self.0.sessions.retained.len() as u64,
            schedules,
            prepared_transactions,
            oldest_prepared: prepared.map(|since| now.since(Timestamp(since))),
            open_transactions: (self.0.transactions.len() as u64).saturating_sub(prepared_transactions),
            held_sends: admission.held_sends(ConnectionId(0), ConnectionId(u64::MAX)),
            index_bytes: (self.0.messages + schedules) * Limits::INDEX_BYTES_PER_MESSAGE,
            index_limit_bytes: self.0.settings.limits.index_bytes,
            disk_full: admission.log_full || admission.scratch_full,
        }
    }

    pub fn queue_keys(self) -> Vec<QueueKey> {
        self.0.queues.keys().copied().map(QueueKey).collect()
    }

    pub fn queue_named(self, name: &Destination) -> Option<QueueKey> {
        self.0.names.queue(name).map(QueueKey)
    }

    pub fn subscription_named(self, client_id: String, name: String) -> Option<QueueKey> {
        self.0.names.subscriptions.get(&(client_id, name)).copied().map(QueueKey)
    }

    /// `None` for a subscription that is not durable.
    pub fn queue(self, QueueKey(id): QueueKey) -> Option<QueueStats> {
        let master = self.0;
        let queue = master.queues.get(&id).filter(|queue| !queue.is_fleeting_subscription())?;
        let view = queue.stock.view(master.durable.queue(id));
        let firsts = (0..RANKS).filter_map(|rank| view.first_from(Position::new(rank, Sequence(0))));
        let oldest = (queue.stock.total.messages > 0).then(|| firsts.map(|entry| entry.arrived()).min());
        let limit = |policy: u64, declared: Option<u64>| {
            declared.into_iter().chain([policy]).min().filter(|&limit| limit < u64::MAX)
        };
        let users = master.names.users.get(&queue.destination).filter(|_| queue.filter.is_none());
        let stats = QueueStats {
            destination: queue.destination.clone(),
            subscription: queue.definition().map(|definition| SubscriptionStats {
                client_id: definition.client_id.clone(),
                name: definition.name.clone(),
                selector: definition.selector.clone(),
            }),
            lasting: queue.durable,
            ready: queue.stock.ready().messages,
            in_flight: queue.stock.held.messages,
            bytes: queue.stock.total.bytes,
            dead_letters: view.backlogs().map(|backlog| backlog.dead_letters()).sum(),
            consumers: queue.consumer_count() as u64,
            producers: users.map_or(0, |users| users.producers.max(0) as u64),
            oldest_age: oldest.flatten().map(|arrived| master.now.since(arrived)),
            counters: queue.tally.counters.clone(),
            rates: queue.tally.rates(master.now),
            deliveries: queue.deliveries,
            max_messages: limit(queue.policy.max_messages, queue.options().and_then(|it| it.max_length)),
            max_bytes: limit(queue.policy.max_bytes, queue.options().and_then(|it| it.max_length_bytes)),
            paused: queue.paused,
            producers_held: queue.holds_producers && master.admission.holds_sends(),
            obstacle: None,
        };
        Some(QueueStats { obstacle: master.obstacle(queue, &stats), ..stats })
    }

    pub fn consumers_of_queue(self, QueueKey(id): QueueKey, at_most: usize) -> Vec<ConsumerStats> {
        let Some(queue) = self.0.queues.get(&id) else { return Vec::new() };
        let mut keys: Vec<_> = queue.consumers().collect();
        keys.sort_unstable();
        let describe = |key| {
            let mut stats = self.consumer(key)?;
            stats.full |= self.0.consumers[&key].is_choked(queue);
            Some(stats)
        };
        keys.into_iter().filter_map(describe).take(at_most).collect()
    }

    pub fn consumers_of_connection(self, id: ConnectionId, at_most: usize) -> Vec<ConsumerStats> {
        let consumers = self.0.connections.get(&id).into_iter().flat_map(|connection| &connection.consumers);
        consumers.filter_map(|&consumer| self.consumer(ConsumerKey(id, consumer))).take(at_most).collect()
    }

    fn consumer(self, key: ConsumerKey) -> Option<ConsumerStats> {
        let consumer = self.0.consumers.get(&key)?;
        let mut subscription = consumer.subscription.clone();
        subscription.prefetch = consumer.prefetch();
        if let Some(proxy) = &consumer.proxy {
            subscription.name.clone_from(&proxy.origin);
            subscription.destination = consumer.parts.first().cloned().unwrap_or_default();
            subscription.selector = consumer.selector.as_ref().map(|selector| selector.text().to_owned());
            subscription.prefetch = proxy.prefetch;
        }
        Some(ConsumerStats {
            connection: key.0,
            client: self.0.connections.get(&key.0)?.client.clone(),
            unacked: consumer.unsettled.len() as u64,
            delivered: consumer.unsettled.deliveries(),
            bridge: consumer.proxy.is_some(),
            full: consumer.active && subscription.prefetch > 0 && !consumer.has_credit(),
            subscription,
        })
    }

    pub fn connection_keys(self) -> Vec<ConnectionId> {
        self.0.connections.keys().copied().collect()
    }

    pub fn connection(self, id: ConnectionId) -> Option<ConnectionStats> {
        let connection = self.0.connections.get(&id)?;
        let consumers =
            connection.consumers.iter().filter_map(|&it| self.0.consumers.get(&ConsumerKey(id, it)));
        // Every JMS connection listens to advisories, unknown to its application.
        let consumers = consumers.filter(|consumer| !consumer.subscription.destination.is_advisory());
        Some(ConnectionStats {
            id,
            client: connection.client.clone(),
            age: self.0.now.since(connection.opened),
            consumers: consumers.clone().filter(|consumer| consumer.announced).count() as u64,
            producers: connection.producers.len() as u64,
            transactions: connection.transactions.len() as u64,
            unacked: consumers.map(|consumer| consumer.unsettled.len() as u64).sum(),
            held_sends: self.0.admission.held_sends(id, id),
        })
    }

    /// A retained message outlasts the master's memory of its topic.
    pub fn topic_keys(self) -> Vec<Destination> {
        let used = &self.0.names.topics;
        let retaining = self.0.sessions.retained.keys().map(|name| Destination::topic(name.clone()));
        used.keys().cloned().chain(retaining.filter(|topic| !used.contains_key(topic))).collect()
    }

    pub fn topic(self, name: Destination) -> Option<TopicStats> {
        let master = self.0;
        let (topic, retained) = (master.names.topics.get(&name), master.sessions.retained.get(&name.name));
        if topic.is_none() && retained.is_none() {
            return None;
        }
        let mut stats = TopicStats {
            producers: master.names.users.get(&name).map_or(0, |users| users.producers.max(0) as u64),
            published: topic.map_or(0, |topic| topic.published),
            publish_rate: topic.map_or(0.0, |topic| topic.meter.per_second(master.now)),
            retained_bytes: retained.map(|entry| entry.size.into()),
            ..TopicStats::default()
        };
        for queue in master.subscriptions_to(&name).iter().filter_map(|id| master.queues.get(id)) {
            stats.consumers += queue.consumer_count() as u64;
            stats.subscriptions += u64::from(queue.durable);
            stats.offline += u64::from(queue.consumer_count() == 0);
            stats.in_flight += queue.stock.held.messages;
            stats.dequeued += queue.tally.counters.dequeued;
        }
        Some(TopicStats { destination: name, ..stats })
    }

    /// The links without their interest, which takes long to spell out.
    pub fn link_counts(self) -> NetworkStats {
        self.0.network_stats(false)
    }

    /// Each from a broker beyond the neighbours to a neighbour. Only consumers there make one known.
    pub fn distant_paths(self) -> Vec<Vec<String>> {
        self.0.distant_paths()
    }

    pub fn exchange_keys(self) -> Vec<String> {
        self.0.exchange_names()
    }

    pub fn exchange(self, name: String) -> Option<ExchangeStats> {
        self.0.exchange_stats(name)
    }

    pub fn binding_keys(self) -> Vec<u64> {
        self.0.binding_ids()
    }

    pub fn binding(self, key: u64) -> Option<Binding> {
        self.0.describe_binding(key)
    }
}
