//! Bytes as packets, and back. Whatever version a client speaks, the rest of the gateway sees MQTT 5.
//!
//! `mqtt-proto` reads and writes the fields. This module finds where a packet ends, and holds it to the limits before
//! anything is allocated for it.

use bytes::{Buf, BytesMut};
use ferrymq_socket::BYTES_BEFORE_LOGIN;
use mqtt_proto::v5::{self, ErrorV5, Packet};
use mqtt_proto::{Encodable, Error, PollHeader, Protocol, QosPid, VarBytes, total_len, v3};

/// Of any packet but a PUBLISH, and of the properties of that.
pub const HEAD_BYTES_MAX: usize = 256 << 10;
/// What a PUBLISH may have beside its payload: those, and a topic.
const OVERHEAD_BYTES_MAX: usize = HEAD_BYTES_MAX + (64 << 10) + 16;
const VAR_INT_BYTES_MAX: usize = 4;
const CONNECT: u8 = 0x10;
const PUBLISH: u8 = 0x30;
const SUBACK: u8 = 0x90;
/// The one code by which a SUBACK refuses before MQTT 5.
const SUBSCRIPTION_FAILED: u8 = 0x80;
const SUBSCRIPTION_IDENTIFIER: u8 = 0x0B;

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("the first packet must be CONNECT; this port takes MQTT, bare or over WebSocket")]
    NoConnect,
    #[error("the client speaks level {0} of its protocol; this port takes MQTT 3.1, 3.1.1 and 5")]
    Version(u8),
    #[error("{what} has {bytes} bytes; the limit is {limit}")]
    TooLarge { what: &'static str, bytes: usize, limit: usize },
    #[error("a topic or a filter is not valid")]
    Topic,
    #[error("a message's topic and properties may hold no control character or noncharacter, such as {0:?}")]
    Character(char),
    #[error("a packet does not end where its length says")]
    Length,
    #[error("bad packet: {0}")]
    Malformed(String),
}

impl From<Error> for CodecError {
    fn from(error: Error) -> Self {
        match error {
            Error::InvalidProtocol(_, level) => Self::Version(level),
            Error::InvalidTopicName(_) | Error::InvalidTopicFilter(_) => Self::Topic,
            Error::InvalidRemainingLength | Error::IoError(_) => Self::Length,
            other => Self::Malformed(other.to_string()),
        }
    }
}

impl From<ErrorV5> for CodecError {
    fn from(error: ErrorV5) -> Self {
        match error {
            ErrorV5::Common(error) => error.into(),
            other => Self::Malformed(other.to_string()),
        }
    }
}

/// A client may take a string that holds one of these for malformed and hang up, each time that it is delivered.
pub fn is_disallowed(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{FDD0}'..='\u{FDEF}')
        || character as u32 & 0xFFFE == 0xFFFE
}

fn within(what: &'static str, bytes: usize, limit: usize) -> Result<(), CodecError> {
    if bytes > limit { Err(CodecError::TooLarge { what, bytes, limit }) } else { Ok(()) }
}

pub struct Decoder {
    /// Known from the first packet on.
    pub protocol: Option<Protocol>,
    payload_bytes_max: usize,
}

impl Decoder {
    pub fn new(payload_bytes_max: usize) -> Self {
        Self { protocol: None, payload_bytes_max }
    }

    /// Takes one packet off the front, if it is all there.
    pub fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Packet>, CodecError> {
        let Some(&control) = buffer.first() else { return Ok(None) };
        let is_publish = control & 0xF0 == PUBLISH;
        let limit = match self.protocol {
            None if control != CONNECT => return Err(CodecError::NoConnect),
            None => BYTES_BEFORE_LOGIN,
            Some(_) if is_publish => self.payload_bytes_max.saturating_add(OVERHEAD_BYTES_MAX),
            Some(_) => HEAD_BYTES_MAX,
        };
        let Some((length, start)) = var_int(buffer, 1) else {
            return if buffer.len() > VAR_INT_BYTES_MAX {
                Err(Error::InvalidVarByteInt.into())
            } else {
                Ok(None)
            };
        };
        within("a packet", length, limit)?;
        let Some(body) = buffer.get(start..start + length) else { return Ok(None) };
        let protocol = match self.protocol {
            Some(known) => known,
            None => *self.protocol.insert(Protocol::decode(body, &mut 0)?),
        };
        let packet = match protocol {
            Protocol::V500 => {
                if is_publish {
                    within("a list of properties", properties_length(control, body), HEAD_BYTES_MAX)?;
                }
                whole::<v5::Header>(control, body)?
            }
            _ => upgrade(whole::<v3::Header>(control, body)?)?,
        };
        buffer.advance(start + length);
        Ok(Some(packet))
    }
}

