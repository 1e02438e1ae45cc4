//! What the master can say about its queues.

use std::time::Duration;

use crate::Destination;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueStats {
    /// A queue or a temporary queue.
    pub destination: Destination,
    pub ready: u64,
    /// With a consumer or a transaction, or waiting out a redelivery delay.
    pub in_flight: u64,
    pub bytes: u64,
    pub consumers: u64,
    /// To the second.
    pub oldest_age: Option<Duration>,
    pub counters: Counters,
}

/// What durable state holds. Any node can tell, and so can a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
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
