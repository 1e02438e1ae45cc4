//! What the master can say about itself, its destinations and its clients.

use std::time::Duration;

use crate::Destination;
use crate::command::{Client, ConnectionId, Subscription};
use crate::topology::ExchangeOptions;

/// Counters start at zero with each epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub enqueued: u64,
    /// Consumed.
    pub dequeued: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    /// Those of `dead_lettered` that a client withheld as repeats after a reconnect.
    pub repeats_dead_lettered: u64,
    /// By a `drop-oldest` policy.
    pub dropped: u64,
}

/// Messages a second, over the last 5 to 10 seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub enqueue: f64,
    pub dequeue: f64,
}

/// Why a queue's messages are not moving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Paused,
    NoConsumers,
    /// They hold as much as their prefetch allows.
    ConsumersFull,
    NoSelectorMatches,
    ExclusiveConsumerFull,
    /// The messages belong to groups whose consumers take no more.
    GroupOwnerFull,
    /// The consumers have a prefetch of 0, and ask for nothing.
    NotPulling,
    /// They wait for another broker.
    Bridge,
    /// All are in flight, and stay so.
    Unacknowledged,
}

/// A queue, a temporary queue or a durable subscription.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueStats {
    /// For a durable subscription, its topic.
    pub destination: Destination,
    pub subscription: Option<SubscriptionStats>,
    /// It outlasts this master.
    pub lasting: bool,
    pub ready: u64,
    /// With a consumer, a transaction or a bridge, or waiting out a redelivery delay.
    pub in_flight: u64,
    pub bytes: u64,
    /// How many of its messages are dead letters.
    pub dead_letters: u64,
    pub consumers: u64,
    /// Those that have named it ahead of sending.
    pub producers: u64,
    /// To the second.
    pub oldest_age: Option<Duration>,
    pub counters: Counters,
    pub rates: Rates,
    /// Repeats included.
    pub deliveries: u64,
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub paused: bool,
    /// It is at its limit, and a send is waiting.
    pub producers_held: bool,
    pub obstacle: Option<Obstacle>,
}

impl QueueStats {
    pub fn is_stuck(&self) -> bool {
        self.obstacle.is_some() || self.producers_held
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SubscriptionStats {
    pub client_id: String,
    pub name: String,
    pub selector: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ConsumerStats {
    pub connection: ConnectionId,
    pub client: Client,
    /// With the prefetch that is in force. A bridge's is named after the broker that it forwards to.
    pub subscription: Subscription,
    pub unacked: u64,
    pub delivered: u64,
    pub bridge: bool,
    /// It gets no more until it settles something.
    pub full: bool,
}

#[derive(Clone, Debug)]
pub struct ConnectionStats {
    pub id: ConnectionId,
    pub client: Client,
    pub age: Duration,
    pub consumers: u64,
    pub producers: u64,
    pub transactions: u64,
    pub unacked: u64,
    pub held_sends: u64,
}

#[derive(Clone, Debug, Default)]
pub struct TopicStats {
    pub destination: Destination,
    pub producers: u64,
    pub published: u64,
    pub publish_rate: f64,
    /// The size of the message that it keeps for new sessions.
    pub retained_bytes: Option<u64>,
    /// This and the rest are of the subscriptions that match it now, wildcards included.
    pub consumers: u64,
    /// Those that are durable.
    pub subscriptions: u64,
    /// Those that have no consumer.
    pub offline: u64,
    pub in_flight: u64,
    pub dequeued: u64,
}

#[derive(Clone, Debug)]
pub struct ExchangeStats {
    pub name: String,
    pub options: ExchangeOptions,
    pub bindings: u64,
}

#[derive(Clone, Debug)]
pub struct BrokerStats {
    pub master_for: Duration,
    /// In all queues and subscriptions.
    pub messages: u64,
    /// Each subscription's copy counts, and no advisory does.
    pub counters: Counters,
    pub rates: Rates,
    /// Resends by clients and bridges.
    pub duplicates_dropped: u64,
    pub topics: u64,
    pub exchanges: u64,
    /// Topics that keep a message for new sessions.
    pub retained: u64,
    pub schedules: u64,
    pub prepared_transactions: u64,
    pub oldest_prepared: Option<Duration>,
    pub open_transactions: u64,
    pub held_sends: u64,
    /// What the index of waiting messages takes.
    pub index_bytes: u64,
    pub index_limit_bytes: u64,
    /// What open and prepared transactions take of `limits.transit_bytes`.
    pub transaction_bytes: u64,
    /// For persistent messages or for the others.
    pub disk_full: bool,
}

/// What durable state holds. Any node can tell, and so can a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub level: crate::FormatLevel,
    /// Queues and durable subscriptions, in the order they were created.
    pub queues: Vec<StoredStats>,
    pub schedules: u64,
    pub schedule_bytes: u64,
    pub prepared_transactions: u64,
    /// What those transactions have sent.
    pub prepared_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredStats {
    /// For a durable subscription, its topic.
    pub destination: Destination,
    /// The client id and the name of a durable subscription.
    pub subscription: Option<(String, String)>,
    pub messages: u64,
    /// A body that several queues share counts in each.
    pub bytes: u64,
    pub dead_letters: u64,
}
