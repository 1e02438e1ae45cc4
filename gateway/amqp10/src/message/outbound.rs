//! A message of the model as a transfer's payload.

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use fe2o3_amqp_types::messaging::{Header, Priority, Properties};
use ferrymq_broker::converting;
use ferrymq_core::message::{BodyEncoding, BodyKind, Content, Extras, Head, Message, Value};
use ferrymq_core::{Destination, Timestamp};
use serde_amqp::Value as Wire;
use serde_amqp::primitives::{Binary, Symbol, Timestamp as WireTime};

use super::inbound::time;
use super::{
    ANNOTATIONS, APPLICATION_PROPERTIES, BODY_KIND, CONTENT_ENCODING, CONTENT_TYPE, DATA, HOLLOW,
    JAVA_OBJECT, REPLY_KIND, SCHEDULE, SEQUENCE, Sections, TO_KIND, VALUE, bytes_of,
};
use crate::Fault;
use crate::address::KINDS;
use crate::encoded::{MAP, NULL, compound};
use crate::frame::encode;
use crate::value::{self, Reader, id_from_text, id_text};

/// The property that a scheduled message gains when it fires.
const JOB_ID: &str = "scheduledJobId";
const BINARY: u8 = 0xb0;
const STRING: u8 = 0xb1;

/// What comes before the bytes of the body, those bytes, and what comes after.
pub type Payload = Chain<Chain<Bytes, Bytes>, Bytes>;

/// A compressed body is inflated no further than `bytes_max`.
pub fn to_wire(message: &Message, redeliveries: u32, now: Timestamp, bytes_max: usize) -> Payload {
    // An imported message may have any extras.
    if let Some(Extras::Amqp10(extras)) = &message.head.extras
        && let Ok(payload) = as_sent(message, extras, redeliveries)
    {
        return payload;
    }
    converting(message, || translated(message, redeliveries, now, bytes_max))
}

fn begin_section(output: &mut Vec<u8>, code: u8) {
    output.extend([0x00, 0x53, code]);
}

fn wire_time(at: Timestamp) -> WireTime {
    WireTime::from_milliseconds(i64::try_from(at.0).unwrap_or(i64::MAX))
}

/// Only what the broker has changed is written anew: the count of deliveries, and what dead-lettering or a schedule
/// does to the id, the expiry, the annotations and the properties.
fn as_sent(message: &Message, extras: &Bytes, redeliveries: u32) -> Result<Payload, Fault> {
    let (head, sections) = (&message.head, Sections::of(extras.get(1..).unwrap_or_default())?);
    let mut output = Vec::with_capacity(extras.len() + 32);

    let sent = sections.header()?;
    let header = Header {
        ttl: sent.ttl.filter(|&millis| millis == 0 || head.expires.is_some()),
        first_acquirer: sent.first_acquirer && redeliveries == 0,
        delivery_count: sent.delivery_count.saturating_add(redeliveries),
        ..sent.clone()
    };
    if header == sent {
        output.extend_from_slice(bytes_of(sections.header))
    } else {
        encode(&mut output, &header)
    }
    amended_annotations(&mut output, head, &sections)?;

    let mut fields = sections.properties()?;
    let has_other_id = fields.message_id.as_ref().is_some_and(|id| head.id.text != Some(id_text(id)));
    let has_other_expiry = time(&fields.absolute_expiry_time).is_some_and(|at| Some(at) != head.expires);
    if has_other_id {
        fields.message_id = Some(id_from_text(head.id.to_string()));
    }
    if has_other_expiry {
        fields.absolute_expiry_time = head.expires.map(wire_time);
    }
    if has_other_id || has_other_expiry {
        encode(&mut output, &fields);
    } else {
        output.extend_from_slice(bytes_of(sections.properties));
    }
    amended_properties(&mut output, head, &sections, &fields)?;

    output.extend_from_slice(sections.body);
    let mut body = Bytes::new();
    if let Some((_, section)) = sections.first.filter(|_| extras[0] == HOLLOW) {
        let (length, width) = ((message.body.len() as u32).to_be_bytes(), section.length_width());
        if !(0xa0..0xc0).contains(&section.code) || length[..4 - width].iter().any(|&byte| byte != 0) {
            return Err(Fault::undecodable("the body does not fit its section"));
        }
        output.truncate(output.len() - width);
        output.extend_from_slice(&length[4 - width..]);
        body = message.body.clone();
    }
    Ok(Bytes::from(output).chain(body).chain(extras.slice_ref(bytes_of(sections.footer))))
}

