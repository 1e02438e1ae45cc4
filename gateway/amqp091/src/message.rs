//! Messages between the wire and the core's model.
//!
//! The body is kept as it came. [`Extras::Amqp091`] holds the properties as they were published, in their wire form,
//! less the headers that the model keeps exactly. So an AMQP client gets back what another sent.

use std::time::Duration;

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::BasicProperties;
use amq_protocol::protocol::basic::{Publish, gen_properties, parse_properties};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use bytes::Bytes;
use ferrymq_broker::converting;
use ferrymq_core::message::{BodyKind, Extras, Flat, Head, Message, MessageId, Properties, Route, Value};
use ferrymq_core::{Destination, DestinationKind, Timestamp};

use crate::arguments::MILLIS_MAX;
use crate::exception::{Code, Exception};
use crate::table::{self, from_table, short, survives, text, to_wire};

const PERSISTENT: u8 = 2;
const GROUP: &str = "JMSXGroupID";
const DEDUPLICATION_KEY: &str = "x-deduplication-id";

type Getter = fn(&BasicProperties) -> &Option<ShortString>;
type Setter = fn(BasicProperties, ShortString) -> BasicProperties;

/// The properties that other protocols see among their own, by these names.
const NAMED: [(&str, Getter, Setter); 3] = [
    ("content-type", BasicProperties::content_type, BasicProperties::with_content_type),
    ("content-encoding", BasicProperties::content_encoding, BasicProperties::with_content_encoding),
    ("app-id", BasicProperties::app_id, BasicProperties::with_app_id),
];

fn invalid(text: String) -> Exception {
    Code::PreconditionFailed.because(text)
}

/// The further routing keys in a `CC` or `BCC` header.
fn copies(headers: &Properties, name: &str) -> Result<Vec<String>, Exception> {
    let key = |value: &Value| if let Value::Text(key) = value { Some(key.clone()) } else { None };
    match headers.get(name) {
        None => Ok(Vec::new()),
        Some(Value::List(keys)) if keys.len() <= Route::COPIES_MAX => {
            Ok(keys.iter().filter_map(key).filter(|key| key.len() <= 255).collect())
        }
        Some(_) => Err(invalid(format!(
            "the {name} header must be an array of at most {} strings",
            Route::COPIES_MAX
        ))),
    }
}

fn is_text(properties: &BasicProperties, body: &[u8]) -> bool {
    let Some(content_type) = properties.content_type() else { return false };
    let media = content_type.as_str().split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    (media.starts_with("text/") || ["/json", "+json", "/xml", "+xml"].iter().any(|end| media.ends_with(end)))
        && std::str::from_utf8(body).is_ok()
}

/// The properties with these headers, and without their expiration unless it is `expiring`.
fn rebuilt(properties: &BasicProperties, headers: Option<FieldTable>, expiring: bool) -> BasicProperties {
    let mut result = BasicProperties::default();
    macro_rules! keep {
        ($($get:ident $set:ident),+) => {$(
            if let Some(value) = properties.$get() {
                result = result.$set(value.to_owned());
            }
        )+};
    }
    keep!(content_type with_content_type, content_encoding with_content_encoding, delivery_mode with_delivery_mode,
        priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to,
        message_id with_message_id, timestamp with_timestamp, kind with_type, user_id with_user_id,
        app_id with_app_id, cluster_id with_cluster_id);
    if expiring {
        keep!(expiration with_expiration);
    }
    headers.into_iter().fold(result, BasicProperties::with_headers)
}

/// The properties of a message that goes back to its publisher.
pub(crate) fn returned(properties: &BasicProperties) -> BasicProperties {
    let mut headers = properties.headers().as_ref().map(|headers| headers.inner().clone());
    headers.iter_mut().for_each(|headers| drop(headers.remove("BCC")));
    rebuilt(properties, headers.map(FieldTable::from), true)
}

fn extras(properties: &BasicProperties) -> Extras {
    let is_needed = |name: &str, value| !survives(value) || NAMED.iter().any(|&(named, ..)| named == name);
    let headers = properties.headers().as_ref().map(|headers| {
        let all = headers.into_iter().map(|(name, value)| (name.as_str(), value));
        table::table(
            all.filter(|&(name, value)| is_needed(name, value)).map(|(name, value)| (name, value.clone())),
        )
    });
    let written = gen_properties(&rebuilt(properties, headers, true))(WriteContext::from(Vec::new()));
    Extras::Amqp091(written.expect("a Vec grows as needed").write.into())
}

