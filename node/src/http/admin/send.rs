//! Sending one message.

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrymq_core::admin::Deed;
use ferrymq_core::message::{Content, Envelope, Head, Message, MessageId, Properties, Value};
use ferrymq_core::{Destination, Timestamp};
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::audit::Action;
use super::{Acting, Answer, Desk, Error, Why};
use crate::http::Routes;

const REQUEST_BYTES_MAX: usize = 16 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(send))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewMessage {
    /// The name of a queue, or `topic://NAME`.
    destination: String,
    /// The body of a text message.
    text: Option<String>,
    /// The body of a bytes message.
    base64: Option<String>,
    /// Strings, numbers and booleans. Those that schedule or deduplicate a message work here too.
    #[serde(default)]
    #[schema(value_type = Object)]
    properties: serde_json::Map<String, serde_json::Value>,
    /// True by default.
    persistent: Option<bool>,
    /// From 0 to 9, and 4 by default.
    priority: Option<u8>,
    /// It never expires by default, or with 0.
    ttl_ms: Option<u64>,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    r#type: Option<String>,
    group: Option<String>,
}

fn property((name, value): (String, serde_json::Value)) -> Answer<(String, Value)> {
    let value = match value {
        _ if name.is_empty() => None,
        serde_json::Value::Bool(value) => Some(Value::Bool(value)),
        serde_json::Value::String(text) => Some(Value::Text(text)),
        serde_json::Value::Number(number) if number.is_f64() => number.as_f64().map(Value::Double),
        serde_json::Value::Number(number) => {
            number.as_i64().map(|whole| whole.try_into().map_or(Value::Long(whole), Value::Int))
        }
        _ => None,
    };
    let text =
        format!("the property {name:?} needs a name, and a string, a boolean or a number that fits 64 bits");
    Ok((name, value.ok_or_else(|| Error::invalid(text))?))
}

impl NewMessage {
    fn seal(self, user: String) -> Answer<Envelope> {
        let content = match (self.text, self.base64) {
            (None, None) => Content::Empty,
            (Some(text), None) => Content::Text(text),
            (None, Some(mut text)) => {
                text.retain(|c| !c.is_ascii_whitespace());
                let bytes = BASE64_STANDARD.decode(text);
                Content::Bytes(
                    bytes.map_err(|error| Error::invalid(format!("`base64` is not Base64: {error}")))?.into(),
                )
            }
            (Some(_), Some(_)) => return Err(Error::invalid("give `text` or `base64`, not both")),
        };
        let priority = Some(self.priority.unwrap_or(4)).filter(|&priority| priority <= 9);
        let now = Timestamp::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let producer = format!("ID:operator-{:x}-{}:1:1:1", fastrand::u64(..), now.0);
        let head = Head {
            id: MessageId { producer, sequence: 1, text: None },
            destination: Destination::typed(&self.destination).map_err(Error::invalid)?,
            persistent: self.persistent.unwrap_or(true),
            priority: priority.ok_or_else(|| Error::invalid("the priority must be from 0 to 9"))?,
            timestamp: Some(now),
            expires: self.ttl_ms.filter(|&ttl| ttl != 0).map(|ttl| now + Duration::from_millis(ttl)),
            correlation_id: self.correlation_id,
            reply_to: self.reply_to.as_deref().map(Destination::typed).transpose().map_err(Error::invalid)?,
            type_name: self.r#type,
            group: self.group,
            user: Some(user),
            properties: Properties(self.properties.into_iter().map(property).collect::<Answer<_>>()?),
            ..Head::default()
        };
        Ok(Envelope::seal(Message::with_content(head, content)))
    }
}

/// Sends a message. The request may have 16 MiB.
#[utoipa::path(post, path = "/api/v1/messages", tag = "messages", params(Why), request_body = NewMessage,
    responses((status = 200, description = "`detail` is its id, and `count` the copies stored.", body = Action)))]
async fn send(desk: Desk, Acting(actor, _): Acting, body: Body) -> Answer {
    let late = |_| Error(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive".to_owned());
    let bytes =
        timeout(REQUEST_TIMEOUT, to_bytes(body, REQUEST_BYTES_MAX)).await.map_err(late)?.map_err(|_| {
            let text = format!("the request's body broke off or is over {REQUEST_BYTES_MAX} bytes");
            Error(StatusCode::PAYLOAD_TOO_LARGE, text)
        })?;
    let Json(message) = Json::<NewMessage>::from_bytes(&bytes)?;
    let envelope = message.seal(actor.user.clone())?;
    desk.perform(actor, Deed::Send(Box::new(envelope))).await
}