/// A message that has fired loses what would schedule it again if its consumer sent it on. A time that has passed stays.
fn amended_annotations(output: &mut Vec<u8>, head: &Head, sections: &Sections) -> Result<(), Fault> {
    let Some(section) = sections.annotations.filter(|_| head.properties.get(JOB_ID).is_some()) else {
        output.extend_from_slice(bytes_of(sections.annotations));
        return Ok(());
    };
    let mut kept = section.entries()?;
    kept.retain(|(key, _)| SCHEDULE[1..].iter().all(|(name, _)| key.payload != name.as_bytes()));
    begin_section(output, ANNOTATIONS);
    compound(output, MAP, 2 * kept.len(), |output| {
        output.extend(kept.iter().flat_map(|(key, value)| [key.bytes, value.bytes]).flatten())
    });
    Ok(())
}

/// Whether a field of the properties section says the same.
fn is_field(fields: &Properties, name: &str, value: &Value) -> bool {
    let field = match name {
        CONTENT_TYPE => &fields.content_type,
        CONTENT_ENCODING => &fields.content_encoding,
        _ => return false,
    };
    matches!((field, value), (Some(field), Value::Text(text)) if field.as_str() == text)
}

/// The model keeps the order of the properties that it leaves alone, and adds others at the end.
fn amended_properties(
    output: &mut Vec<u8>,
    head: &Head,
    sections: &Sections,
    fields: &Properties,
) -> Result<(), Fault> {
    let (encoded, sent) = match sections.application_properties {
        Some(section) => (section.entries()?, Reader::default().map(section, 0)?.0),
        None => Default::default(),
    };
    // NaN is not equal to itself.
    let is_same = |one: &Value, other: &Value| one == other || value::to_wire(one) == value::to_wire(other);
    let (mut entries, mut next, mut kept, mut count) = (Vec::new(), 0, 0, 0);
    for (name, value) in &head.properties.0 {
        match sent[next..].iter().position(|(own, old)| own == name && is_same(old, value)) {
            Some(skipped) => {
                let (key, value) = encoded[next + skipped];
                entries.extend_from_slice(key.bytes);
                entries.extend_from_slice(value.bytes);
                (next, kept) = (next + skipped + 1, kept + 1);
            }
            None if is_field(fields, name, value) => continue,
            None => {
                encode(&mut entries, name);
                encode(&mut entries, &value::to_wire(value));
            }
        }
        count += 1;
    }
    if kept == count && count == sent.len() {
        output.extend_from_slice(bytes_of(sections.application_properties));
    } else {
        begin_section(output, APPLICATION_PROPERTIES);
        compound(output, MAP, 2 * count, |output| output.extend(entries));
    }
    Ok(())
}

/// A body as the AMQP mapping of JMS has it.
struct Body {
    jms_kind: i8,
    content_type: Option<&'static str>,
    /// The section, up to `bytes`.
    start: Vec<u8>,
    bytes: Bytes,
}

