//! Conversions between the message model and its stored form.

use std::time::Duration;

use ferrymq_proto::message::{self as pb, head, notice, value};

use super::{
    Amendment, BodyEncoding, BodyKind, ConnectionNotice, ConsumerNotice, Extras, FormatError, Head,
    MessageId, Notice, ProducerNotice, Properties, Route, Subject, Value,
};
use crate::{Destination, DestinationKind, Timestamp};

/// Pairs an enum of the model with the stored one that has the same variants.
macro_rules! same_variants {
    ($model:ty, $stored:ty: $($variant:ident),+) => {
        impl From<$model> for $stored {
            fn from(value: $model) -> Self {
                match value { $(<$model>::$variant => Self::$variant),+ }
            }
        }

        impl From<$stored> for $model {
            fn from(value: $stored) -> Self {
                match value { $(<$stored>::$variant => Self::$variant),+ }
            }
        }
    };
}

same_variants!(DestinationKind, pb::destination::Kind: Queue, Topic, TemporaryQueue, TemporaryTopic);
same_variants!(BodyKind, head::BodyKind: Empty, Text, Bytes, Map, Stream, Object, Blob);
same_variants!(BodyEncoding, head::BodyEncoding: Plain, Java, JavaDeflated);

impl From<Destination> for pb::Destination {
    fn from(destination: Destination) -> Self {
        Self {
            kind: pb::destination::Kind::from(destination.kind).into(),
            name: destination.name.to_string(),
        }
    }
}

impl TryFrom<pb::Destination> for Destination {
    type Error = FormatError;

    fn try_from(stored: pb::Destination) -> Result<Self, FormatError> {
        Ok(Self::new(pb::destination::Kind::try_from(stored.kind)?.into(), stored.name))
    }
}

fn optional(stored: Option<pb::Destination>) -> Result<Option<Destination>, FormatError> {
    stored.map(Destination::try_from).transpose()
}

fn required(stored: Option<pb::Destination>) -> Result<Destination, FormatError> {
    optional(stored)?.ok_or(FormatError::Unknown("destination"))
}

impl From<MessageId> for pb::MessageId {
    fn from(id: MessageId) -> Self {
        Self { producer: id.producer, sequence: id.sequence, text: id.text }
    }
}

impl From<pb::MessageId> for MessageId {
    fn from(id: pb::MessageId) -> Self {
        Self { producer: id.producer, sequence: id.sequence, text: id.text }
    }
}

impl From<Value> for pb::Value {
    fn from(value: Value) -> Self {
        use value::Kind;
        let kind = match value {
            Value::Null => return Self { kind: None },
            Value::Bool(value) => Kind::Boolean(value),
            Value::Byte(value) => Kind::Byte(value.into()),
            Value::Short(value) => Kind::Short(value.into()),
            Value::Int(value) => Kind::Int(value),
            Value::Long(value) => Kind::Long(value),
            Value::Float(value) => Kind::Float(value),
            Value::Double(value) => Kind::Double(value),
            Value::Char(value) => Kind::Char(value.into()),
            Value::Text(value) => Kind::Text(value),
            Value::Bytes(value) => Kind::Bytes(value),
            Value::List(values) => {
                Kind::List(value::List { values: values.into_iter().map(Into::into).collect() })
            }
            Value::Map(entries) => Kind::Map(value::Map { entries: entries.into() }),
        };
        Self { kind: Some(kind) }
    }
}

impl From<pb::Value> for Value {
    fn from(stored: pb::Value) -> Self {
        use value::Kind;
        match stored.kind {
            None => Self::Null,
            Some(Kind::Boolean(value)) => Self::Bool(value),
            Some(Kind::Byte(value)) => Self::Byte(value as i8),
            Some(Kind::Short(value)) => Self::Short(value as i16),
            Some(Kind::Int(value)) => Self::Int(value),
            Some(Kind::Long(value)) => Self::Long(value),
            Some(Kind::Float(value)) => Self::Float(value),
            Some(Kind::Double(value)) => Self::Double(value),
            Some(Kind::Char(value)) => Self::Char(value as u16),
            Some(Kind::Text(value)) => Self::Text(value),
            Some(Kind::Bytes(value)) => Self::Bytes(value),
            Some(Kind::List(list)) => Self::List(list.values.into_iter().map(Into::into).collect()),
            Some(Kind::Map(map)) => Self::Map(map.entries.into()),
        }
    }
}

