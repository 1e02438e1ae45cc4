//! Sessions, as MQTT has them: one queue that takes many topic filters, and hands each message over by number.
//!
//! A session that outlives its connection is the durable subscription [`SESSION`] of its client id. A shared filter is
//! a durable subscription of the client id [`SHARE`], from which each member's session consumes. Both stay at their
//! broker; to a network they are consumers of their topics.

use std::time::Duration;

pub use ferrymq_proto::record::{Qos, TopicFilter};

use crate::destination::pattern_matches;
use crate::id::ConsumerId;
use crate::message::{Envelope, Head, Value};
use crate::{Destination, DestinationKind};

pub const SESSION: &str = "$mqtt";
pub const SHARE: &str = "$share";
/// The consumer that [`SessionCommand::Attach`] adds.
pub const CONSUMER: ConsumerId = ConsumerId(0);
/// An expiry that never comes.
pub const FOR_EVER: u32 = u32::MAX;

/// Classic's property for the quality of service that a message was published with.
pub const QOS_PROPERTY: &str = "ActiveMQ.MQTT.QoS";
/// Classic's property for a message that its topic keeps for later sessions. One without a body clears that.
pub const RETAIN_PROPERTY: &str = "ActiveMQ.Retain";

#[derive(Clone, Debug)]
pub enum SessionCommand {
    /// Begins or resumes the session of the connection's client id. Replies [`SessionReply::Attached`], and nothing is
    /// delivered before that.
    Attach(Box<Terms>),
    /// Adds a filter, or replaces the one of the same topic and share. Replies [`SessionReply::Granted`].
    Subscribe(Box<TopicFilter>, Greeting),
    /// Only the topic and the share count. Replies [`SessionReply::Unsubscribed`].
    Unsubscribe(Box<TopicFilter>),
    /// The client has the delivery of this number. [`SessionEvent::Release`] follows if it was exactly-once.
    Accept(u16),
    /// The client will not have it, for this reason. It is dead-lettered.
    Decline(u16, String),
    /// The client's answer to [`SessionEvent::Release`].
    Complete(u16),
    /// The client will not repeat the send that was [`Envelope::numbered`] so. The reply frees the number.
    Release(u16),
    /// The client is about to close in order.
    Leave { expiry_seconds: Option<u32>, keeps_will: bool },
}

#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// Ends the session that the client id has.
    pub clean: bool,
    /// How long the session outlives its connection. With 0 a new one is live state.
    pub expiry_seconds: u32,
    /// How many deliveries may be unfinished.
    pub window: u16,
    pub will: Option<Will>,
}

/// What is published for a client that goes without [`SessionCommand::Leave`].
#[derive(Clone, Debug)]
pub struct Will {
    /// It gets its id and its times when it is published.
    pub message: Envelope,
    /// It is dropped if the session is resumed within this.
    pub delay: Duration,
    pub time_to_live: Option<Duration>,
}

/// Whether a subscriber is sent the retained messages that its filter covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Greeting {
    Always,
    IfNew,
    Never,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionReply {
    /// `releases` stand for [`SessionEvent::Release`]s that have had no answer.
    Attached {
        resumed: bool,
        releases: Vec<u16>,
    },
    Granted(Qos),
    Unsubscribed {
        existed: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionEvent {
    /// The exactly-once delivery of this number will never be repeated.
    Release(u16),
    /// From now on the filter of this topic, which is not shared, has this identifier; 0 for none.
    Identified { topic: Box<str>, identifier: u32 },
    /// The eviction that follows is because the client has connected again.
    TakenOver,
}

/// How one delivery is handed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    /// The same after a reconnect or a failover, unless it is shared. An at-most-once delivery has none, and is
    /// settled by [`crate::command::Command::Settle`] once it has been written.
    pub number: u16,
    pub qos: Qos,
    pub retained: bool,
    /// The identifier of the shared filter that it comes by.
    pub shared: Option<u32>,
}

/// A filter that begins with a wildcard passes over advisories, and over names that begin with `$`.
pub fn covers(filter: &str, topic: &Destination) -> bool {
    topic.kind == DestinationKind::Topic
        && pattern_matches(filter, &topic.name)
        && !(starts_with_wildcard(filter) && is_hidden(topic))
}

pub(crate) fn starts_with_wildcard(filter: &str) -> bool {
    matches!(filter.split('.').next(), Some("*" | ">"))
}

/// Whether only a filter that spells out its first segment covers the topic.
pub(crate) fn is_hidden(topic: &Destination) -> bool {
    topic.name.starts_with('$') || topic.is_advisory()
}

/// Whether a durable subscription of this name is a session or a share.
pub(crate) fn is_reserved(client_id: &str, name: &str) -> bool {
    name == SESSION || client_id == SHARE
}

impl Head {
    pub(crate) fn qos(&self) -> Qos {
        match self.properties.get(QOS_PROPERTY) {
            _ if !self.persistent => Qos::AtMostOnce,
            Some(Value::Int(2)) => Qos::ExactlyOnce,
            _ => Qos::AtLeastOnce,
        }
    }

    pub(crate) fn is_to_be_retained(&self) -> bool {
        self.destination.kind == DestinationKind::Topic
            && self.route.is_none()
            && match self.properties.get(RETAIN_PROPERTY) {
                Some(Value::Bool(wanted)) => *wanted,
                Some(Value::Text(wanted)) => wanted == "true",
                _ => false,
            }
            && !self.destination.name.contains(',')
    }
}
