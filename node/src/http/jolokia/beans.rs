//! The MBeans of ActiveMQ Classic that monitors read, and the attributes of theirs that mean the same here.

use std::time::Duration;

use ferrymq_core::stats::{QueueStats, TopicStats};
use ferrymq_core::{Destination, DestinationKind};
use humantime::format_duration;
use serde_json::{Value, json};

use super::name::{Name, encode};
use crate::http::View;
use crate::http::overview::Census;

/// What the broker's own beans are read from.
pub(super) struct Whole {
    pub census: Census,
    pub topics: Vec<TopicStats>,
    pub broker_name: String,
    store_bytes: u64,
    store_limit_bytes: u64,
    scratch_bytes: u64,
    scratch_limit_bytes: u64,
}

impl Whole {
    pub async fn take(view: &View) -> Option<Self> {
        let (census, topics) = (Census::take(view).await?, view.broker.topics().await?);
        let (store, store_bytes) = (&view.config.store, view.disk_bytes().unwrap_or(0));
        let fits = store.meters.space().map(|space| store_bytes.saturating_add(space.free_bytes));
        Some(Self {
            census,
            topics,
            broker_name: view.config.broker.broker_name.clone(),
            store_bytes,
            store_limit_bytes: store.max_bytes.into_iter().chain(fits).min().unwrap_or(0),
            scratch_bytes: view.broker.scratch_disk_bytes(),
            scratch_limit_bytes: view.config.scratch.disk_bytes,
        })
    }

    pub fn beans(&self) -> Vec<Bean<'_>> {
        let own = [
            Bean { name: name_under(&self.broker_name, []), subject: Subject::Broker(self) },
            Bean {
                name: name_under(&self.broker_name, [("service", "Health")]),
                subject: Subject::Health(self),
            },
        ];
        let queues = self.census.queues.iter().map(|queue| Bean::backlog(&self.broker_name, queue));
        let topics = self.topics.iter().map(|topic| Bean {
            name: destination_name(&self.broker_name, &topic.destination),
            subject: Subject::Topic(topic),
        });
        own.into_iter().chain(queues).chain(topics).collect()
    }

    /// The names of the beans of one kind, as Jolokia gives object names.
    fn names(&self, wanted: impl Fn(&Subject) -> bool) -> Value {
        let beans = self.beans().into_iter().filter(|bean| wanted(&bean.subject));
        let mut names = Vec::from_iter(beans.map(|bean| bean.name.written(true)));
        names.sort_unstable();
        names.into_iter().map(|name| json!({ "objectName": name })).collect()
    }

    fn queues(&self, kind: DestinationKind) -> Value {
        self.names(|subject| matches!(subject, Subject::Queue(queue) if queue.destination.kind == kind))
    }

    fn count(&self, kind: DestinationKind) -> Value {
        self.census.over_queues(|queue| (queue.destination.kind == kind).into()).into()
    }

    fn subscriptions(&self, active: bool) -> Value {
        self.names(|subject| matches!(subject, Subject::Subscription(it) if (it.consumers > 0) == active))
    }

    fn health(&self) -> &'static str {
        match &self.census.broker {
            broker if broker.disk_full => "Getting Worried {the disk is full, and producers wait}",
            broker if broker.index_bytes >= broker.index_limit_bytes => {
                "Getting Worried {the index is full, and producers wait}"
            }
            _ => "Good",
        }
    }
}