impl From<Properties> for Vec<pb::Property> {
    fn from(properties: Properties) -> Self {
        properties
            .0
            .into_iter()
            .map(|(name, value)| pb::Property { name, value: Some(value.into()) })
            .collect()
    }
}

impl From<Vec<pb::Property>> for Properties {
    fn from(stored: Vec<pb::Property>) -> Self {
        Self(stored.into_iter().map(|entry| (entry.name, entry.value.unwrap_or_default().into())).collect())
    }
}

impl From<Route> for pb::Route {
    fn from(Route { exchange, key, cc, bcc, ttl, body_bytes, dead_lettered }: Route) -> Self {
        Self { exchange, key, cc, bcc, ttl: ttl.map(|ttl| ttl.as_millis() as u64), body_bytes, dead_lettered }
    }
}

impl From<pb::Route> for Route {
    fn from(pb::Route { exchange, key, cc, bcc, ttl, body_bytes, dead_lettered }: pb::Route) -> Self {
        Self { exchange, key, cc, bcc, ttl: ttl.map(Duration::from_millis), body_bytes, dead_lettered }
    }
}

impl From<Head> for pb::Head {
    fn from(head: Head) -> Self {
        let (protocol, extras) = match head.extras {
            None => (head::Protocol::None, Default::default()),
            Some(Extras::OpenWire(extras)) => (head::Protocol::OpenWire, extras),
            Some(Extras::Amqp091(extras)) => (head::Protocol::Amqp091, extras),
            Some(Extras::Amqp10(extras)) => (head::Protocol::Amqp10, extras),
            Some(Extras::Mqtt(extras)) => (head::Protocol::Mqtt, extras),
        };
        Self {
            id: Some(head.id.into()),
            destination: Some(head.destination.into()),
            persistent: head.persistent,
            priority: head.priority.into(),
            timestamp: head.timestamp.unwrap_or_default().0,
            expires: head.expires.unwrap_or_default().0,
            correlation_id: head.correlation_id,
            reply_to: head.reply_to.map(Into::into),
            type_name: head.type_name,
            group: head.group,
            group_sequence: head.group_sequence,
            user: head.user,
            original_destination: head.original_destination.map(Into::into),
            properties: head.properties.into(),
            body_kind: head::BodyKind::from(head.body_kind).into(),
            body_encoding: head::BodyEncoding::from(head.body_encoding).into(),
            protocol: protocol.into(),
            extras,
            path: head.path,
            route: head.route.map(|route| (*route).into()),
            notice: head.notice.map(|notice| Box::new((*notice).into())),
        }
    }
}

impl TryFrom<pb::Head> for Head {
    type Error = FormatError;

    fn try_from(stored: pb::Head) -> Result<Self, FormatError> {
        Ok(Self {
            id: stored.id.unwrap_or_default().into(),
            destination: required(stored.destination)?,
            persistent: stored.persistent,
            priority: stored.priority as u8,
            timestamp: Timestamp::nonzero(stored.timestamp),
            expires: Timestamp::nonzero(stored.expires),
            correlation_id: stored.correlation_id,
            reply_to: optional(stored.reply_to)?,
            type_name: stored.type_name,
            group: stored.group,
            group_sequence: stored.group_sequence,
            user: stored.user,
            path: stored.path,
            route: stored.route.map(|route| Box::new(route.into())),
            original_destination: optional(stored.original_destination)?,
            properties: stored.properties.into(),
            body_kind: head::BodyKind::try_from(stored.body_kind)?.into(),
            body_encoding: head::BodyEncoding::try_from(stored.body_encoding)?.into(),
            extras: match head::Protocol::try_from(stored.protocol)? {
                head::Protocol::None => None,
                head::Protocol::OpenWire => Some(Extras::OpenWire(stored.extras)),
                head::Protocol::Amqp091 => Some(Extras::Amqp091(stored.extras)),
                head::Protocol::Amqp10 => Some(Extras::Amqp10(stored.extras)),
                head::Protocol::Mqtt => Some(Extras::Mqtt(stored.extras)),
            },
            notice: stored.notice.map(|notice| Notice::try_from(*notice).map(Box::new)).transpose()?,
        })
    }
}

