//! Messages as applications see them, to and from the wire.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ferrymq_proto::client as pb;
use ferrymq_proto::client::message::Body as WireBody;
use ferrymq_proto::client::value::Kind;

/// A message to send, or one that was received.
///
/// ```
/// # use ferrymq_client::Message;
/// let urgent = Message { priority: 9, ..Message::new("topic://prices", "42").with_property("symbol", "FMQ") };
/// assert_eq!(urgent.body.as_text(), Some("42"));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// `queue://NAME`, `topic://NAME`, or the name of a temporary destination. A bare name is a queue.
    pub destination: String,
    pub body: Body,
    /// What selectors see.
    pub properties: BTreeMap<String, Value>,
    /// On by default. Other messages are lost when the master changes.
    pub persistent: bool,
    /// From 0 to 9; 4 by default.
    pub priority: u8,
    /// `JMSMessageID`. If empty, the broker gives one.
    pub id: String,
    pub correlation_id: Option<String>,
    /// A destination.
    pub reply_to: Option<String>,
    /// `JMSType`.
    pub type_name: Option<String>,
    /// The messages of a group go to one consumer, in order.
    pub group: Option<String>,
    /// A negative number closes the group.
    pub group_sequence: i32,
    /// By default, when the message was made.
    pub timestamp: Option<SystemTime>,
    pub expires: Option<SystemTime>,
    /// A second message with this key for this destination is confirmed and not stored, whoever sends it.
    pub deduplication_key: Option<String>,
    /// Where it was first sent, if that is another destination, as for a dead letter.
    pub original_destination: Option<String>,
    /// Asks for the refusal [`Unroutable`](crate::RefusalCode::Unroutable), not a new queue or a silent drop, if no
    /// queue or subscription takes it.
    pub mandatory: bool,
}

impl Message {
    /// A persistent message.
    pub fn new(destination: impl Into<String>, body: impl Into<Body>) -> Self {
        Self {
            destination: destination.into(),
            body: body.into(),
            timestamp: Some(SystemTime::now()),
            ..Self::from_wire(pb::Message::default())
        }
    }

    /// Sets one of [`Self::properties`].
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    /// Makes it expire this long from now.
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self { expires: SystemTime::now().checked_add(ttl), ..self }
    }

    pub(crate) fn into_wire(self) -> pb::Publish {
        // On the wire 0 is no time at all.
        let millis = |time: SystemTime| {
            time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().clamp(1, i64::MAX as u128) as u64
        };
        let body = match self.body {
            Body::Empty => None,
            Body::Text(text) => Some(WireBody::Text(text)),
            Body::Bytes(bytes) => Some(WireBody::Bytes(bytes)),
            Body::Map(entries) => Some(WireBody::Map(pb::Map { entries: map(entries) })),
            Body::Stream(values) => Some(WireBody::Stream(pb::List { values: list(values) })),
            Body::JavaObject(bytes) => Some(WireBody::JavaObject(bytes)),
            Body::Unreadable { reason, content } => {
                Some(WireBody::Unreadable(pb::Unreadable { reason, content }))
            }
        };
        let message = pb::Message {
            destination: self.destination,
            body,
            properties: map(self.properties),
            transient: !self.persistent,
            priority: Some(self.priority.into()),
            id: self.id,
            correlation_id: self.correlation_id,
            reply_to: self.reply_to,
            r#type: self.type_name,
            group: self.group,
            group_sequence: self.group_sequence,
            timestamp_ms: Some(self.timestamp.map_or(0, millis)),
            expires_ms: self.expires.map_or(0, millis),
            deduplication_key: self.deduplication_key,
            original_destination: self.original_destination,
        };
        pb::Publish { message: Some(message), mandatory: self.mandatory, ..Default::default() }
    }

    pub(crate) fn from_wire(message: pb::Message) -> Self {
        let time = |millis| UNIX_EPOCH.checked_add(Duration::from_millis(millis)).filter(|_| millis != 0);
        let body = match message.body {
            None => Body::Empty,
            Some(WireBody::Text(text)) => Body::Text(text),
            Some(WireBody::Bytes(bytes)) => Body::Bytes(bytes),
            Some(WireBody::Map(entries)) => Body::Map(map(entries.entries)),
            Some(WireBody::Stream(values)) => Body::Stream(list(values.values)),
            Some(WireBody::JavaObject(bytes)) => Body::JavaObject(bytes),
            Some(WireBody::Unreadable(pb::Unreadable { reason, content })) => {
                Body::Unreadable { reason, content }
            }
        };
        Self {
            destination: message.destination,
            body,
            properties: map(message.properties),
            persistent: !message.transient,
            priority: message.priority.map_or(4, |priority| priority.min(9) as u8),
            id: message.id,
            correlation_id: message.correlation_id,
            reply_to: message.reply_to,
            type_name: message.r#type,
            group: message.group,
            group_sequence: message.group_sequence,
            timestamp: message.timestamp_ms.and_then(time),
            expires: time(message.expires_ms),
            deduplication_key: message.deduplication_key,
            original_destination: message.original_destination,
            mandatory: false,
        }
    }
}