/// `id` gets its text from the properties.
pub(crate) fn from_wire(
    publish: &Publish,
    properties: &BasicProperties,
    body: Bytes,
    id: MessageId,
    now: Timestamp,
) -> Result<Message, Exception> {
    let ttl = properties.expiration().as_ref().map(|text| {
        let millis = text.as_str().parse().ok().filter(|&millis| millis <= MILLIS_MAX);
        millis.map(Duration::from_millis).ok_or_else(|| invalid(format!("invalid expiration '{text}'")))
    });
    let ttl = ttl.transpose()?;
    let mut headers = properties.headers().as_ref().map(from_table).unwrap_or_default();
    if headers.get(DEDUPLICATION_KEY).is_some_and(|key| !matches!(key, Value::Text(key) if !key.is_empty())) {
        return Err(invalid(format!("the {DEDUPLICATION_KEY} header must be a string that is not empty")));
    }
    let route = Route {
        exchange: publish.exchange.to_string(),
        key: publish.routing_key.to_string(),
        cc: copies(&headers, "CC")?,
        bcc: copies(&headers, "BCC")?,
        ttl,
        body_bytes: body.len() as u32,
        dead_lettered: false,
    };
    headers.remove("BCC");
    for (name, get, _) in NAMED {
        if let Some(value) = get(properties).as_ref().filter(|_| headers.get(name).is_none()) {
            headers.set(name, value.as_str().into());
        }
    }
    // The default exchange also takes the names that other protocols give in `reply_to`.
    let (destination, route) = match Destination::parse(&route.key, DestinationKind::Queue) {
        _ if !route.exchange.is_empty() => {
            (Destination::topic(format!("{}/{}", route.exchange, route.key)), Some(route))
        }
        queue if queue.kind == DestinationKind::Queue => {
            (Destination::queue(route.key.as_str()), Some(route))
        }
        other => (other, None),
    };
    let owned = |text: &Option<ShortString>| text.as_ref().map(ShortString::to_string);
    let head = Head {
        id: MessageId { text: owned(properties.message_id()), ..id },
        destination,
        route: route.map(Box::new),
        persistent: *properties.delivery_mode() == Some(PERSISTENT),
        priority: properties.priority().unwrap_or(0),
        timestamp: Some(
            properties.timestamp().map_or(now, |seconds| Timestamp(seconds.saturating_mul(1000))),
        ),
        expires: ttl.map(|ttl| now + ttl),
        correlation_id: owned(properties.correlation_id()),
        reply_to: properties
            .reply_to()
            .as_ref()
            .map(|name| Destination::parse(name.as_str(), DestinationKind::Queue)),
        type_name: owned(properties.kind()),
        group: if let Some(Value::Text(group)) = headers.get(GROUP) { Some(group.clone()) } else { None },
        user: owned(properties.user_id()),
        properties: headers,
        body_kind: if is_text(properties, &body) { BodyKind::Text } else { BodyKind::Bytes },
        extras: Some(extras(properties)),
        ..Head::default()
    };
    Ok(Message { head, body })
}

/// A message as a consumer gets it.
pub(crate) struct Outgoing {
    pub exchange: ShortString,
    pub routing_key: ShortString,
    pub properties: BasicProperties,
    pub body: Bytes,
}

/// The history of deaths has its times in milliseconds, as every timestamp in the model.
fn header(name: &str, value: &Value) -> AMQPValue {
    let death = |record: &Value| {
        let Value::Map(fields) = record else { return to_wire(record) };
        AMQPValue::FieldTable(table::table(fields.0.iter().map(|(name, value)| {
            match (name.as_str(), value) {
                ("time", Value::Long(millis)) => {
                    ("time", AMQPValue::Timestamp((millis / 1000).cast_unsigned()))
                }
                (name, value) => (name, to_wire(value)),
            }
        })))
    };
    match (name, value) {
        ("x-death", Value::List(records)) => {
            AMQPValue::FieldArray(records.iter().map(death).collect::<Vec<_>>().into())
        }
        _ => to_wire(value),
    }
}