fn name_under<const N: usize>(broker: &str, properties: [(&'static str, &str); N]) -> Name {
    let all = [("type", "Broker"), ("brokerName", broker)].into_iter().chain(properties);
    Name(all.map(|(key, value)| (key, encode(value))).collect())
}

fn destination_name(broker: &str, destination: &Destination) -> Name {
    let kind = match destination.kind {
        DestinationKind::Queue => "Queue",
        DestinationKind::Topic => "Topic",
        DestinationKind::TemporaryQueue => "TempQueue",
        DestinationKind::TemporaryTopic => "TempTopic",
    };
    name_under(broker, [("destinationType", kind), ("destinationName", &destination.name)])
}

pub(super) struct Bean<'a> {
    pub name: Name,
    subject: Subject<'a>,
}

enum Subject<'a> {
    Broker(&'a Whole),
    Health(&'a Whole),
    Queue(&'a QueueStats),
    Subscription(&'a QueueStats),
    Topic(&'a TopicStats),
}

impl<'a> Bean<'a> {
    pub fn backlog(broker: &str, stats: &'a QueueStats) -> Self {
        let mut name = destination_name(broker, &stats.destination);
        let Some(own) = &stats.subscription else { return Self { name, subject: Subject::Queue(stats) } };
        name.0.push(("endpoint", "Consumer".to_owned()));
        name.0.push(("clientId", encode(&own.client_id)));
        name.0.push(("consumerId", encode(&format!("Durable({}:{})", own.client_id, own.name))));
        Self { name, subject: Subject::Subscription(stats) }
    }

    /// The attributes whose names are `wanted`.
    pub fn read(&self, wanted: impl Fn(&str) -> bool) -> Vec<(&'static str, Value)> {
        fn read<T>(
            of: &T,
            all: &[Attribute<T>],
            wanted: impl Fn(&str) -> bool,
        ) -> Vec<(&'static str, Value)> {
            all.iter().filter(|(name, _)| wanted(name)).map(|(name, read)| (*name, read(of))).collect()
        }
        match self.subject {
            Subject::Broker(whole) => read(whole, BROKER, wanted),
            Subject::Health(whole) => read(whole, &[("CurrentStatus", |it| it.health().into())], wanted),
            Subject::Queue(queue) => read(queue, QUEUE, wanted),
            Subject::Subscription(subscription) => read(subscription, SUBSCRIPTION, wanted),
            Subject::Topic(topic) => read(topic, TOPIC, wanted),
        }
    }
}

type Attribute<T> = (&'static str, fn(&T) -> Value);

fn percent(part: u64, limit: u64) -> Value {
    part.saturating_mul(100).checked_div(limit).unwrap_or(0).into()
}

const BROKER: &[Attribute<Whole>] = &[
    ("BrokerName", |it| it.broker_name.clone().into()),
    ("BrokerVersion", |_| env!("CARGO_PKG_VERSION").into()),
    ("Persistent", |_| true.into()),
    // Only the master is asked.
    ("Slave", |_| false.into()),
    ("Uptime", |it| {
        format_duration(Duration::from_secs(it.census.broker.master_for.as_secs())).to_string().into()
    }),
    ("UptimeMillis", |it| (it.census.broker.master_for.as_millis() as u64).into()),
    ("CurrentConnectionsCount", |it| it.census.connections.len().into()),
    ("TotalConsumerCount", |it| it.census.over_connections(|it| it.consumers).into()),
    ("TotalProducerCount", |it| it.census.over_connections(|it| it.producers).into()),
    ("TotalMessageCount", |it| {
        it.census.over_queues(|it| if it.subscription.is_none() { size(it) } else { 0 }).into()
    }),
    ("TotalQueuesCount", |it| it.count(DestinationKind::Queue)),
    ("TotalTemporaryQueuesCount", |it| it.count(DestinationKind::TemporaryQueue)),
    ("TotalTopicsCount", |it| it.topics.len().into()),
    ("TotalEnqueueCount", |it| it.census.broker.counters.enqueued.into()),
    ("TotalDequeueCount", |it| it.census.broker.counters.dequeued.into()),
    ("MemoryLimit", |it| it.census.broker.index_limit_bytes.into()),
    ("MemoryPercentUsage", |it| percent(it.census.broker.index_bytes, it.census.broker.index_limit_bytes)),
    ("StoreLimit", |it| it.store_limit_bytes.into()),
    ("StorePercentUsage", |it| percent(it.store_bytes, it.store_limit_bytes)),
    ("TempLimit", |it| it.scratch_limit_bytes.into()),
    ("TempPercentUsage", |it| percent(it.scratch_bytes, it.scratch_limit_bytes)),
    ("Queues", |it| it.queues(DestinationKind::Queue)),
    ("TemporaryQueues", |it| it.queues(DestinationKind::TemporaryQueue)),
    ("Topics", |it| it.names(|subject| matches!(subject, Subject::Topic(_)))),
    ("DurableTopicSubscribers", |it| it.subscriptions(true)),
    ("InactiveDurableTopicSubscribers", |it| it.subscriptions(false)),
];

/// A message counts until it is acknowledged.
fn size(queue: &QueueStats) -> u64 {
    queue.ready + queue.in_flight
}

const QUEUE: &[Attribute<QueueStats>] = &[
    ("Name", |it| (*it.destination.name).into()),
    ("QueueSize", |it| size(it).into()),
    ("InFlightCount", |it| it.in_flight.into()),
    ("EnqueueCount", |it| it.counters.enqueued.into()),
    ("DequeueCount", |it| it.counters.dequeued.into()),
    ("DispatchCount", |it| it.deliveries.into()),
    ("ExpiredCount", |it| it.counters.expired.into()),
    ("ConsumerCount", |it| it.consumers.into()),
    ("ProducerCount", |it| it.producers.into()),
    ("Paused", |it| it.paused.into()),
    ("StoreMessageSize", |it| it.bytes.into()),
    ("AverageMessageSize", |it| it.bytes.checked_div(size(it)).unwrap_or(0).into()),
    ("MemoryPercentUsage", |it| {
        let shares = [(size(it), it.max_messages), (it.bytes, it.max_bytes)]
            .map(|(part, limit)| percent(part, limit.unwrap_or(0)));
        shares.into_iter().max_by_key(Value::as_u64).unwrap_or_default()
    }),
];

const SUBSCRIPTION: &[Attribute<QueueStats>] = &[
    ("ClientId", |it| json!(it.subscription.as_ref().map(|own| &own.client_id))),
    ("SubscriptionName", |it| json!(it.subscription.as_ref().map(|own| &own.name))),
    ("Selector", |it| json!(it.subscription.as_ref().map(|own| &own.selector))),
    ("DestinationName", |it| (*it.destination.name).into()),
    ("Durable", |_| true.into()),
    ("Active", |it| (it.consumers > 0).into()),
    ("PendingQueueSize", |it| it.ready.into()),
    ("DispatchedQueueSize", |it| it.in_flight.into()),
    ("EnqueueCounter", |it| it.counters.enqueued.into()),
    ("DequeueCounter", |it| it.counters.dequeued.into()),
    ("DispatchedCounter", |it| it.deliveries.into()),
];

const TOPIC: &[Attribute<TopicStats>] = &[
    ("Name", |it| (*it.destination.name).into()),
    // Its subscriptions hold the messages.
    ("QueueSize", |_| 0.into()),
    ("InFlightCount", |it| it.in_flight.into()),
    ("EnqueueCount", |it| it.published.into()),
    ("DequeueCount", |it| it.dequeued.into()),
    ("ConsumerCount", |it| (it.consumers + it.offline).into()),
    ("ProducerCount", |it| it.producers.into()),
];