impl From<Notice> for pb::Notice {
    fn from(notice: Notice) -> Self {
        let subject = match notice.subject {
            Subject::Connection(ConnectionNotice { id, client_id, user, address }) => {
                notice::Subject::Connection(notice::Connection { id, client_id, user, address })
            }
            Subject::Producer(ProducerNotice { id, destination }) => {
                notice::Subject::Producer(notice::Producer { id, destination: Some(destination.into()) })
            }
            Subject::Consumer(consumer) => notice::Subject::Consumer(notice::Consumer {
                id: consumer.id,
                destination: Some(consumer.destination.into()),
                selector: consumer.selector,
                subscription: consumer.subscription,
                prefetch: consumer.prefetch,
                priority: consumer.priority.into(),
                exclusive: consumer.exclusive,
                no_local: consumer.no_local,
                browser: consumer.browser,
            }),
            Subject::Destination(destination) => notice::Subject::Destination(destination.into()),
            Subject::Message(head) => notice::Subject::Message(Box::new((*head).into())),
        };
        Self { removed: notice.removed, subject: Some(subject) }
    }
}

impl TryFrom<pb::Notice> for Notice {
    type Error = FormatError;

    fn try_from(stored: pb::Notice) -> Result<Self, FormatError> {
        let subject = match stored.subject.ok_or(FormatError::Unknown("advisory subject"))? {
            notice::Subject::Connection(notice::Connection { id, client_id, user, address }) => {
                Subject::Connection(ConnectionNotice { id, client_id, user, address })
            }
            notice::Subject::Producer(notice::Producer { id, destination }) => {
                Subject::Producer(ProducerNotice { id, destination: required(destination)? })
            }
            notice::Subject::Consumer(consumer) => Subject::Consumer(ConsumerNotice {
                id: consumer.id,
                destination: required(consumer.destination)?,
                selector: consumer.selector,
                subscription: consumer.subscription,
                prefetch: consumer.prefetch,
                priority: consumer.priority as i8,
                exclusive: consumer.exclusive,
                no_local: consumer.no_local,
                browser: consumer.browser,
            }),
            notice::Subject::Destination(destination) => Subject::Destination(destination.try_into()?),
            notice::Subject::Message(head) => Subject::Message(Box::new((*head).try_into()?)),
        };
        Ok(Self { subject, removed: stored.removed })
    }
}

impl From<Amendment> for pb::Amendment {
    fn from(amendment: Amendment) -> Self {
        Self {
            head: amendment.head.map(|head| (*head).into()),
            id: amendment.id.map(Into::into),
            destination: amendment.destination.map(Into::into),
            original_destination: amendment.original_destination.map(Into::into),
            timestamp: amendment.timestamp.map(|at| at.0),
            expires: amendment.expires.map(|at| at.unwrap_or_default().0),
            remove_properties: amendment.remove_properties,
            set_properties: amendment.set_properties.into(),
        }
    }
}

impl TryFrom<pb::Amendment> for Amendment {
    type Error = FormatError;

    fn try_from(stored: pb::Amendment) -> Result<Self, FormatError> {
        Ok(Self {
            head: stored.head.map(|head| Head::try_from(head).map(Box::new)).transpose()?,
            id: stored.id.map(Into::into),
            destination: optional(stored.destination)?,
            original_destination: optional(stored.original_destination)?,
            timestamp: stored.timestamp.map(Timestamp),
            expires: stored.expires.map(Timestamp::nonzero),
            remove_properties: stored.remove_properties,
            set_properties: stored.set_properties.into(),
        })
    }
}