/// A compressed body is inflated no further than `bytes_max`.
pub(crate) fn to_wire_message(
    message: Message,
    delivery_count: Option<u32>,
    now: Timestamp,
    bytes_max: usize,
) -> Outgoing {
    let published = match &message.head.extras {
        Some(Extras::Amqp091(bytes)) => parse_properties(&bytes[..]).ok().map(|(_, properties)| properties),
        _ => None,
    };
    let is_foreign = published.is_none();
    let (properties, body) = match published {
        Some(properties) => (properties, message.body),
        None => translated(&message, now, bytes_max),
    };
    let Head { properties: entries, route, destination, expires, group, correlation_id, .. } = message.head;
    let originals = properties.headers().as_ref().map(FieldTable::inner);
    let headers = entries.0.iter().filter_map(|(name, value)| {
        let is_property = || NAMED.iter().any(|&(named, get, _)| named == name && get(&properties).is_some());
        match originals.and_then(|originals| originals.get(name.as_str())) {
            Some(original) if table::from_wire(original) == *value => Some((name.as_str(), original.clone())),
            None if is_property() => None,
            _ => Some((name.as_str(), header(name, value))),
        }
    });
    let group = group.filter(|_| is_foreign).map(|group| (GROUP, text(&group)));
    let overlong = correlation_id.filter(|_| properties.correlation_id().is_none());
    let overlong = overlong.map(|id| ("x-correlation-id", text(&id)));
    let count = delivery_count.map(|count| ("x-delivery-count", AMQPValue::LongLongInt(count.into())));
    let headers = Some(table::table(headers.chain(group).chain(overlong).chain(count)));
    let headers = headers.filter(|headers| originals.is_some() || !headers.inner().is_empty());
    let (exchange, key) =
        route.as_ref().map_or(("", &*destination.name), |route| (&route.exchange, &route.key));
    Outgoing {
        exchange: short(exchange),
        routing_key: short(key),
        properties: rebuilt(&properties, headers, expires.is_some()),
        body,
    }
}

/// The properties and the body of a message that came by another protocol.
fn translated(message: &Message, now: Timestamp, bytes_max: usize) -> (BasicProperties, Bytes) {
    let (content_type, body) = match converting(message, || message.flat(bytes_max)) {
        Ok(Flat::Empty) => (None, Bytes::new()),
        Ok(Flat::Text(text)) => (Some("text/plain"), text),
        Ok(Flat::Bytes(bytes)) => (Some("application/octet-stream"), bytes),
        Ok(Flat::Json(text)) => (Some("application/json"), text),
        Ok(Flat::Object(bytes)) => (Some("application/x-java-serialized-object"), bytes),
        Err(_) => (Some("application/x-ferrymq-unreadable"), message.body.clone()),
    };
    let head = &message.head;
    let mut properties = BasicProperties::default()
        .with_delivery_mode(if head.persistent { PERSISTENT } else { 1 })
        .with_priority(head.priority);
    let reply_to = head.reply_to.as_ref().map(|destination| match destination.kind {
        DestinationKind::Queue => destination.name.to_string(),
        _ => destination.to_string(),
    });
    let texts: [(Option<String>, Setter); 6] = [
        (content_type.map(str::to_owned), BasicProperties::with_content_type),
        (Some(head.id.to_string()), BasicProperties::with_message_id),
        (head.correlation_id.clone(), BasicProperties::with_correlation_id),
        (reply_to, BasicProperties::with_reply_to),
        (head.type_name.clone(), BasicProperties::with_type),
        (head.expires.map(|at| at.since(now).as_millis().to_string()), BasicProperties::with_expiration),
    ];
    let named = NAMED.map(|(name, _, set)| match head.properties.get(name) {
        Some(Value::Text(text)) => (Some(text.clone()), set),
        _ => (None, set),
    });
    for (text, set) in texts.into_iter().chain(named) {
        if let Some(text) = text.and_then(|text| ShortString::try_new(text).ok()) {
            properties = set(properties, text);
        }
    }
    (
        head.timestamp.into_iter().fold(properties, |properties, at| properties.with_timestamp(at.0 / 1000)),
        body,
    )
}
