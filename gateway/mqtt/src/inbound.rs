//! Translates what a client sends after CONNECT.
//!
//! The core answers a connection's requests in order here, and each request's id says which packet it answers. So
//! reading shares no state with writing.

use std::collections::HashMap;

use ferrymq_core::command::{Command, LaneId, RequestId};
use ferrymq_core::message::{Envelope, MessageId};
use ferrymq_core::session::{Greeting, Qos, SessionCommand, TopicFilter};
use mqtt_proto::v5::{self, DisconnectReasonCode, Packet, RetainHandling};
use mqtt_proto::{Pid, QoS, QosPid, TopicName};

use crate::message::{Publication, now};
use crate::{Fault, topic};

pub(crate) const ALIASES_MAX: u16 = 64;
/// Reason codes from here up mean failure.
const FAILURE: u8 = 0x80;

/// What the reply to a request becomes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Puback,
    Pubrec,
    Pubcomp,
    /// One filter of several, which is not the last.
    Subscribe,
    Suback,
    Unsubscribe,
    Unsuback,
    Close,
}

impl Purpose {
    const ALL: [Self; 8] = [
        Self::Puback,
        Self::Pubrec,
        Self::Pubcomp,
        Self::Subscribe,
        Self::Suback,
        Self::Unsubscribe,
        Self::Unsuback,
        Self::Close,
    ];

    pub fn request(self, pid: Pid) -> Option<RequestId> {
        Some(RequestId((self as u64) << 16 | u64::from(pid.value())))
    }

    pub fn of(RequestId(id): RequestId) -> Option<(Self, Pid)> {
        Some((*Self::ALL.get((id >> 16) as usize)?, Pid::try_from(id as u16).ok()?))
    }
}

pub(crate) type Step = (Option<RequestId>, Command);

/// What a packet asks for beyond its steps.
#[derive(PartialEq)]
pub(crate) enum Next {
    Read,
    Pong,
    Close,
}

pub(crate) struct Inbound {
    /// Those of the last message that need not be stored and of the last that must, in the form of a Java client's.
    /// In one series the stored ones would have gaps, each of which takes room in the duplicate audit.
    ids: [MessageId; 2],
    aliases: HashMap<u16, TopicName>,
    has_lasting_session: bool,
}

impl Inbound {
    pub fn new(has_lasting_session: bool) -> Self {
        let session = format!("ID:ferrymq-{:016x}-{}:1:1", fastrand::u64(..), now().0);
        Self {
            ids: [1, 2]
                .map(|series| MessageId { producer: format!("{session}:{series}"), ..MessageId::default() }),
            aliases: HashMap::new(),
            has_lasting_session,
        }
    }

    pub fn receive(&mut self, packet: Packet, steps: &mut Vec<Step>) -> Result<Next, Fault> {
        let mut tell = |request, command| steps.push((request, Command::Session(command)));
        match packet {
            Packet::Publish(publish) => steps.push(self.publish(publish)?),
            Packet::Puback(answer) => tell(None, answered(answer.pid, answer.reason_code as u8)),
            Packet::Pubrec(answer) => tell(None, answered(answer.pid, answer.reason_code as u8)),
            Packet::Pubcomp(answer) => tell(None, SessionCommand::Complete(answer.pid.value())),
            Packet::Pubrel(v5::Pubrel { pid, .. }) => {
                tell(Purpose::Pubcomp.request(pid), SessionCommand::Release(pid.value()))
            }
            Packet::Subscribe(v5::Subscribe { pid, properties, topics }) => {
                let identifier = properties.subscription_id.map(|identifier| identifier.value());
                if identifier == Some(0)
                    || topics.iter().any(|(name, options)| name.is_shared() && options.no_local)
                {
                    return Err(Fault::Protocol(
                        "a subscription may not have the identifier 0, nor be shared and No Local",
                    ));
                }
                for (index, (name, options)) in topics.iter().enumerate() {
                    let purpose =
                        if index + 1 == topics.len() { Purpose::Suback } else { Purpose::Subscribe };
                    tell(purpose.request(pid), subscribe(filter(name)?, options, identifier.unwrap_or(0)));
                }
            }
            Packet::Unsubscribe(v5::Unsubscribe { pid, topics, .. }) => {
                for (index, name) in topics.iter().enumerate() {
                    let purpose =
                        if index + 1 == topics.len() { Purpose::Unsuback } else { Purpose::Unsubscribe };
                    tell(purpose.request(pid), SessionCommand::Unsubscribe(filter(name)?.into()));
                }
            }
            Packet::Pingreq => return Ok(Next::Pong),
            Packet::Disconnect(v5::Disconnect { reason_code, properties }) => {
                let expiry_seconds = properties.session_expiry_interval;
                if !self.has_lasting_session && expiry_seconds.is_some_and(|seconds| seconds > 0) {
                    return Err(Fault::Protocol(
                        "a session that began without an expiry interval cannot be given one",
                    ));
                }
                let keeps_will = reason_code != DisconnectReasonCode::NormalDisconnect;
                tell(None, SessionCommand::Leave { expiry_seconds, keeps_will });
                return Ok(Next::Close);
            }
            Packet::Connect(_) => return Err(Fault::Protocol("the client is already connected")),
            Packet::Auth(_) => return Err(Fault::Protocol("AUTH needs an authentication method")),
            Packet::Connack(_) | Packet::Suback(_) | Packet::Unsuback(_) | Packet::Pingresp => {
                return Err(Fault::Protocol("only a broker may send that packet"));
            }
        }
        Ok(Next::Read)
    }