/// The kinds are those of JMS.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Body {
    #[default]
    Empty,
    Text(String),
    Bytes(Bytes),
    Map(BTreeMap<String, Value>),
    Stream(Vec<Value>),
    /// In Java's serialization, which the broker never opens.
    JavaObject(Bytes),
    /// Only received: a body of another protocol that is damaged, inflates too far, or refers to a blob.
    Unreadable {
        reason: String,
        content: Bytes,
    },
}

impl Body {
    /// Of a text body.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Of a text or bytes body.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { self.as_text().map(str::as_bytes) }
    }
}

/// A property, or a part of a map or stream body. Java's byte and short arrive as `Int`, and its char as `Text`.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Text(String),
    Bytes(Bytes),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
}

macro_rules! variants_from {
    ($target:ty: $($source:ty => $variant:ident),+) => {
        $(impl From<$source> for $target {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        })+
    };
}

variants_from!(Body: &str => Text, String => Text, Vec<u8> => Bytes, Bytes => Bytes);
variants_from!(Value: &str => Text, String => Text, Vec<u8> => Bytes, Bytes => Bytes);
variants_from!(Value: bool => Bool, i32 => Int, i64 => Long, f32 => Float, f64 => Double);

fn map<A: Into<B>, B>(entries: BTreeMap<String, A>) -> BTreeMap<String, B> {
    entries.into_iter().map(|(name, value)| (name, value.into())).collect()
}

fn list<A: Into<B>, B>(values: Vec<A>) -> Vec<B> {
    values.into_iter().map(Into::into).collect()
}

impl From<Value> for pb::Value {
    fn from(value: Value) -> Self {
        let kind = match value {
            Value::Null => return Self { kind: None },
            Value::Bool(value) => Kind::Boolean(value),
            Value::Int(value) => Kind::Int(value),
            Value::Long(value) => Kind::Long(value),
            Value::Float(value) => Kind::Float(value),
            Value::Double(value) => Kind::Double(value),
            Value::Text(value) => Kind::Text(value),
            Value::Bytes(value) => Kind::Bytes(value),
            Value::List(values) => Kind::List(pb::List { values: list(values) }),
            Value::Map(entries) => Kind::Map(pb::Map { entries: map(entries) }),
        };
        Self { kind: Some(kind) }
    }
}

impl From<pb::Value> for Value {
    fn from(value: pb::Value) -> Self {
        match value.kind {
            None => Self::Null,
            Some(Kind::Boolean(value)) => Self::Bool(value),
            Some(Kind::Int(value)) => Self::Int(value),
            Some(Kind::Long(value)) => Self::Long(value),
            Some(Kind::Float(value)) => Self::Float(value),
            Some(Kind::Double(value)) => Self::Double(value),
            Some(Kind::Text(value)) => Self::Text(value),
            Some(Kind::Bytes(value)) => Self::Bytes(value),
            Some(Kind::List(values)) => Self::List(list(values.values)),
            Some(Kind::Map(entries)) => Self::Map(map(entries.entries)),
        }
    }
}
