//! A message as the API shows it.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use ferrymq_core::admin::{self, Listed, Place, QueueName, Whereabouts};
use ferrymq_core::message::{self, ContentError, Flat, Value};
use ferrymq_log::Epoch;
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::connections::ConnectionName;

/// A body that must be inflated, or written as JSON, is shown only if that gives no more than this.
const INFLATED_BYTES_MAX: usize = 8 << 20;

#[derive(Serialize, ToSchema)]
pub(super) struct Message {
    #[serde(skip)]
    pub place: Place,
    #[serde(skip)]
    pub head_bytes: usize,
    /// Names this copy for as long as it stays where it is.
    key: String,
    id: String,
    queue: Option<String>,
    subscription: Option<MessageSubscription>,
    /// Where it was sent.
    destination: String,
    /// `ready`, `dead`, `in_flight`, `delayed` before a redelivery, consumed `in_transaction`, sent but `uncommitted`,
    /// `prepared`, `bridged` or `scheduled`.
    state: &'static str,
    holder: Option<MessageHolder>,
    death: Option<MessageDeath>,
    due_ms: Option<u64>,
    /// -1 for no end.
    repeats_left: Option<i64>,
    /// When it came into this queue, to the second.
    arrived_ms: Option<u64>,
    timestamp_ms: Option<u64>,
    expires_ms: Option<u64>,
    redeliveries: u32,
    /// Head and body, as stored.
    bytes: u32,
    persistent: bool,
    priority: u8,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    r#type: Option<String>,
    group: Option<String>,
    user: Option<String>,
    original_destination: Option<String>,
    exchange: Option<String>,
    routing_key: Option<String>,
    /// The brokers that have forwarded it.
    path: Vec<String>,
    #[schema(value_type = Object)]
    properties: serde_json::Value,
    body: MessageBody,
}

#[derive(Serialize, ToSchema)]
struct MessageSubscription {
    client_id: String,
    name: String,
}

