//! Translates what the core tells a connection.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use ferrymq_core::command::{Command, Delivery, Outcome, Reply, RequestId, Span};
use ferrymq_core::message::Message;
use ferrymq_core::session::{CONSUMER, Qos, SessionCommand, SessionEvent, SessionReply, covers};
use ferrymq_core::{Refusal, Sequence};
use mqtt_proto::v5::{
    self, Packet, PubackReasonCode, PubrecReasonCode, SubscribeReasonCode, UnsubscribeReasonCode,
};
use mqtt_proto::{Pid, Protocol, QosPid};

use crate::inbound::Purpose;
use crate::{Fault, codec};

pub(crate) struct Outbound {
    pub protocol: Protocol,
    packet_bytes_max: usize,
    /// The client takes reasons in its acknowledgements.
    wants_reasons: bool,
    /// By topic filter.
    identifiers: BTreeMap<Box<str>, u32>,
    /// The answers so far to the filters of one packet, and the reason for the last refusal among them.
    granted: Vec<SubscribeReasonCode>,
    unsubscribed: Vec<UnsubscribeReasonCode>,
    reason: Option<Arc<str>>,
    /// The first and the last of the latest deliveries, while all are of QoS 0 and not shared.
    run: Option<(Sequence, Sequence)>,
    settlements: Vec<Command>,
}

impl Outbound {
    /// With no CONNECT, a client is answered as 3.1.1 would be.
    pub fn new(protocol: Option<Protocol>, asked: &v5::ConnectProperties) -> Self {
        Self {
            protocol: protocol.unwrap_or(Protocol::V311),
            packet_bytes_max: asked
                .max_packet_size
                .filter(|&bytes| bytes > 0)
                .map_or(usize::MAX, |bytes| bytes as usize),
            wants_reasons: asked.request_problem_info != Some(false),
            identifiers: BTreeMap::new(),
            granted: Vec::new(),
            unsubscribed: Vec::new(),
            reason: None,
            run: None,
            settlements: Vec::new(),
        }
    }

    /// A packet that would be more than the client takes goes without its reason.
    pub fn encode(&self, mut packet: Packet) -> Option<Vec<u8>> {
        if packet.encode_len().is_ok_and(|bytes| bytes > self.packet_bytes_max) {
            match &mut packet {
                Packet::Connack(it) => it.properties.reason_string = None,
                Packet::Puback(it) => it.properties.reason_string = None,
                Packet::Pubrec(it) => it.properties.reason_string = None,
                Packet::Suback(it) => it.properties.reason_string = None,
                Packet::Disconnect(it) => it.properties.reason_string = None,
                _ => {}
            }
        }
        codec::encode(packet, self.protocol)
    }

    pub fn hear(&mut self, event: SessionEvent) -> Result<Option<Packet>, Fault> {
        match event {
            SessionEvent::Release(number) => {
                return Ok(Pid::try_from(number).ok().map(|pid| v5::Pubrel::new_success(pid).into()));
            }
            SessionEvent::Identified { topic, identifier: 0 } => self.identifiers.remove(&topic),
            SessionEvent::Identified { topic, identifier } => self.identifiers.insert(topic, identifier),
            SessionEvent::TakenOver => return Err(Fault::TakenOver),
        };
        Ok(None)
    }

    /// A refusal that no packet can carry ends the connection, so that the client never takes it for a confirm.
    pub fn reply(
        &mut self,
        request: Option<RequestId>,
        result: Result<Reply, Refusal>,
    ) -> Result<Option<Packet>, Fault> {
        let Some((purpose, pid)) = request.and_then(Purpose::of) else { return Ok(result.map(|_| None)?) };
        let (reply, code, reason) = match result.map_err(Fault::from) {
            Ok(Reply::Session(reply)) => (Some(*reply), 0, None),
            Ok(_) => (None, 0, None),
            Err(fault) => match purpose {
                Purpose::Subscribe | Purpose::Suback => (None, fault.code(), Some(fault.reason())),
                Purpose::Puback | Purpose::Pubrec if self.protocol == Protocol::V500 => {
                    (None, fault.code(), Some(fault.reason()))
                }
                _ => return Err(fault),
            },
        };
        let reason_string = reason.filter(|_| self.wants_reasons);
        Ok(match purpose {
            Purpose::Puback => {
                let reason_code =
                    PubackReasonCode::from_u8(code).unwrap_or(PubackReasonCode::UnspecifiedError);
                let properties = v5::PubackProperties { reason_string, ..Default::default() };
                Some(v5::Puback { pid, reason_code, properties }.into())
            }
            Purpose::Pubrec => {
                let reason_code =
                    PubrecReasonCode::from_u8(code).unwrap_or(PubrecReasonCode::UnspecifiedError);
                let properties = v5::PubrecProperties { reason_string, ..Default::default() };
                Some(v5::Pubrec { pid, reason_code, properties }.into())
            }
            Purpose::Pubcomp => Some(v5::Pubcomp::new_success(pid).into()),
            Purpose::Subscribe | Purpose::Suback => {
                let code = if let Some(SessionReply::Granted(qos)) = reply { qos as u8 } else { code };
                // The one code that a SUBACK lacks is that for a bad topic name.
                self.granted.push(
                    SubscribeReasonCode::from_u8(code).unwrap_or(SubscribeReasonCode::TopicFilterInvalid),
                );
                self.reason = reason_string.or(self.reason.take());
                (purpose == Purpose::Suback).then(|| {
                    let properties =
                        v5::SubackProperties { reason_string: self.reason.take(), ..Default::default() };
                    v5::Suback { pid, properties, topics: take(&mut self.granted) }.into()
                })
            }
            Purpose::Unsubscribe | Purpose::Unsuback => {
                self.unsubscribed.push(match reply {
                    Some(SessionReply::Unsubscribed { existed: true }) => UnsubscribeReasonCode::Success,
                    _ => UnsubscribeReasonCode::NoSubscriptionExisted,
                });
                (purpose == Purpose::Unsuback)
                    .then(|| v5::Unsuback::new(pid, take(&mut self.unsubscribed)).into())
            }
            Purpose::Close => None,
        })
    }

