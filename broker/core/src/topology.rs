//! Exchanges, bindings and declared queues: the routing of AMQP 0-9-1, in front of the queues that every protocol
//! sees. Names here are literal: none is a pattern or a composite.

use std::time::Duration;

use ferrymq_proto::record::{self as pb, declaration, exchange};

use crate::Refusal;
use crate::message::Properties;

/// Names that start with this belong to the broker.
pub const RESERVED_PREFIX: &str = "amq.";

#[derive(Clone, Debug)]
pub enum TopologyCommand {
    /// Without `options`, only checks that it exists. Repeating it changes nothing.
    DeclareExchange {
        name: String,
        options: Option<ExchangeOptions>,
    },
    /// Takes its bindings with it. Deleting what does not exist succeeds.
    DeleteExchange {
        name: String,
        if_unused: bool,
    },
    /// Repeating it changes nothing.
    Bind(Binding),
    Unbind(Binding),
    /// Without `options`, only checks that it exists. Replies [`Reply::Queue`](crate::command::Reply::Queue).
    DeclareQueue {
        name: String,
        options: Option<QueueOptions>,
    },
    /// Removes the messages that no consumer holds, and replies with how many as [`QueueSummary::messages`].
    PurgeQueue {
        name: String,
    },
    /// Cancels its consumers, and replies like a purge. Deleting what does not exist succeeds.
    DeleteQueue {
        name: String,
        if_unused: bool,
        if_empty: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExchangeKind {
    #[default]
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExchangeOptions {
    pub kind: ExchangeKind,
    /// Only compared when it is declared again: every exchange is replicated.
    pub durable: bool,
    /// It goes with its last binding.
    pub auto_delete: bool,
    /// Only other exchanges may publish to it.
    pub internal: bool,
    /// Gets what none of its bindings matches.
    pub alternate: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    /// An exchange.
    pub source: String,
    pub target: BindingTarget,
    pub key: String,
    /// In the order of their names. A headers exchange matches on them.
    pub arguments: Properties,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindingTarget {
    Queue(String),
    Exchange(String),
}

/// What a client asks of a queue. These apply together with the operator's policies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueOptions {
    pub durable: bool,
    /// Only the declaring connection may use it, other than by publishing, and it ends with that connection.
    pub exclusive: bool,
    /// It goes with its last consumer.
    pub auto_delete: bool,
    /// It keeps every message as if it were persistent, and its consumers are told the count of deliveries.
    pub quorum: bool,
    pub message_ttl: Option<Duration>,
    /// It goes after this long without a consumer, a get or a declaration.
    pub expires: Option<Duration>,
    /// Of the messages that no consumer holds.
    pub max_length: Option<u64>,
    /// Of their bodies.
    pub max_length_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_routing_key: Option<String>,
    /// A dead letter that the exchange routes nowhere goes to the policy's dead-letter queue.
    pub keeps_dead_letters: bool,
    pub max_priority: Option<u8>,
    /// How often a message may be delivered again.
    pub delivery_limit: Option<u32>,
    pub single_active_consumer: bool,
    /// How long a consumer may hold a message. Its gateway ends it after that.
    pub consumer_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Overflow {
    /// The message that would be delivered next is dead-lettered.
    #[default]
    DropHead,
    /// The send is refused.
    RejectPublish,
    /// The send is refused, and the message dead-lettered.
    RejectPublishDlx,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueSummary {
    /// Those that no consumer holds.
    pub messages: u64,
    pub consumers: u64,
    pub quorum: bool,
    pub consumer_timeout: Option<Duration>,
}

/// Refuses to declare again, with a `difference`, the queue or exchange that exists.
pub(crate) fn check_equivalent(
    what: &str,
    name: &str,
    difference: Option<(&str, String)>,
) -> Result<(), Refusal> {
    difference.map_or(Ok(()), |(argument, values)| {
        let text = format!("inequivalent arg '{argument}' for {what} '{name}' in vhost '/': {values}");
        Err(Refusal::IllegalState(text))
    })
}

/// Names the first of the fields in which two sets of options differ, as the client knows it.
macro_rules! first_difference {
    ($asked:expr, $current:expr, $($field:ident $name:literal),+) => {
        None$(.or_else(|| {
            let (asked, current) = (&$asked.$field, &$current.$field);
            (asked != current).then(|| (($name), format!("received {asked:?} but current is {current:?}")))
        }))+
    };
}

impl ExchangeOptions {
    pub(crate) fn difference(&self, current: &Self) -> Option<(&'static str, String)> {
        first_difference!(self, current, kind "type", durable "durable", auto_delete "auto_delete",
            internal "internal", alternate "alternate-exchange")
    }

    pub(crate) fn record(&self, name: &str) -> pb::Exchange {
        let Self { kind, durable, auto_delete, internal, alternate } = self.clone();
        let kind = match kind {
            ExchangeKind::Direct => exchange::Kind::Direct,
            ExchangeKind::Fanout => exchange::Kind::Fanout,
            ExchangeKind::Topic => exchange::Kind::Topic,
            ExchangeKind::Headers => exchange::Kind::Headers,
        };
        pb::Exchange { name: name.to_owned(), kind: kind.into(), durable, auto_delete, internal, alternate }
    }
}

impl From<&pb::Exchange> for ExchangeOptions {
    fn from(record: &pb::Exchange) -> Self {
        let kind = match record.kind() {
            exchange::Kind::Direct => ExchangeKind::Direct,
            exchange::Kind::Fanout => ExchangeKind::Fanout,
            exchange::Kind::Topic => ExchangeKind::Topic,
            exchange::Kind::Headers => ExchangeKind::Headers,
        };
        let pb::Exchange { durable, auto_delete, internal, alternate, .. } = record.clone();
        Self { kind, durable, auto_delete, internal, alternate }
    }
}

impl QueueOptions {
    /// Whether the queue is replicated. Otherwise it is live state, and ends with its master.
    pub(crate) fn is_lasting(&self) -> bool {
        !self.exclusive && (self.durable || !self.auto_delete)
    }

    /// The lower of its own limit on deliveries and a policy's.
    pub(crate) fn deliveries_within(&self, policy: u32) -> u32 {
        self.delivery_limit.map_or(policy, |limit| policy.min(limit.saturating_add(1)))
    }

    pub(crate) fn difference(&self, current: &Self) -> Option<(&'static str, String)> {
        first_difference!(self, current, durable "durable", auto_delete "auto_delete", quorum "x-queue-type",
            message_ttl "x-message-ttl", expires "x-expires", max_length "x-max-length",
            max_length_bytes "x-max-length-bytes", overflow "x-overflow",
            dead_letter_exchange "x-dead-letter-exchange", dead_letter_routing_key "x-dead-letter-routing-key",
            keeps_dead_letters "x-dead-letter-strategy", max_priority "x-max-priority",
            delivery_limit "x-delivery-limit", single_active_consumer "x-single-active-consumer",
            consumer_timeout "x-consumer-timeout")
    }

    pub(crate) fn record(&self, queue: u64, declarer: &str) -> pb::Declaration {
        let millis = |duration: Option<Duration>| duration.map(|duration| duration.as_millis() as u64);
        let overflow = match self.overflow {
            Overflow::DropHead => declaration::Overflow::DropHead,
            Overflow::RejectPublish => declaration::Overflow::RejectPublish,
            Overflow::RejectPublishDlx => declaration::Overflow::RejectPublishDlx,
        };
        pb::Declaration {
            queue,
            declarer: declarer.to_owned(),
            durable: self.durable,
            auto_delete: self.auto_delete,
            quorum: self.quorum,
            message_ttl: millis(self.message_ttl),
            expires: millis(self.expires),
            max_length: self.max_length,
            max_length_bytes: self.max_length_bytes,
            overflow: overflow.into(),
            dead_letter_exchange: self.dead_letter_exchange.clone(),
            dead_letter_routing_key: self.dead_letter_routing_key.clone(),
            keeps_dead_letters: self.keeps_dead_letters,
            max_priority: self.max_priority.map(u32::from),
            delivery_limit: self.delivery_limit,
            single_active_consumer: self.single_active_consumer,
            consumer_timeout: millis(self.consumer_timeout),
        }
    }
}

impl From<&pb::Declaration> for QueueOptions {
    fn from(record: &pb::Declaration) -> Self {
        Self {
            durable: record.durable,
            exclusive: false,
            auto_delete: record.auto_delete,
            quorum: record.quorum,
            message_ttl: record.message_ttl.map(Duration::from_millis),
            expires: record.expires.map(Duration::from_millis),
            max_length: record.max_length,
            max_length_bytes: record.max_length_bytes,
            overflow: match record.overflow() {
                declaration::Overflow::DropHead => Overflow::DropHead,
                declaration::Overflow::RejectPublish => Overflow::RejectPublish,
                declaration::Overflow::RejectPublishDlx => Overflow::RejectPublishDlx,
            },
            dead_letter_exchange: record.dead_letter_exchange.clone(),
            dead_letter_routing_key: record.dead_letter_routing_key.clone(),
            keeps_dead_letters: record.keeps_dead_letters,
            max_priority: record.max_priority.map(|priority| priority as u8),
            delivery_limit: record.delivery_limit,
            single_active_consumer: record.single_active_consumer,
            consumer_timeout: record.consumer_timeout.map(Duration::from_millis),
        }
    }
}