impl Body {
    fn of(message: &Message, bytes_max: usize) -> Self {
        let run = |jms_kind, content_type, section, code, bytes: Bytes| {
            let start = [[0x00, 0x53, section, code], (bytes.len() as u32).to_be_bytes()].concat();
            Self { jms_kind, content_type, start, bytes }
        };
        let typed = |jms_kind, section, value: Value| {
            let mut start = vec![0x00, 0x53, section];
            encode(&mut start, &value::to_wire(&value));
            Self { jms_kind, content_type: None, start, bytes: Bytes::new() }
        };
        let Head { body_kind, body_encoding, .. } = message.head;
        if (body_kind, body_encoding) == (BodyKind::Text, BodyEncoding::Plain)
            && str::from_utf8(&message.body).is_ok()
        {
            return run(5, None, VALUE, STRING, message.body.clone());
        }
        match message.content(bytes_max) {
            Ok(Content::Empty) => {
                let jms_kind = if body_kind == BodyKind::Text { 5 } else { 0 };
                Self {
                    jms_kind,
                    content_type: None,
                    start: vec![0x00, 0x53, VALUE, NULL],
                    bytes: Bytes::new(),
                }
            }
            Ok(Content::Object(bytes)) => run(1, Some(JAVA_OBJECT), DATA, BINARY, bytes),
            Ok(Content::Map(entries)) => typed(2, VALUE, Value::Map(entries)),
            Ok(Content::Bytes(bytes)) => run(3, None, DATA, BINARY, bytes),
            Ok(Content::Stream(values)) => typed(4, SEQUENCE, Value::List(values)),
            Ok(Content::Text(text)) => run(5, None, VALUE, STRING, text.into()),
            Err(_) => run(3, Some("application/x-ferrymq-unreadable"), DATA, BINARY, message.body.clone()),
        }
    }
}

/// A message that came by another protocol.
fn translated(message: &Message, redeliveries: u32, now: Timestamp, bytes_max: usize) -> Payload {
    let (head, body) = (&message.head, Body::of(message, bytes_max));
    let mut output = Vec::with_capacity(512);
    let header = Header {
        durable: head.persistent,
        priority: Priority(head.priority),
        ttl: head.expires.and_then(|at| at.since(now).as_millis().max(1).try_into().ok()),
        first_acquirer: false,
        delivery_count: redeliveries,
    };
    encode(&mut output, &header);

    let kind =
        |destination: &Destination| Some(KINDS.iter().position(|&(kind, _)| kind == destination.kind)? as i8);
    let notes = [
        (BODY_KIND, Some(body.jms_kind)),
        (TO_KIND, kind(&head.destination)),
        (REPLY_KIND, head.reply_to.as_ref().and_then(kind)),
    ];
    let notes =
        notes.into_iter().filter_map(|(name, byte)| Some((Wire::Symbol(name.into()), Wire::Byte(byte?))));
    begin_section(&mut output, ANNOTATIONS);
    encode(&mut output, &Wire::Map(notes.collect()));

    let symbol = |name| match head.properties.get(name) {
        Some(Value::Text(text)) if text.is_ascii() => Some(Symbol::from(text.as_str())),
        _ => None,
    };
    let fields = Properties {
        message_id: Some(id_from_text(head.id.to_string())),
        user_id: head.user.clone().map(|user| Binary::from(user.into_bytes())),
        to: Some(head.destination.to_string()),
        subject: head.type_name.clone(),
        reply_to: head.reply_to.as_ref().map(Destination::to_string),
        correlation_id: head.correlation_id.clone().map(id_from_text),
        content_type: body.content_type.map(Symbol::from).or_else(|| symbol(CONTENT_TYPE)),
        content_encoding: symbol(CONTENT_ENCODING),
        absolute_expiry_time: head.expires.map(wire_time),
        creation_time: head.timestamp.map(wire_time),
        group_id: head.group.clone(),
        group_sequence: Some(head.group_sequence.cast_unsigned()).filter(|&number| number != 0),
        reply_to_group_id: None,
    };
    encode(&mut output, &fields);

    // AMQP allows no lists or maps here, so they go as JSON.
    let properties = head.properties.0.iter().filter(|(name, value)| !is_field(&fields, name, value));
    let properties = properties.map(|(name, value)| {
        let value = match value {
            Value::List(_) | Value::Map(_) => Wire::String(value.clone().into_json().to_string()),
            simple => value::to_wire(simple),
        };
        (Wire::String(name.clone()), value)
    });
    if !head.properties.0.is_empty() {
        begin_section(&mut output, APPLICATION_PROPERTIES);
        encode(&mut output, &Wire::Map(properties.collect()));
    }
    output.extend(body.start);
    Bytes::from(output).chain(body.bytes).chain(Bytes::new())
}
