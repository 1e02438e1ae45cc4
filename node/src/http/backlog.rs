//! What a queue and a durable subscription have in common, and the words for why one is not moving.

use ferrymq_core::stats::{self, QueueStats};
use serde::Serialize;
use utoipa::ToSchema;

use super::listing::{AsCell, Cell};

/// Counters start at zero when a master takes over.
#[derive(Serialize, ToSchema)]
pub(super) struct Backlog {
    /// Waiting for a consumer.
    pub ready: u64,
    /// With a consumer, a transaction or a bridge, or waiting out a redelivery delay.
    pub in_flight: u64,
    pub bytes: u64,
    pub consumers: u64,
    /// To the second. Null if it is empty.
    pub oldest_age_ms: Option<u64>,
    pub enqueued: u64,
    pub dequeued: u64,
    pub expired: u64,
    /// Moved from here to a dead-letter queue.
    pub dead_lettered: u64,
    /// Those of `dead_lettered` that a client withheld as repeats after a reconnect.
    pub repeats_dead_lettered: u64,
    /// Pushed out by a limit.
    pub dropped: u64,
    /// Messages a second, over the last 5 to 10 seconds.
    pub enqueue_rate: f64,
    pub dequeue_rate: f64,
    /// How many of the messages here are dead letters.
    pub dead_letters: u64,
    pub paused: bool,
    /// It is at its limit, and a send is waiting.
    pub producers_held: bool,
    /// It has an `obstacle`, or holds producers.
    pub stuck: bool,
    pub obstacle: Option<Obstacle>,
}

/// The fields of a row with a [`Backlog`], after its own.
macro_rules! backlog_fields {
    ($($own:ident),+) => {
        $crate::http::listing::fields![
            $($own,)+ backlog.ready, backlog.in_flight, backlog.bytes, backlog.consumers, backlog.oldest_age_ms,
            backlog.enqueued, backlog.dequeued, backlog.expired, backlog.dead_lettered, backlog.repeats_dead_lettered,
            backlog.dropped, backlog.enqueue_rate, backlog.dequeue_rate, backlog.dead_letters, backlog.paused,
            backlog.producers_held, backlog.stuck, backlog.obstacle,
        ]
    };
}
pub(super) use backlog_fields;

/// Why messages are not moving.
#[derive(Serialize, ToSchema)]
pub(super) struct Obstacle {
    /// `paused`, `no_consumers`, `consumers_full`, `no_selector_matches`, `exclusive_consumer_full`,
    /// `group_owner_full`, `not_pulling`, `bridge` or `unacknowledged`.
    pub reason: &'static str,
    /// The same for people.
    text: &'static str,
}

impl AsCell for Obstacle {
    fn cell(&self) -> Cell<'_> {
        Cell::Text(self.reason)
    }
}

impl From<stats::Obstacle> for Obstacle {
    fn from(obstacle: stats::Obstacle) -> Self {
        use stats::Obstacle as O;
        let (reason, text) = match obstacle {
            O::Paused => ("paused", "An operator has paused it. Nothing is delivered until it is resumed."),
            O::NoConsumers => ("no_consumers", "No consumer is connected."),
            O::ConsumersFull => (
                "consumers_full",
                "Its consumers hold as many messages as their prefetch allows, and acknowledge none.",
            ),
            O::NoSelectorMatches => {
                ("no_selector_matches", "The waiting messages match none of its consumers' selectors.")
            }
            O::ExclusiveConsumerFull => (
                "exclusive_consumer_full",
                "Its exclusive consumer takes no more, and the other consumers must wait behind it.",
            ),
            O::GroupOwnerFull => {
                ("group_owner_full", "The messages belong to groups whose consumers do not take them.")
            }
            O::NotPulling => ("not_pulling", "Its consumers have a prefetch of 0, and ask for no message."),
            O::Bridge => (
                "bridge",
                "The messages wait for another broker, whose bridge is down or whose queue is full.",
            ),
            O::Unacknowledged => (
                "unacknowledged",
                "The messages are with a consumer or an open or prepared transaction, or await redelivery.",
            ),
        };
        Self { reason, text }
    }
}

/// Further digits would be noise.
pub(super) fn rounded(rate: f64) -> f64 {
    (rate * 100.0).round() / 100.0
}

impl From<&QueueStats> for Backlog {
    fn from(queue: &QueueStats) -> Self {
        Self {
            ready: queue.ready,
            in_flight: queue.in_flight,
            bytes: queue.bytes,
            consumers: queue.consumers,
            oldest_age_ms: queue.oldest_age.map(|age| age.as_millis() as u64),
            enqueued: queue.counters.enqueued,
            dequeued: queue.counters.dequeued,
            expired: queue.counters.expired,
            dead_lettered: queue.counters.dead_lettered,
            repeats_dead_lettered: queue.counters.repeats_dead_lettered,
            dropped: queue.counters.dropped,
            enqueue_rate: rounded(queue.rates.enqueue),
            dequeue_rate: rounded(queue.rates.dequeue),
            dead_letters: queue.dead_letters,
            paused: queue.paused,
            producers_held: queue.producers_held,
            stuck: queue.is_stuck(),
            obstacle: queue.obstacle.map(Obstacle::from),
        }
    }
}
