//! What a client asks for in CONNECT, and the answer.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_core::message::{Envelope, MessageId};
use ferrymq_core::session::{Terms, Will};
use mqtt_proto::Protocol;
use mqtt_proto::v5::{Connack, Connect, ConnectReasonCode, LastWill, PublishProperties};

use crate::Fault;
use crate::inbound::ALIASES_MAX;
use crate::message::Publication;

const CLIENT_ID_BYTES_MAX: usize = 1024;
/// The most that a packet's header can say.
const PACKET_BYTES_MAX: usize = (1 << 28) - 1;

/// The client's own id, or one made for it.
pub(crate) fn client_id(connect: &Connect) -> Result<Arc<str>, Fault> {
    match connect.client_id.len() {
        0 if !connect.clean_start && connect.protocol != Protocol::V500 => {
            Err(Fault::ClientId("a session that is not clean needs a client id"))
        }
        0 => Ok(format!("ferrymq-{:032x}", fastrand::u128(..)).into()),
        1..=CLIENT_ID_BYTES_MAX if !connect.client_id.contains('\0') => Ok(connect.client_id.clone()),
        _ => Err(Fault::ClientId("a client id has at most 1024 bytes, and no NUL")),
    }
}

pub(crate) fn terms(connect: &Connect) -> Result<Terms, Fault> {
    let asked = &connect.properties;
    if asked.auth_method.is_some() {
        return Err(Fault::AuthenticationMethod);
    }
    if asked.receive_max == Some(0) || asked.max_packet_size == Some(0) {
        return Err(Fault::Protocol("Receive Maximum and Maximum Packet Size must be at least 1"));
    }
    Ok(Terms {
        clean: connect.clean_start,
        expiry_seconds: asked.session_expiry_interval.unwrap_or(0),
        window: asked.receive_max.unwrap_or(u16::MAX),
        will: connect.last_will.clone().map(will).transpose()?,
    })
}

fn will(
    LastWill { qos, retain, topic_name: topic, payload, properties: asked }: LastWill,
) -> Result<Will, Fault> {
    let seconds = |seconds: u32| Duration::from_secs(seconds.into());
    let properties = PublishProperties {
        payload_is_utf8: asked.payload_is_utf8,
        response_topic: asked.response_topic,
        correlation_data: asked.correlation_data,
        user_properties: asked.user_properties,
        content_type: asked.content_type,
        ..PublishProperties::default()
    };
    let publication = Publication { topic, qos, retain, payload, properties };
    Ok(Will {
        message: Envelope::seal(publication.into_message(MessageId::default())?),
        delay: seconds(asked.delay_interval.unwrap_or(0)),
        time_to_live: asked.message_expiry_interval.map(seconds),
    })
}

/// How long the client may be silent: one and a half times its keep-alive.
pub(crate) fn patience(connect: &Connect) -> Option<Duration> {
    (connect.keep_alive > 0).then(|| Duration::from_millis(1500 * u64::from(connect.keep_alive)))
}

pub(crate) fn accepted(
    connect: &Connect,
    client_id: Arc<str>,
    resumed: bool,
    message_bytes_max: usize,
) -> Connack {
    let mut connack = Connack::new(resumed, ConnectReasonCode::Success);
    connack.properties.assigned_client_id = connect.client_id.is_empty().then_some(client_id);
    connack.properties.topic_alias_max = Some(ALIASES_MAX);
    connack.properties.max_packet_size = Some(message_bytes_max.min(PACKET_BYTES_MAX) as u32);
    connack
}
