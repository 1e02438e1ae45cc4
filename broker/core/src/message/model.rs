//! A message and its head. An advisory's head holds a notice, which may quote another head.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use super::value::Properties;
use crate::{Destination, Timestamp};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub head: Head,
    pub body: Bytes,
}

/// All of a message but its body.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    pub id: MessageId,
    /// As the producer wrote it. In a delivery, the one queue or topic that this copy went to.
    pub destination: Destination,
    pub persistent: bool,
    /// From 0 to 9. More counts as 9, except in a queue that was declared with more priorities.
    pub priority: u8,
    pub timestamp: Option<Timestamp>,
    pub expires: Option<Timestamp>,
    pub correlation_id: Option<String>,
    pub reply_to: Option<Destination>,
    /// `JMSType`.
    pub type_name: Option<String>,
    pub group: Option<String>,
    /// A negative number closes the group.
    pub group_sequence: i32,
    pub user: Option<String>,
    pub original_destination: Option<Destination>,
    pub properties: Properties,
    pub body_kind: BodyKind,
    pub body_encoding: BodyEncoding,
    pub extras: Option<Extras>,
    /// Set on advisories, which only the broker makes.
    pub notice: Option<Box<Notice>>,
    /// The brokers that have forwarded it, from the first. Empty on a client's send.
    pub path: Vec<String>,
    /// Set on a message for an exchange. Its `destination` is then only a name, within which it is deduplicated.
    pub route: Option<Box<Route>>,
}

/// How a message was published to an exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The empty name is the default exchange, whose keys are the names of queues.
    pub exchange: String,
    pub key: String,
    /// Further keys; at most [`Self::COPIES_MAX`] each. Consumers never learn of those in `bcc`.
    pub cc: Vec<String>,
    pub bcc: Vec<String>,
    /// The time to live as it was given.
    pub ttl: Option<Duration>,
    /// What a queue's declared limit in bytes counts.
    pub body_bytes: u32,
    /// The broker has sent it to this exchange, and has written its `x-death` header.
    pub dead_lettered: bool,
}

impl Route {
    pub const COPIES_MAX: usize = 256;

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        [&self.key].into_iter().chain(&self.cc).chain(&self.bcc).map(String::as_str)
    }
}

/// `producer` and `sequence` identify a resend; with an empty `producer` the message is not audited.
///
/// The broker's own ids have a `producer` of the form `ID:NAME:1:1:1`, as a Java client's do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MessageId {
    pub producer: String,
    pub sequence: u64,
    /// What applications see, where that is not `producer:sequence`.
    pub text: Option<String>,
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.text {
            Some(text) => f.write_str(text),
            None => write!(f, "{}:{}", self.producer, self.sequence),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyKind {
    #[default]
    Empty,
    Text,
    Bytes,
    Map,
    Stream,
    Object,
    /// A reference to content kept elsewhere.
    Blob,
}

/// How the body's bytes are laid out. Bodies are stored as they arrived, so a protocol gets back what it sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyEncoding {
    /// UTF-8 for text, else the bytes themselves.
    #[default]
    Plain,
    /// As ActiveMQ clients write each kind of body.
    Java,
    /// The same, compressed by the client.
    JavaDeflated,
}

/// Fields that mean something only to one protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extras {
    OpenWire(Bytes),
    Amqp091(Bytes),
    Amqp10(Bytes),
    Mqtt(Bytes),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub subject: Subject,
    /// The subject has gone, rather than come.
    pub removed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Connection(ConnectionNotice),
    Producer(ProducerNotice),
    Consumer(ConsumerNotice),
    Destination(Destination),
    /// A message that expired or was dead-lettered, without its body.
    Message(Box<Head>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionNotice {
    pub id: String,
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerNotice {
    pub id: String,
    pub destination: Destination,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerNotice {
    pub id: String,
    pub destination: Destination,
    pub selector: Option<String>,
    pub subscription: Option<String>,
    pub prefetch: u32,
    pub priority: i8,
    pub exclusive: bool,
    pub no_local: bool,
    pub browser: bool,
}