    fn publish(&mut self, publish: v5::Publish) -> Result<Step, Fault> {
        let v5::Publish { retain, qos_pid, topic_name, payload, mut properties, .. } = publish;
        if properties.subscription_id.is_some() {
            return Err(Fault::Protocol("only a broker may publish with a subscription identifier"));
        }
        let topic = match properties.topic_alias.take() {
            None if topic_name.is_empty() => return Err(Fault::Protocol("PUBLISH needs a topic")),
            None => topic_name,
            Some(alias) if topic_name.is_empty() => {
                self.aliases.get(&alias).ok_or(Fault::Alias(alias))?.clone()
            }
            Some(alias @ 1..=ALIASES_MAX) => {
                self.aliases.insert(alias, topic_name.clone());
                topic_name
            }
            Some(alias) => return Err(Fault::Alias(alias)),
        };
        let id = &mut self.ids[usize::from(retain || qos_pid != QosPid::Level0)];
        id.sequence += 1;
        let publication = Publication { topic, qos: qos_pid.qos(), retain, payload, properties };
        let envelope = Envelope::seal(publication.into_message(id.clone())?);
        let (request, envelope) = match qos_pid {
            QosPid::Level0 => (None, envelope),
            QosPid::Level1(pid) => (Purpose::Puback.request(pid), envelope),
            QosPid::Level2(pid) => (Purpose::Pubrec.request(pid), envelope.numbered(pid.value())),
        };
        Ok((request, Command::Send { lane: LaneId(0), transaction: None, message: envelope.into() }))
    }
}

fn answered(pid: Pid, code: u8) -> SessionCommand {
    match code {
        ..FAILURE => SessionCommand::Accept(pid.value()),
        _ => SessionCommand::Decline(
            pid.value(),
            format!("the MQTT client answered with the reason code {code:#x}"),
        ),
    }
}

fn filter(name: &mqtt_proto::TopicFilter) -> Result<TopicFilter, Fault> {
    let (share, name) = name.shared_info().unwrap_or(("", name));
    // The library lets a last level such as `+a` pass.
    if name.split('/').any(|level| level.len() > 1 && level.contains(['+', '#'])) {
        return Err(crate::codec::CodecError::Topic.into());
    }
    Ok(TopicFilter {
        topic: topic::to_core(name).name.to_string(),
        share: share.to_owned(),
        ..Default::default()
    })
}

fn subscribe(named: TopicFilter, options: &v5::SubscriptionOptions, identifier: u32) -> SessionCommand {
    let v5::SubscriptionOptions { max_qos, no_local, retain_as_published, retain_handling } = *options;
    let qos = match max_qos {
        QoS::Level0 => Qos::AtMostOnce,
        QoS::Level1 => Qos::AtLeastOnce,
        QoS::Level2 => Qos::ExactlyOnce,
    };
    let greeting = match retain_handling {
        RetainHandling::SendAtSubscribe => Greeting::Always,
        RetainHandling::SendAtSubscribeIfNotExist => Greeting::IfNew,
        RetainHandling::DoNotSend => Greeting::Never,
    };
    let filter = TopicFilter { qos: qos.into(), no_local, retain_as_published, identifier, ..named };
    SessionCommand::Subscribe(filter.into(), greeting)
}
