//! A transfer's payload as a message of the model.

use std::time::Duration;

use bytes::Bytes;
use ferrymq_core::message::{BodyKind, Content, Extras, Head, Message, MessageId, Properties, Value};
use ferrymq_core::{Destination, DestinationKind, Refusal, Timestamp};
use serde_amqp::primitives::{Symbol, Timestamp as WireTime};

use super::{
    BODY_KIND, CONTENT_ENCODING, CONTENT_TYPE, DATA, HOLLOW, JAVA_OBJECT, REPLY_KIND, SCHEDULE, SEQUENCE,
    Sections, TO_KIND, WHOLE, bytes_of, each,
};
use crate::Fault;
use crate::address::{self, KINDS};
use crate::encoded::{Encoded, NULL, Shape};
use crate::value::{Reader, check_name, id_text};

/// The kind of body that JMS clients annotate for text.
const JMS_TEXT: u8 = 5;

/// A message's annotations, by name.
struct Notes<'a>(Vec<(Encoded<'a>, Encoded<'a>)>);

impl<'a> Notes<'a> {
    fn get(&self, name: &str) -> Option<Encoded<'a>> {
        self.0.iter().find(|(key, _)| key.payload == name.as_bytes()).map(|&(_, value)| value)
    }

    fn byte(&self, name: &str) -> Option<u8> {
        if let [byte] = self.get(name)?.payload { Some(*byte) } else { None }
    }

    fn destination(&self, address: &str, kind: &str) -> Destination {
        let kind = self.byte(kind).and_then(|number| KINDS.get(usize::from(number)));
        address::destination(address, kind.map_or(DestinationKind::Queue, |&(kind, _)| kind))
    }

    fn schedule(&self, properties: &mut Properties, now: Timestamp) -> Result<(), Fault> {
        for (index, (annotation, property)) in SCHEDULE.into_iter().enumerate() {
            let Some(value) = self.get(annotation).filter(|_| properties.get(property).is_none()) else {
                continue;
            };
            match Reader::default().read(value, 0)? {
                Value::Long(at) if index == 0 && at <= now.0.cast_signed() => {}
                Value::Long(at) if index == 0 => {
                    properties.set(property, Value::Long(at - now.0.cast_signed()))
                }
                _ if index == 0 => {
                    let text =
                        format!("{annotation} must be a timestamp, or a long of milliseconds since 1970");
                    return Err(Refusal::InvalidMessage(text).into());
                }
                value => properties.set(property, value),
            }
        }
        Ok(())
    }
}

/// In these fields, 0 means none.
pub(super) fn time(field: &Option<WireTime>) -> Option<Timestamp> {
    field
        .as_ref()
        .map(WireTime::milliseconds)
        .filter(|&millis| millis != 0)
        .map(|millis| Timestamp(millis.max(1) as u64))
}