/// What the body of a PUBLISH says, or 0 if it does not get that far.
fn properties_length(control: u8, body: &[u8]) -> usize {
    let topic = body.first_chunk().map_or(0, |&length| usize::from(u16::from_be_bytes(length)));
    let at = 2 + topic + if control & 0b110 == 0 { 0 } else { 2 };
    var_int(body, at).map_or(0, |(length, _)| length)
}

fn whole<H: PollHeader>(control: u8, body: &[u8]) -> Result<H::Packet, CodecError>
where
    CodecError: From<H::Error>,
{
    let header = H::new_with(control, body.len() as u32, total_len(body.len())? as u32)?;
    let mut end = 0;
    let packet = match header.build_empty_packet() {
        Some(packet) => packet,
        None => header.decode_buffer(body, &mut end)?,
    };
    if end == body.len() { Ok(packet) } else { Err(CodecError::Length) }
}

fn upgrade(packet: v3::Packet) -> Result<Packet, CodecError> {
    Ok(match packet {
        v3::Packet::Connect(connect) => {
            let v3::Connect { protocol, clean_session, keep_alive, client_id, last_will, username, password } =
                connect;
            let last_will = last_will.map(|v3::LastWill { qos, retain, topic_name, message }| v5::LastWill {
                retain,
                ..v5::LastWill::new(qos, topic_name, message)
            });
            let session_expiry_interval = (!clean_session).then_some(u32::MAX);
            let properties = v5::ConnectProperties { session_expiry_interval, ..Default::default() };
            let clean_start = clean_session;
            v5::Connect {
                protocol,
                clean_start,
                keep_alive,
                properties,
                client_id,
                last_will,
                username,
                password,
            }
            .into()
        }
        v3::Packet::Publish(v3::Publish { dup, retain, qos_pid, topic_name, payload }) => {
            v5::Publish { dup, retain, ..v5::Publish::new(qos_pid, topic_name, payload) }.into()
        }
        v3::Packet::Puback(pid) => v5::Puback::new_success(pid).into(),
        v3::Packet::Pubrec(pid) => v5::Pubrec::new_success(pid).into(),
        v3::Packet::Pubrel(pid) => v5::Pubrel::new_success(pid).into(),
        v3::Packet::Pubcomp(pid) => v5::Pubcomp::new_success(pid).into(),
        v3::Packet::Subscribe(v3::Subscribe { pid, topics }) => {
            let options = |qos| v5::SubscriptionOptions {
                no_local: false,
                retain_as_published: false,
                ..v5::SubscriptionOptions::new(qos)
            };
            v5::Subscribe::new(pid, topics.into_iter().map(|(filter, qos)| (filter, options(qos))).collect())
                .into()
        }
        v3::Packet::Unsubscribe(v3::Unsubscribe { pid, topics }) => v5::Unsubscribe::new(pid, topics).into(),
        v3::Packet::Pingreq => Packet::Pingreq,
        v3::Packet::Disconnect => v5::Disconnect::new_normal().into(),
        other => return Err(CodecError::Malformed(format!("only a broker may send {:?}", other.get_type()))),
    })
}

/// `None` for what the older versions say only by closing the connection.
fn downgrade(packet: Packet, protocol: Protocol) -> Option<v3::Packet> {
    use v3::ConnectReturnCode as Return;
    use v5::ConnectReasonCode as Reason;
    Some(match packet {
        Packet::Connack(v5::Connack { session_present, reason_code, .. }) => {
            let code = match reason_code {
                Reason::Success => Return::Accepted,
                Reason::UnsupportedProtocolVersion => Return::UnacceptableProtocolVersion,
                Reason::ClientIdentifierNotValid => Return::IdentifierRejected,
                Reason::BadUserNameOrPassword => Return::BadUserNameOrPassword,
                Reason::NotAuthorized => Return::NotAuthorized,
                Reason::QuotaExceeded => Return::ServerUnavailable,
                _ => return None,
            };
            v3::Connack::new(session_present && protocol == Protocol::V311, code).into()
        }
        Packet::Publish(v5::Publish { dup, retain, qos_pid, topic_name, payload, .. }) => {
            v3::Publish { dup, retain, qos_pid, topic_name, payload }.into()
        }
        Packet::Puback(answer) => v3::Packet::Puback(answer.pid),
        Packet::Pubrec(answer) => v3::Packet::Pubrec(answer.pid),
        Packet::Pubrel(answer) => v3::Packet::Pubrel(answer.pid),
        Packet::Pubcomp(answer) => v3::Packet::Pubcomp(answer.pid),
        Packet::Unsuback(answer) => v3::Packet::Unsuback(answer.pid),
        Packet::Pingresp => v3::Packet::Pingresp,
        _ => return None,
    })
}

