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
