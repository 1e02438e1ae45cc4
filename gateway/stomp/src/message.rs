//! Messages between SEND and MESSAGE frames and the core's model, as `docs/mapping.md` states.

use std::str::FromStr;
use std::time::SystemTime;

use bytes::Bytes;
use ferrymq_core::message::{BodyEncoding, BodyKind, Flat, Head, Message, MessageId, Properties, Value};
use ferrymq_core::{Refusal, Timestamp};

use crate::codec::{Frame, Verb};
use crate::destination::{Names, has_prefix};

/// Headers about one frame or one delivery. No property is made from them, and none may pass for them.
const RESERVED: [&str; 8] = [
    "content-length",
    "receipt",
    "transaction",
    "message-id",
    "subscription",
    "ack",
    "redelivered",
    "JMSXUserID",
];
const USUAL_PRIORITY: i64 = 4;
const NO_TRANSFORMATIONS: &str = "this broker does not transform bodies";

pub(crate) fn now() -> Timestamp {
    Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn number<T: FromStr>(name: &str, text: Option<impl AsRef<str>>) -> Result<Option<T>, Refusal> {
    let invalid = || Refusal::InvalidMessage(format!("{name} is not a whole number, or is out of range"));
    text.map(|text| text.as_ref().trim().parse().map_err(|_| invalid())).transpose()
}

pub(crate) fn flag(name: &str, text: Option<impl AsRef<str>>) -> Result<bool, Refusal> {
    let invalid = |_| Refusal::InvalidMessage(format!("{name} must be true or false"));
    text.map_or(Ok(false), |text| text.as_ref().trim().to_ascii_lowercase().parse().map_err(invalid))
}

pub(crate) fn from_frame(mut frame: Frame, id: MessageId, names: &mut Names) -> Result<Message, Refusal> {
    let body_kind = body_kind(&frame)?;
    if body_kind == BodyKind::Text && frame.get("transformation").is_some_and(|name| name != "jms-byte") {
        frame.take("transformation-error");
        frame = frame.with("transformation-error", NO_TRANSFORMATIONS);
    }
    let destination = frame.take("destination");
    let destination =
        destination.ok_or_else(|| Refusal::InvalidDestination("SEND needs a destination".into()))?;
    // Any other reply-to means something only to the applications, and stays a property.
    let reply_to = frame.get("reply-to").is_some_and(has_prefix).then(|| frame.take("reply-to")).flatten();
    let is_persistent =
        frame.take("JMSDeliveryMode").map(|mode| mode == "2" || mode.eq_ignore_ascii_case("persistent"));
    let persistent = flag("persistent", frame.take("persistent"))?;
    let mut either = |name, jms_name| frame.take(jms_name).or(frame.take(name));
    let mut head = Head {
        id,
        persistent: is_persistent.unwrap_or(persistent),
        priority: number("priority", either("priority", "JMSPriority"))?.unwrap_or(USUAL_PRIORITY).clamp(0, 9)
            as u8,
        timestamp: number("timestamp", either("timestamp", "JMSTimestamp"))?
            .map_or(Some(now()), Timestamp::nonzero),
        expires: number("expires", either("expires", "JMSExpiration"))?.and_then(Timestamp::nonzero),
        correlation_id: either("correlation-id", "JMSCorrelationID"),
        type_name: either("type", "JMSType"),
        group: frame.take("JMSXGroupID"),
        group_sequence: number("JMSXGroupSeq", frame.take("JMSXGroupSeq"))?.unwrap_or(0),
        destination: names.read(&destination)?,
        reply_to: reply_to.map(|text| names.read(&text)).transpose()?,
        body_kind,
        ..Head::default()
    };
    let rest =
        frame.headers.into_iter().filter(|(name, _)| !name.is_empty() && !RESERVED.contains(&name.as_str()));
    head.properties = Properties(rest.map(|(name, value)| (name, Value::Text(value))).collect());
    Ok(Message { head, body: frame.body })
}

fn body_kind(frame: &Frame) -> Result<BodyKind, Refusal> {
    let is_text = match frame.get("amq-msg-type") {
        None => frame.get("content-length").is_none(),
        Some(kind) if kind.eq_ignore_ascii_case("text") => true,
        Some(kind) if kind.eq_ignore_ascii_case("bytes") => false,
        Some(_) => return Err(Refusal::InvalidMessage("amq-msg-type must be text or bytes".into())),
    };
    Ok(if is_text && str::from_utf8(&frame.body).is_ok() { BodyKind::Text } else { BodyKind::Bytes })
}

/// A message with its body as a MESSAGE frame carries it.
pub(crate) struct Plain {
    pub head: Head,
    body: Bytes,
    /// Only bytes state their length: that is how Classic's clients tell them from text.
    is_text: bool,
    content_type: Option<&'static str>,
    /// Why the body is as it was stored.
    fault: Option<String>,
}

impl Plain {
    /// Whether [`Self::of`] may take long.
    pub fn is_costly(message: &Message) -> bool {
        message.head.body_encoding == BodyEncoding::JavaDeflated || message.body.len() > 1 << 20
    }

    /// A compressed body is inflated no further than `bytes_max`.
    pub fn of(message: Message, bytes_max: usize) -> Self {
        let mut fault = None;
        let (body, is_text, content_type) = match message.flat(bytes_max) {
            Ok(Flat::Empty) => (Bytes::new(), true, None),
            Ok(Flat::Text(text)) => (text, true, None),
            Ok(Flat::Bytes(bytes)) => (bytes, false, None),
            Ok(Flat::Json(text)) => (text, true, Some("application/json")),
            Ok(Flat::Object(bytes)) => (bytes, false, Some("application/x-java-serialized-object")),
            Err(error) => {
                fault = Some(error.to_string());
                (message.body, false, None)
            }
        };
        let is_text = is_text && memchr::memchr(0, &body).is_none();
        Self { head: message.head, body, is_text, content_type, fault }
    }

    /// `wants_transformation` is true if the subscription has asked for one.
    pub fn into_frame(self, names: &Names, wants_transformation: bool) -> Frame {
        let Self { head, body, is_text, content_type, fault } = self;
        let untransformed =
            content_type.filter(|_| wants_transformation).map(|_| NO_TRANSFORMATIONS.to_owned());
        let mut frame = Frame::new(Verb::Message)
            .with("destination", names.write(&head.destination))
            .with("message-id", &head.id)
            .with("timestamp", head.timestamp.unwrap_or_default().0)
            .with("expires", head.expires.unwrap_or_default().0)
            .with("priority", head.priority.min(9))
            .with_any("persistent", head.persistent.then_some(true))
            .with_any("correlation-id", head.correlation_id)
            .with_any("reply-to", head.reply_to.map(|to| names.write(&to)))
            .with_any("type", head.type_name)
            .with_any("JMSXGroupID", head.group)
            .with_any("JMSXGroupSeq", (head.group_sequence != 0).then_some(head.group_sequence))
            .with_any("JMSXUserID", head.user)
            .with_any("original-destination", head.original_destination.map(|from| names.write(&from)))
            .with_any("content-length", (!is_text).then_some(body.len()))
            .with_any("content-type", content_type)
            .with_any("transformation-error", fault.or(untransformed));
        let standard = frame.headers.len();
        for (name, value) in head.properties.0 {
            let is_taken =
                name == "persistent" || frame.headers[..standard].iter().any(|(key, _)| *key == name);
            if !is_taken && !name.is_empty() && !RESERVED.contains(&name.as_str()) {
                frame.headers.push((name, to_text(value)));
            }
        }
        Frame { body, ..frame }
    }
}

fn to_text(value: Value) -> String {
    match value.into_json() {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    }
}