#[derive(Default, Serialize, ToSchema)]
struct MessageHolder {
    connection: Option<String>,
    consumer: Option<String>,
    client_id: Option<String>,
    user: Option<String>,
    address: Option<String>,
    /// The id of a prepared transaction.
    transaction: Option<String>,
    bridge: Option<String>,
    peer: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct MessageDeath {
    origin: String,
    cause: String,
}

#[derive(Serialize, ToSchema)]
struct MessageBody {
    /// `empty`, `text`, `bytes`, `map`, `stream`, `object` or `blob`.
    kind: String,
    /// Of `content`: `text`, `json` or `base64`.
    encoding: Option<&'static str>,
    content: Option<String>,
    truncated: bool,
    /// Why there is no content.
    error: Option<String>,
}

/// The body in its plainest form, and whether that is JSON.
pub(super) fn plain_body(
    message: &message::Message,
    bytes_max: usize,
) -> Result<(Bytes, bool), ContentError> {
    Ok(match message.flat(bytes_max)? {
        Flat::Empty => (Bytes::new(), false),
        Flat::Text(bytes) | Flat::Bytes(bytes) | Flat::Object(bytes) => (bytes, false),
        Flat::Json(text) => (text, true),
    })
}

impl MessageBody {
    fn new(message: &message::Message, chars_max: usize) -> Self {
        let kind = format!("{:?}", message.head.body_kind).to_lowercase();
        let (bytes, is_json) = match plain_body(message, INFLATED_BYTES_MAX) {
            Ok(plain) => plain,
            Err(error) => {
                let error = match error {
                    ContentError::TooLarge(_) => "the body is too large to show".to_owned(),
                    other => other.to_string(),
                };
                return Self { kind, encoding: None, content: None, truncated: true, error: Some(error) };
            }
        };
        let is_binary =
            |text: &str| kind != "text" && text.contains(|c: char| c.is_control() && !c.is_whitespace());
        let (encoding, content, truncated) = match str::from_utf8(&bytes) {
            Ok(text) if is_json || !is_binary(text) => {
                let end = text.char_indices().nth(chars_max).map_or(text.len(), |(at, _)| at);
                (if is_json { "json" } else { "text" }, text[..end].to_owned(), end < text.len())
            }
            _ => {
                let end = bytes.len().min(chars_max / 4 * 3);
                ("base64", BASE64_STANDARD.encode(&bytes[..end]), end < bytes.len())
            }
        };
        Self { kind, encoding: Some(encoding), content: Some(content), truncated, error: None }
    }
}

impl Message {
    /// As if nobody held it. Shows `chars_max` of the body.
    pub fn new(listed: Listed, message: message::Message, chars_max: usize) -> Self {
        let (body, head) = (MessageBody::new(&message, chars_max), message.head);
        let (queue, subscription) = match listed.queue.as_deref().cloned() {
            Some(QueueName::Queue(queue)) if queue.kind.is_queue() => (Some(queue.name.to_string()), None),
            Some(QueueName::Subscription { client_id, name }) => {
                (None, Some(MessageSubscription { client_id, name }))
            }
            _ => (None, None),
        };
        let death = listed.death(&head);
        Self {
            place: listed.place,
            head_bytes: (listed.locator.size as usize).saturating_sub(message.body.len()),
            key: listed.place.to_string(),
            id: head.id.to_string(),
            queue,
            subscription,
            destination: head.destination.to_string(),
            state: if listed.is_dead(&head) { "dead" } else { "ready" },
            holder: None,
            death: death.map(|death| MessageDeath { origin: death.origin.to_string(), cause: death.cause }),
            due_ms: None,
            repeats_left: None,
            arrived_ms: listed.arrived.map(|at| at.0),
            timestamp_ms: head.timestamp.map(|at| at.0),
            expires_ms: head.expires.map(|at| at.0),
            redeliveries: listed.redeliveries,
            bytes: listed.locator.size,
            persistent: head.persistent,
            priority: head.priority,
            correlation_id: head.correlation_id,
            reply_to: head.reply_to.map(|to| to.to_string()),
            r#type: head.type_name,
            group: head.group,
            user: head.user,
            original_destination: head.original_destination.map(|to| to.to_string()),
            exchange: head.route.as_ref().map(|route| route.exchange.clone()),
            routing_key: head.route.map(|route| route.key),
            path: head.path,
            properties: Value::Map(head.properties).into_json(),
            body,
        }
    }

    pub fn found(mut self, whereabouts: Whereabouts, epoch: Epoch) -> Self {
        let client = |admin::Holder { connection, consumer, client_id, user, address }| MessageHolder {
            connection: Some(ConnectionName { epoch, id: connection }.to_string()),
            consumer,
            client_id,
            user,
            address: Some(address),
            ..MessageHolder::default()
        };
        let nobody = MessageHolder::default();
        (self.state, self.holder) = match whereabouts {
            Whereabouts::Ready => (self.state, None),
            Whereabouts::Delayed => ("delayed", None),
            Whereabouts::InFlight(holder) => ("in_flight", Some(client(holder))),
            Whereabouts::InTransaction(holder) => ("in_transaction", holder.map(client)),
            Whereabouts::Uncommitted(holder) => ("uncommitted", holder.map(client)),
            Whereabouts::Prepared(id) => {
                ("prepared", Some(MessageHolder { transaction: Some(id.to_string()), ..nobody }))
            }
            Whereabouts::Bridged { bridge, peer } => {
                ("bridged", Some(MessageHolder { bridge: Some(bridge), peer: Some(peer), ..nobody }))
            }
            Whereabouts::Scheduled { due, repeats_left } => {
                (self.due_ms, self.repeats_left) = (Some(due.0), Some(repeats_left));
                ("scheduled", None)
            }
        };
        self
    }
}