/// `None` if this version has no such packet, or it is longer than MQTT can say.
pub fn encode(packet: Packet, protocol: Protocol) -> Option<Vec<u8>> {
    let encoded = match (packet, protocol) {
        (packet, Protocol::V500) => packet.encode(),
        (Packet::Suback(suback), _) => return Some(encode_old_suback(&suback)),
        (packet, _) => downgrade(packet, protocol)?.encode(),
    };
    Some(match encoded.ok()? {
        VarBytes::Dynamic(bytes) => bytes,
        short => short.as_ref().to_vec(),
    })
}

/// A SUBACK of MQTT 3.1 or 3.1.1. The library writes a refusal as 0x03, which is no code of theirs.
fn encode_old_suback(v5::Suback { pid, topics, .. }: &v5::Suback) -> Vec<u8> {
    let mut out = vec![SUBACK];
    put_var_int(&mut out, 2 + topics.len());
    out.extend(pid.value().to_be_bytes());
    out.extend(topics.iter().map(|&code| (code as u8).min(SUBSCRIPTION_FAILED)));
    out
}

/// The number that begins at `start`, and where it ends.
fn var_int(bytes: &[u8], start: usize) -> Option<(usize, usize)> {
    let end =
        start + 1 + bytes.get(start..)?.iter().take(VAR_INT_BYTES_MAX).position(|byte| byte & 0x80 == 0)?;
    Some((bytes[start..end].iter().rfold(0, |value, byte| value << 7 | usize::from(byte & 0x7F)), end))
}

