//! Messages between the native API and the core's model.
//!
//! The API has no field for what only the broker may set, such as a message's path or an advisory's subject.

use std::collections::BTreeMap;

use ferrymq_core::message::java::VALUES_MAX;
use ferrymq_core::message::{Content, Head, Message, MessageId, Properties, VALUE_DEPTH_MAX, Value};
use ferrymq_core::{Destination, Refusal, Timestamp};
use ferrymq_proto::client as pb;
use ferrymq_proto::client::message::Body;
use ferrymq_proto::client::value::Kind;

const DEDUPLICATION_PROPERTY: &str = "x-deduplication-id";
const USUAL_PRIORITY: u32 = 4;
/// OpenWire can carry any text of this size as a name or a header.
const HEADER_BYTES_MAX: usize = i16::MAX as usize;

pub(crate) fn destination(text: &str) -> Result<Destination, Refusal> {
    Ok(Destination::typed(header("a destination", text)?)?)
}

pub(crate) fn header<T: AsRef<str>>(name: &str, text: T) -> Result<T, Refusal> {
    match text.as_ref().len() {
        size if size > HEADER_BYTES_MAX => {
            Err(Refusal::OverLimit(format!("{name} has {size} bytes; the limit is {HEADER_BYTES_MAX}")))
        }
        _ => Ok(text),
    }
}

pub(crate) fn optional_header(name: &str, text: Option<String>) -> Result<Option<String>, Refusal> {
    text.map(|text| header(name, text)).transpose()
}