/// Without a `target`, it goes where its `to` says. `id` gets its text from the properties.
pub fn from_wire(
    payload: &Bytes,
    target: Option<&Destination>,
    id: MessageId,
    now: Timestamp,
) -> Result<Message, Fault> {
    each(payload).try_for_each(|section| section?.check())?;
    let sections = Sections::of(payload)?;
    let (header, fields) = (sections.header()?, sections.properties()?);
    let notes = Notes(sections.annotations.map_or(Ok(Vec::new()), |section| section.entries())?);
    let mut properties = sections
        .application_properties
        .map_or(Ok(Properties::default()), |section| Reader::default().map(section, 0))?;
    notes.schedule(&mut properties, now)?;
    let content_type = fields.content_type.as_ref().map(Symbol::as_str);
    let content_encoding = fields.content_encoding.as_ref().map(Symbol::as_str);
    // A JMS client states a type for each kind of body, which is no property of the application's.
    let shown_type = content_type.filter(|_| notes.get(BODY_KIND).is_none());
    for (name, text) in [(CONTENT_TYPE, shown_type), (CONTENT_ENCODING, content_encoding)] {
        if let Some(text) = text.filter(|_| properties.get(name).is_none()) {
            properties.set(name, text.into());
        }
    }
    let destination = target.cloned().or_else(|| Some(notes.destination(fields.to.as_ref()?, TO_KIND)));
    let nowhere =
        || Refusal::InvalidDestination("a link without an address needs a `to` in each message".into());
    let ttl = header.ttl.filter(|&millis| millis != 0).map(|millis| Duration::from_millis(millis.into()));
    let head = Head {
        id: MessageId { text: fields.message_id.as_ref().map(id_text), ..id },
        destination: destination.ok_or_else(nowhere)?,
        persistent: header.durable,
        priority: header.priority.0,
        timestamp: time(&fields.creation_time).or(Some(now)),
        expires: time(&fields.absolute_expiry_time).or(ttl.map(|ttl| now + ttl)),
        correlation_id: fields.correlation_id.as_ref().map(id_text),
        reply_to: fields.reply_to.as_ref().map(|address| notes.destination(address, REPLY_KIND)),
        type_name: fields.subject,
        group: fields.group_id,
        group_sequence: fields.group_sequence.unwrap_or(0).cast_signed(),
        user: fields
            .user_id
            .filter(|user| !user.is_empty())
            .map(|user| String::from_utf8_lossy(&user).into_owned()),
        properties,
        ..Head::default()
    };

    for (what, text) in [
        ("message-id", &head.id.text),
        ("correlation-id", &head.correlation_id),
        ("subject", &head.type_name),
        ("group-id", &head.group),
        ("user-id", &head.user),
        ("reply-to", &fields.reply_to),
    ] {
        check_name(what, text.as_deref().unwrap_or_default())?;
    }

    let kind_of = |bytes: &[u8]| match content_type {
        Some(JAVA_OBJECT) => BodyKind::Object,
        _ if notes.byte(BODY_KIND).map_or(content_type.is_some_and(is_textual), |kind| kind == JMS_TEXT)
            && content_encoding.is_none_or(|name| name.eq_ignore_ascii_case("utf-8"))
            && str::from_utf8(bytes).is_ok() =>
        {
            BodyKind::Text
        }
        _ => BodyKind::Bytes,
    };
    let sole = sections.first.map(|(_, section)| section).filter(|it| it.bytes.len() == sections.body.len());
    let plain = sole.filter(|section| section.is_binary() || section.text().is_some());
    let mut message = match plain {
        Some(section) => {
            let body_kind = if section.is_binary() { kind_of(section.payload) } else { BodyKind::Text };
            Message { head: Head { body_kind, ..head }, body: payload.slice_ref(section.payload) }
        }
        None => match content(&sections) {
            Ok(Content::Bytes(body)) => Message { head: Head { body_kind: kind_of(&body), ..head }, body },
            Ok(content) => Message::with_content(head, content),
            Err(_) => Message::with_content(head, Content::Bytes(payload.slice_ref(sections.body))),
        },
    };
    message.head.extras = Some(extras(&sections, plain));
    Ok(message)
}

fn is_textual(content_type: &str) -> bool {
    let media = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    media.starts_with("text/") || ["/json", "+json", "/xml", "+xml"].iter().any(|end| media.ends_with(end))
}

/// What other protocols get for a body that is more than one run of bytes. Fails if the model cannot hold it.
fn content(sections: &Sections) -> Result<Content, Fault> {
    let mut reader = Reader::default();
    Ok(match sections.first {
        None => Content::Empty,
        Some((DATA, _)) => {
            let mut bytes = Vec::with_capacity(sections.body.len());
            for section in each(sections.body) {
                bytes.extend_from_slice(section?.payload);
            }
            Content::Bytes(bytes.into())
        }
        Some((_, section)) if section.code == NULL => Content::Empty,
        Some((_, section)) if section.shape() == Shape::Map => Content::Map(reader.map(section, 1)?),
        Some((code, section)) if code != SEQUENCE && section.shape() == Shape::Scalar => {
            Content::Stream(vec![reader.read(section, 1)?])
        }
        Some(_) => {
            let mut values = Vec::new();
            for section in each(sections.body) {
                for item in section?.items()? {
                    values.push(reader.read(item?, 1)?);
                }
            }
            Content::Stream(values)
        }
    })
}

/// `plain` is the body section, if what it holds has become the model's body.
fn extras(sections: &Sections, plain: Option<Encoded>) -> Extras {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(if plain.is_some() { HOLLOW } else { WHOLE });
    for section in
        [sections.header, sections.annotations, sections.properties, sections.application_properties]
    {
        bytes.extend_from_slice(bytes_of(section));
    }
    match plain {
        Some(section) => {
            let end = bytes.len() + section.bytes.len() - section.payload.len();
            bytes.extend_from_slice(&section.bytes[..end - bytes.len()]);
            bytes[end - section.length_width()..].fill(0);
        }
        None => bytes.extend_from_slice(sections.body),
    }
    bytes.extend_from_slice(bytes_of(sections.footer));
    Extras::Amqp10(bytes.into())
}
