//! Messages between PUBLISH packets and the core's model, as `docs/mapping.md` states.
//!
//! [`Extras::Mqtt`] holds a message's MQTT 5 properties in their wire form, so that MQTT gets back what it sent.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use ferrymq_core::message::{BodyEncoding, BodyKind, Extras, Flat, Head, Message, MessageId, Value};
use ferrymq_core::session::{QOS_PROPERTY, RETAIN_PROPERTY};
use ferrymq_core::{DestinationKind, Timestamp};
use mqtt_proto::v5::{PacketType, Publish, PublishProperties, UserProperty};
use mqtt_proto::{Encodable, QoS, TopicName};

use crate::codec::{CodecError, HEAD_BYTES_MAX, is_disallowed};
use crate::topic;

const CONTENT_TYPE: &str = "content-type";
const GROUP: &str = "JMSXGroupID";
/// No user property becomes a property of one of these names.
const RESERVED: [&str; 4] = [QOS_PROPERTY, RETAIN_PROPERTY, GROUP, "JMSXUserID"];
const USUAL_PRIORITY: u8 = 4;

pub(crate) fn now() -> Timestamp {
    Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A PUBLISH or a will, without what concerns only one connection.
pub struct Publication {
    pub topic: TopicName,
    pub qos: QoS,
    pub retain: bool,
    pub payload: Bytes,
    pub properties: PublishProperties,
}

impl Publication {
    /// Refuses what subscribers could not be sent.
    fn check(&self) -> Result<(), CodecError> {
        let PublishProperties { content_type, response_topic, user_properties, .. } = &self.properties;
        let users = user_properties.iter().flat_map(|it| [&*it.name, &*it.value]);
        let optional = content_type.as_deref().into_iter().chain(response_topic.as_deref());
        let mut characters = [&*self.topic].into_iter().chain(optional).chain(users).flat_map(str::chars);
        characters.find(|&it| is_disallowed(it)).map_or(Ok(()), |it| Err(CodecError::Character(it)))
    }

    pub fn into_message(self, id: MessageId) -> Result<Message, CodecError> {
        self.check()?;
        let Self { topic, qos, retain, payload, mut properties } = self;
        let (now, lifetime) = (now(), properties.message_expiry_interval.take());
        let mut head = Head {
            id,
            destination: topic::to_core(&topic),
            persistent: qos != QoS::Level0,
            priority: USUAL_PRIORITY,
            timestamp: Some(now),
            expires: lifetime.map(|seconds| now + Duration::from_secs(seconds.into())),
            correlation_id: properties
                .correlation_data
                .as_deref()
                .and_then(|data| Some(str::from_utf8(data).ok()?.to_owned())),
            reply_to: properties
                .response_topic
                .as_deref()
                .map(topic::to_core)
                .filter(|to| to.parts().is_ok()),
            group: properties
                .user_properties
                .iter()
                .find(|it| &*it.name == GROUP)
                .map(|it| it.value.to_string()),
            body_kind: match properties.payload_is_utf8 {
                _ if retain && payload.is_empty() => BodyKind::Empty,
                Some(true) => BodyKind::Text,
                _ => BodyKind::Bytes,
            },
            ..Head::default()
        };
        let named = &mut head.properties.0;
        named.push((QOS_PROPERTY.to_owned(), Value::Int(qos as i32)));
        named.extend(retain.then(|| (RETAIN_PROPERTY.to_owned(), Value::Bool(true))));
        if properties != PublishProperties::default() {
            let content_type = properties.content_type.as_deref().map(|text| (CONTENT_TYPE, text));
            let users = properties.user_properties.iter().map(|it| (&*it.name, &*it.value));
            let mut taken = HashSet::from(RESERVED);
            let firsts = content_type
                .into_iter()
                .chain(users)
                .filter(|(name, _)| !name.is_empty() && taken.insert(*name));
            named.extend(firsts.map(|(name, value)| (name.to_owned(), value.into())));
            let mut encoded = Vec::new();
            head.extras = properties.encode(&mut encoded).ok().map(|()| Extras::Mqtt(encoded.into()));
        }
        Ok(Message { head, body: payload })
    }
}

/// Whether [`to_publish`] may take long.
pub(crate) fn is_costly(message: &Message) -> bool {
    message.head.body_encoding == BodyEncoding::JavaDeflated || message.body.len() > 1 << 20
}

/// With QoS 0 and no flags. A compressed body is inflated no further than `bytes_max`.
///
/// `None` if MQTT cannot name its topic, as may be so with one that an operator has imported.
pub fn to_publish(message: &Message, with_properties: bool, bytes_max: usize) -> Option<Publish> {
    let (payload, is_text, content_type) = match message.flat(bytes_max) {
        Ok(Flat::Empty) => (Bytes::new(), false, None),
        Ok(Flat::Text(text)) => (text, true, None),
        Ok(Flat::Bytes(bytes)) => (bytes, false, None),
        Ok(Flat::Json(text)) => (text, true, Some("application/json")),
        Ok(Flat::Object(bytes)) => (bytes, false, Some("application/x-java-serialized-object")),
        Err(_) => (message.body.clone(), false, Some("application/x-ferrymq-unreadable")),
    };
    let head = &message.head;
    let topic = TopicName::try_from(topic::to_mqtt(&head.destination).as_str()).ok()?;
    let mut publish = Publish::new(mqtt_proto::QosPid::Level0, topic, payload);
    if with_properties {
        let as_sent = match &head.extras {
            Some(Extras::Mqtt(encoded)) => {
                PublishProperties::decode(encoded, &mut 0, PacketType::Publish).ok()
            }
            _ => None,
        };
        publish.properties = as_sent.unwrap_or_else(|| translate(head, is_text, content_type));
        let seconds_left =
            |at: Timestamp| at.since(now()).as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX);
        publish.properties.message_expiry_interval = head.expires.map(seconds_left);
    }
    Some(publish)
}

/// `None` for what an MQTT string cannot hold.
fn string(text: &str) -> Option<Arc<str>> {
    (text.len() <= u16::MAX.into() && !text.contains(is_disallowed)).then(|| text.into())
}

fn translate(head: &Head, is_text: bool, content_type: Option<&str>) -> PublishProperties {
    let reply_to = head.reply_to.as_ref().filter(|to| to.kind == DestinationKind::Topic && !to.is_pattern());
    let correlation_id = head.correlation_id.clone().filter(|id| id.len() <= u16::MAX.into());
    let mut properties = PublishProperties {
        payload_is_utf8: is_text.then_some(true),
        response_topic: reply_to.and_then(|to| topic::to_mqtt(to).as_str().try_into().ok()),
        correlation_data: correlation_id.map(Bytes::from),
        content_type: content_type.map(Arc::from),
        ..PublishProperties::default()
    };
    let group = head.group.as_deref().map(|group| (GROUP, Value::from(group)));
    let named = head.properties.0.iter().map(|(name, value)| (name.as_str(), value.clone()));
    let mut bytes = 0;
    for (name, value) in group.into_iter().chain(named.filter(|(name, _)| !RESERVED.contains(name))) {
        let text = match value.into_json() {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        let Some((name, value)) = string(name).zip(string(&text)) else { continue };
        bytes += 5 + name.len() + value.len();
        if &*name == CONTENT_TYPE {
            properties.content_type.get_or_insert(value);
        } else if bytes <= HEAD_BYTES_MAX {
            properties.user_properties.push(UserProperty { name, value });
        }
    }
    properties
}