/// An id in the message replaces the text of `id`.
pub(crate) fn from_wire(message: pb::Message, mut id: MessageId, now: Timestamp) -> Result<Message, Refusal> {
    let invalid = |reason: &str| Refusal::InvalidMessage(reason.to_owned());
    if !message.id.is_empty() {
        id.text = Some(header("the id", message.id)?);
    }
    let mut entries = message.properties;
    if let Some(key) = optional_header("the deduplication key", message.deduplication_key)? {
        if key.is_empty() {
            return Err(invalid("the deduplication key is empty; give one or leave it out"));
        }
        entries.insert(DEDUPLICATION_PROPERTY.to_owned(), pb::Value { kind: Some(Kind::Text(key)) });
    }
    let priority = Some(message.priority.unwrap_or(USUAL_PRIORITY)).filter(|priority| *priority <= 9);
    let head = Head {
        id,
        destination: destination(&message.destination)?,
        persistent: !message.transient,
        priority: priority.ok_or_else(|| invalid("a message's priority is from 0 to 9"))? as u8,
        timestamp: message.timestamp_ms.map_or(Some(now), Timestamp::nonzero),
        expires: Timestamp::nonzero(message.expires_ms),
        correlation_id: optional_header("the correlation id", message.correlation_id)?,
        reply_to: message.reply_to.as_deref().map(destination).transpose()?,
        type_name: optional_header("the type", message.r#type)?,
        group: optional_header("the group", message.group)?,
        group_sequence: message.group_sequence,
        original_destination: message.original_destination.as_deref().map(destination).transpose()?,
        properties: Values::default().map(entries, 0)?,
        ..Head::default()
    };
    let content = match message.body {
        None => Content::Empty,
        Some(Body::Text(text)) => Content::Text(text),
        Some(Body::Bytes(bytes)) => Content::Bytes(bytes),
        Some(Body::Map(map)) => Content::Map(Values::default().map(map.entries, 0)?),
        Some(Body::Stream(list)) => Content::Stream(Values::default().list(list.values, 0)?),
        Some(Body::JavaObject(bytes)) => Content::Object(bytes),
        Some(Body::Unreadable(_)) => return Err(invalid("an unreadable body cannot be published")),
    };
    Ok(Message::with_content(head, content))
}

/// Counts values against the limits that every protocol reads them under.
#[derive(Default)]
struct Values(usize);

impl Values {
    fn enter(&mut self, count: usize, depth: usize) -> Result<(), Refusal> {
        self.0 += count;
        if self.0 > VALUES_MAX || depth > VALUE_DEPTH_MAX {
            return Err(Refusal::OverLimit(format!(
                "the properties and the body may each have {VALUES_MAX} values, nested {VALUE_DEPTH_MAX} deep"
            )));
        }
        Ok(())
    }

    fn map(&mut self, entries: BTreeMap<String, pb::Value>, depth: usize) -> Result<Properties, Refusal> {
        self.enter(entries.len(), depth)?;
        let entries =
            entries.into_iter().map(|(name, value)| Ok((header("a name", name)?, self.one(value, depth)?)));
        entries.collect::<Result<_, _>>().map(Properties)
    }

    fn list(&mut self, values: Vec<pb::Value>, depth: usize) -> Result<Vec<Value>, Refusal> {
        self.enter(values.len(), depth)?;
        values.into_iter().map(|value| self.one(value, depth)).collect()
    }

    fn one(&mut self, value: pb::Value, depth: usize) -> Result<Value, Refusal> {
        Ok(match value.kind {
            None => Value::Null,
            Some(Kind::Boolean(value)) => Value::Bool(value),
            Some(Kind::Int(value)) => Value::Int(value),
            Some(Kind::Long(value)) => Value::Long(value),
            Some(Kind::Float(value)) => Value::Float(value),
            Some(Kind::Double(value)) => Value::Double(value),
            Some(Kind::Text(value)) => Value::Text(value),
            Some(Kind::Bytes(value)) => Value::Bytes(value),
            Some(Kind::List(list)) => Value::List(self.list(list.values, depth + 1)?),
            Some(Kind::Map(map)) => Value::Map(self.map(map.entries, depth + 1)?),
        })
    }
}

/// A compressed body is inflated no further than `bytes_max`.
pub(crate) fn to_wire(message: Message, bytes_max: usize) -> pb::Message {
    let body = match message.content(bytes_max) {
        Ok(Content::Empty) => None,
        Ok(Content::Text(text)) => Some(Body::Text(text)),
        Ok(Content::Bytes(bytes)) => Some(Body::Bytes(bytes)),
        Ok(Content::Map(entries)) => Some(Body::Map(wire_map(entries))),
        Ok(Content::Stream(values)) => Some(Body::Stream(wire_list(values))),
        Ok(Content::Object(bytes)) => Some(Body::JavaObject(bytes)),
        Err(error) => {
            Some(Body::Unreadable(pb::Unreadable { reason: error.to_string(), content: message.body }))
        }
    };
    let mut head = message.head;
    let deduplication_key = match head.properties.get(DEDUPLICATION_PROPERTY) {
        Some(Value::Text(key)) => Some(key.clone()),
        _ => None,
    };
    if deduplication_key.is_some() {
        head.properties.remove(DEDUPLICATION_PROPERTY);
    }
    pb::Message {
        destination: head.destination.to_string(),
        body,
        properties: wire_map(head.properties).entries,
        transient: !head.persistent,
        priority: Some(head.priority.min(9).into()),
        id: head.id.to_string(),
        correlation_id: head.correlation_id,
        reply_to: head.reply_to.as_ref().map(Destination::to_string),
        r#type: head.type_name,
        group: head.group,
        group_sequence: head.group_sequence,
        timestamp_ms: Some(head.timestamp.unwrap_or_default().0),
        expires_ms: head.expires.unwrap_or_default().0,
        deduplication_key,
        original_destination: head.original_destination.as_ref().map(Destination::to_string),
    }
}

fn wire_map(entries: Properties) -> pb::Map {
    pb::Map { entries: entries.0.into_iter().map(|(name, value)| (name, wire_value(value))).collect() }
}

fn wire_list(values: Vec<Value>) -> pb::List {
    pb::List { values: values.into_iter().map(wire_value).collect() }
}

fn wire_value(value: Value) -> pb::Value {
    let kind = match value {
        Value::Null => return pb::Value { kind: None },
        Value::Bool(value) => Kind::Boolean(value),
        Value::Byte(value) => Kind::Int(value.into()),
        Value::Short(value) => Kind::Int(value.into()),
        Value::Int(value) => Kind::Int(value),
        Value::Long(value) => Kind::Long(value),
        Value::Float(value) => Kind::Float(value),
        Value::Double(value) => Kind::Double(value),
        Value::Char(unit) => Kind::Text(String::from_utf16_lossy(&[unit])),
        Value::Text(value) => Kind::Text(value),
        Value::Bytes(value) => Kind::Bytes(value),
        Value::List(values) => Kind::List(wire_list(values)),
        Value::Map(entries) => Kind::Map(wire_map(entries)),
    };
    pb::Value { kind: Some(kind) }
}