fn put_var_int(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// An MQTT 5 PUBLISH with any number of subscription identifiers, where the library's has room for one.
pub fn encode_identified(publish: &v5::Publish, identifiers: &[u32]) -> Option<Vec<u8>> {
    let mut encoded = Vec::new();
    publish.properties.encode(&mut encoded).ok()?;
    let (_, start) = var_int(&encoded, 0)?;
    let mut properties = encoded.split_off(start);
    for &identifier in identifiers {
        properties.push(SUBSCRIPTION_IDENTIFIER);
        put_var_int(&mut properties, identifier as usize);
    }
    let mut head = [&(publish.topic_name.len() as u16).to_be_bytes(), publish.topic_name.as_bytes()].concat();
    head.extend(QosPid::pid(publish.qos_pid).iter().flat_map(|pid| pid.value().to_be_bytes()));
    put_var_int(&mut head, properties.len());
    head.append(&mut properties);

    let length = head.len() + publish.payload.len();
    let mut out = Vec::with_capacity(total_len(length).ok()?);
    out.push(
        PUBLISH | u8::from(publish.dup) << 3 | (publish.qos_pid.qos() as u8) << 1 | u8::from(publish.retain),
    );
    put_var_int(&mut out, length);
    out.extend_from_slice(&head);
    out.extend_from_slice(&publish.payload);
    Some(out)
}

#[cfg(test)]
mod tests {
    use mqtt_proto::Pid;

    use super::*;

    const OLD: [Protocol; 2] = [Protocol::V310, Protocol::V311];

    fn pid() -> Pid {
        Pid::try_from(0x0102).unwrap()
    }

    fn bytes(packet: impl Into<Packet>, protocol: Protocol) -> Vec<u8> {
        encode(packet.into(), protocol).unwrap()
    }

    #[test]
    fn a_suback_has_the_codes_of_its_version() {
        use v5::SubscribeReasonCode::*;
        let granted = [GrantedQoS0, GrantedQoS1, GrantedQoS2];
        let refused =
            [UnspecifiedError, ImplementationSpecificError, NotAuthorized, TopicFilterInvalid, QuotaExceeded];
        let suback = || v5::Suback::new(pid(), [&granted[..], &refused].concat());
        assert_eq!(
            bytes(suback(), Protocol::V500),
            [0x90, 11, 1, 2, 0, 0, 1, 2, 0x80, 0x83, 0x87, 0x8F, 0x97]
        );
        for protocol in OLD {
            assert_eq!(bytes(suback(), protocol), [0x90, 10, 1, 2, 0, 1, 2, 0x80, 0x80, 0x80, 0x80, 0x80]);
            let long = bytes(v5::Suback::new(pid(), vec![NotAuthorized; 200]), protocol);
            assert_eq!(long, [&[0x90, 0xCA, 0x01, 1, 2][..], &[0x80; 200]].concat());
        }
    }

    #[test]
    fn a_connack_has_the_code_of_its_version() {
        use v5::ConnectReasonCode::*;
        for (reason, code, old_code) in [
            (Success, 0, Some(0)),
            (UnspecifiedError, 0x80, None),
            (MalformedPacket, 0x81, None),
            (ProtocolError, 0x82, None),
            (ImplementationSpecificError, 0x83, None),
            (UnsupportedProtocolVersion, 0x84, Some(1)),
            (ClientIdentifierNotValid, 0x85, Some(2)),
            (BadUserNameOrPassword, 0x86, Some(4)),
            (NotAuthorized, 0x87, Some(5)),
            (BadAuthMethod, 0x8C, None),
            (TopicNameInvalid, 0x90, None),
            (PacketTooLarge, 0x95, None),
            (QuotaExceeded, 0x97, Some(3)),
        ] {
            let connack = || v5::Connack::new(false, reason);
            assert_eq!(bytes(connack(), Protocol::V500), [0x20, 3, 0, code, 0]);
            for protocol in OLD {
                assert_eq!(encode(connack().into(), protocol), old_code.map(|code| vec![0x20, 2, 0, code]));
            }
        }
        let present = |protocol| bytes(v5::Connack::new(true, Success), protocol)[2];
        assert_eq!([Protocol::V310, Protocol::V311, Protocol::V500].map(present), [0, 1, 1]);
    }

    #[test]
    fn the_steps_of_a_publish_have_their_types_and_codes() {
        for protocol in [Protocol::V310, Protocol::V311, Protocol::V500] {
            assert_eq!(bytes(v5::Puback::new_success(pid()), protocol), [0x40, 2, 1, 2]);
            assert_eq!(bytes(v5::Pubrec::new_success(pid()), protocol), [0x50, 2, 1, 2]);
            assert_eq!(bytes(v5::Pubrel::new_success(pid()), protocol), [0x62, 2, 1, 2]);
            assert_eq!(bytes(v5::Pubcomp::new_success(pid()), protocol), [0x70, 2, 1, 2]);
            assert_eq!(bytes(Packet::Pingresp, protocol), [0xD0, 0]);
        }
        for code in [0x80, 0x83, 0x87, 0x90, 0x97] {
            let puback = v5::Puback::new(pid(), v5::PubackReasonCode::from_u8(code).unwrap());
            let pubrec = v5::Pubrec::new(pid(), v5::PubrecReasonCode::from_u8(code).unwrap());
            assert_eq!(bytes(puback, Protocol::V500), [0x40, 3, 1, 2, code]);
            assert_eq!(bytes(pubrec, Protocol::V500), [0x50, 3, 1, 2, code]);
        }
    }

    #[test]
    fn an_unsuback_has_codes_only_in_version_5() {
        use v5::UnsubscribeReasonCode::{NoSubscriptionExisted, Success};
        let unsuback = || v5::Unsuback::new(pid(), vec![Success, NoSubscriptionExisted]);
        assert_eq!(bytes(unsuback(), Protocol::V500), [0xB0, 5, 1, 2, 0, 0, 0x11]);
        for protocol in OLD {
            assert_eq!(bytes(unsuback(), protocol), [0xB0, 2, 1, 2]);
        }
    }

    #[test]
    fn only_version_5_is_sent_a_disconnect() {
        use v5::DisconnectReasonCode::*;
        for (reason, code) in [
            (UnspecifiedError, 0x80),
            (MalformedPacket, 0x81),
            (ProtocolError, 0x82),
            (ImplementationSpecificError, 0x83),
            (NotAuthorized, 0x87),
            (KeepAliveTimeout, 0x8D),
            (SessionTakenOver, 0x8E),
            (TopicNameInvalid, 0x90),
            (TopicAliasInvalid, 0x94),
            (PacketTooLarge, 0x95),
            (QuotaExceeded, 0x97),
            (AdministrativeAction, 0x98),
        ] {
            assert_eq!(bytes(v5::Disconnect::new(reason), Protocol::V500), [0xE0, 1, code]);
            for protocol in OLD {
                assert_eq!(encode(v5::Disconnect::new(reason).into(), protocol), None);
            }
        }
    }
}