    /// `publish` is the delivery's message. `None` if there is none, or it is more than the client takes.
    pub fn deliver(&mut self, delivery: &Delivery<Message>, publish: Option<v5::Publish>) -> Option<Vec<u8>> {
        let ticket = delivery.ticket.unwrap_or_default();
        let qos_pid = match (ticket.qos, Pid::try_from(ticket.number)) {
            (Qos::AtLeastOnce, Ok(pid)) => QosPid::Level1(pid),
            (Qos::ExactlyOnce, Ok(pid)) => QosPid::Level2(pid),
            _ => QosPid::Level0,
        };
        let is_numbered = qos_pid != QosPid::Level0;
        let (dup, retain) = (is_numbered && delivery.redeliveries > 0, ticket.retained);
        let publish = publish.map(|publish| v5::Publish { qos_pid, dup, retain, ..publish });

        let topic = &delivery.message.head.destination;
        let own =
            self.identifiers.iter().filter(|(filter, _)| ticket.shared.is_none() && covers(filter, topic));
        let identifiers = Vec::from_iter(own.map(|(_, &it)| it).chain(ticket.shared.filter(|&it| it != 0)));
        let encoded = publish.and_then(|publish| match self.protocol {
            Protocol::V500 if !identifiers.is_empty() => codec::encode_identified(&publish, &identifiers),
            protocol => codec::encode(publish.into(), protocol),
        });
        let encoded = encoded.filter(|bytes| bytes.len() <= self.packet_bytes_max);

        if !is_numbered && ticket.shared.is_none() {
            self.run = Some((self.run.map_or(delivery.sequence, |(first, _)| first), delivery.sequence));
            return encoded;
        }
        self.end_run();
        if !is_numbered {
            // A share that ends takes its deliveries back, and the core ignores a range that has lost an end.
            self.settlements.push(consumed(Span::One(delivery.sequence)));
        } else if encoded.is_none() {
            let why =
                "the message is larger than MQTT, or the client's Maximum Packet Size, allows".to_owned();
            self.settlements.push(Command::Session(SessionCommand::Decline(ticket.number, why)));
        }
        encoded
    }

    fn end_run(&mut self) {
        let range = |(first, last)| Span::Range { first: Some(first), last, count: None };
        self.settlements.extend(self.run.take().map(range).map(consumed));
    }

    /// What the core is owed for the deliveries so far that the client will not answer.
    pub fn settlements(&mut self) -> Vec<Command> {
        self.end_run();
        take(&mut self.settlements)
    }
}

fn consumed(span: Span) -> Command {
    Command::Settle { consumer: CONSUMER, span, outcome: Outcome::Consumed(None) }
}

#[cfg(test)]
mod tests {
    use ferrymq_core::Destination;
    use ferrymq_core::session::Ticket;

    use super::*;
    use crate::message::to_publish;

    /// What the core is owed for one delivery to `topic` with each ticket, numbered from 1.
    fn settlements(topic: &str, tickets: &[Ticket]) -> Vec<Command> {
        let mut outbound = Outbound::new(Some(Protocol::V500), &v5::ConnectProperties::default());
        for (&ticket, sequence) in tickets.iter().zip(1..) {
            let mut message = Message::default();
            message.head.destination = Destination::topic(topic);
            let publish = to_publish(&message, true, 0);
            let delivery = Delivery {
                consumer: CONSUMER,
                sequence: Sequence(sequence),
                message,
                queue: None,
                redeliveries: 0,
                failures: 0,
                starts_group: false,
                transfer: None,
                ticket: Some(ticket),
            };
            outbound.deliver(&delivery, publish);
        }
        outbound.settlements()
    }

    #[test]
    fn no_range_of_settlements_depends_on_a_share() {
        let own = Ticket { qos: Qos::AtMostOnce, ..Ticket::default() };
        let owed = settlements("t", &[own, own, Ticket { shared: Some(0), ..own }]);
        assert!(matches!(
            owed[..],
            [
                Command::Settle { span: Span::Range { first: Some(Sequence(1)), last: Sequence(2), .. }, .. },
                Command::Settle { span: Span::One(Sequence(3)), .. },
            ]
        ));
    }

    #[test]
    fn a_topic_too_long_for_mqtt_is_declined() {
        let ticket = Ticket { qos: Qos::AtLeastOnce, number: 7, ..Ticket::default() };
        let owed = settlements(&"x".repeat(70_000), &[ticket]);
        assert!(matches!(owed[..], [Command::Session(SessionCommand::Decline(7, _))]));
    }
}
