//! OpenWire commands, by a client that may claim to have reconnected.

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use ferrymq_core::message::{BodyKind, Properties, Value, java};
use ferrymq_core::{Destination, DestinationKind};
use ferrymq_openwire::codec::*;

use crate::dice::{BODY, Dice};
use crate::{Protocol, Script};

pub struct Client {
    id: Arc<str>,
    encoder: Encoder,
    decoder: Decoder,
    is_greeted: bool,
    commands: i32,
    deliveries: Vec<(ConsumerId, Option<MessageId>)>,
}

impl Default for Client {
    fn default() -> Self {
        let format = Offer::default().agree(&Offer::default()).unwrap().format;
        let (encoder, decoder) = (Encoder::new(format), Decoder::new(format, usize::MAX));
        Self { id: "".into(), encoder, decoder, is_greeted: false, commands: 0, deliveries: Vec::new() }
    }
}

fn destination(dice: &mut Dice) -> Option<Destination> {
    (!dice.one_in(40)).then(|| Destination::parse(&dice.destination(), DestinationKind::Queue))
}

impl Client {
    fn encode(&mut self, dice: &mut Dice, mut command: Command) -> Vec<u8> {
        self.commands += 1;
        *command.header_mut() = Header { command_id: self.commands, response_required: !dice.one_in(4) };
        let mut output = Output::default();
        self.encoder.encode(&command, &mut output);
        output.copy_to_bytes(output.remaining()).into()
    }

    fn connection(&self) -> ConnectionId {
        ConnectionId { value: self.id.clone() }
    }

    fn login(&self, dice: &mut Dice) -> Command {
        let (client_id, fault_tolerant, failover_reconnect) =
            (Some(dice.client_id()), dice.one_in(2), dice.one_in(2));
        let connection = self.connection();
        ConnectionInfo { connection, client_id, fault_tolerant, failover_reconnect, ..Default::default() }
            .into()
    }

    fn transaction(&self, dice: &mut Dice) -> TransactionId {
        match dice.below(4) {
            value @ 0..2 => {
                LocalTransactionId { value: value.into(), connection: Some(self.connection()) }.into()
            }
            format => {
                XaTransactionId { format: format.into(), global: "g".into(), branch: "b".into() }.into()
            }
        }
    }

    fn message(&self, dice: &mut Dice, producer: ProducerId) -> Box<Message> {
        let producer_sequence = if dice.one_in(5) { dice.number() as i64 } else { self.commands.into() };
        let properties = Properties(vec![(dice.property().into(), Value::Long(dice.number() as i64))]);
        Box::new(Message {
            kind: dice.pick(&[
                BodyKind::Text,
                BodyKind::Text,
                BodyKind::Bytes,
                BodyKind::Map,
                BodyKind::Blob,
            ]),
            id: Some(MessageId { producer: Some(producer.clone()), producer_sequence, ..Default::default() }),
            producer: Some(producer),
            destination: destination(dice),
            transaction: dice.one_in(3).then(|| self.transaction(dice)),
            group: dice.one_in(4).then(|| dice.name().into()),
            group_sequence: dice.number() as i32,
            persistent: dice.one_in(2),
            expiration: if dice.one_in(5) { dice.number() as i64 } else { 0 },
            timestamp: dice.number() as i64,
            priority: dice.number() as i8,
            reply_to: destination(dice),
            content: Some(java::encode_text(BODY)),
            properties: Some(java::encode_map(&properties)),
            compressed: dice.one_in(10),
            redelivery_counter: dice.number() as i32,
            ..Default::default()
        })
    }

    fn ack(&self, dice: &mut Dice) -> MessageAck {
        use AckKind::*;
        let (consumer, last) = dice.recent(&self.deliveries);
        MessageAck {
            consumer,
            last,
            first: dice.recent(&self.deliveries).1.filter(|_| dice.one_in(2)),
            kind: dice.pick(&[
                Delivered,
                Poison,
                Standard,
                Standard,
                Redelivered,
                Individual,
                Unmatched,
                Expired,
            ]),
            count: dice.number() as i32,
            transaction: dice.one_in(3).then(|| self.transaction(dice)),
            ..Default::default()
        }
    }
}

impl Script for Client {
    const PROTOCOL: Protocol = Protocol::OpenWire;

    fn greeting(&mut self, dice: &mut Dice) -> Vec<u8> {
        self.id = format!("ID:client-{}:1", dice.below(2)).into();
        let login = self.login(dice);
        [Offer::default().encode().to_vec(), self.encode(dice, login)].concat()
    }

    fn command(&mut self, dice: &mut Dice) -> Vec<u8> {
        use TransactionOperation::*;
        let (session, value) = (dice.below(2).into(), dice.below(3).into());
        let consumer = ConsumerId { connection: self.id.clone(), session, value };
        let producer = ProducerId { connection: self.id.clone(), session, value };
        let session = SessionId { connection: self.id.clone(), value: session };
        let number = dice.number();
        let command: Command = match dice.below(50) {
            0..12 => self.message(dice, producer).into(),
            12..18 => ConsumerInfo {
                consumer,
                destination: destination(dice),
                prefetch: number as i32,
                selector: dice.selector().map(Into::into),
                subscription: dice.one_in(6).then(|| dice.name().into()),
                browser: dice.one_in(8),
                exclusive: dice.one_in(8),
                optimized_acknowledge: dice.one_in(8),
                ..Default::default()
            }
            .into(),
            18..27 => self.ack(dice).into(),
            27..37 => TransactionInfo {
                transaction: (!dice.one_in(30)).then(|| self.transaction(dice)),
                operation: dice.pick(&[
                    Begin,
                    Begin,
                    Begin,
                    End,
                    Prepare,
                    CommitOnePhase,
                    CommitTwoPhase,
                    Rollback,
                    Recover,
                    Forget,
                ]),
                ..Default::default()
            }
            .into(),
            37..39 => ProducerInfo {
                producer,
                destination: destination(dice),
                window_size: number as i32,
                ..Default::default()
            }
            .into(),
            39..42 => {
                let object =
                    dice.pick(&[consumer.clone().into(), consumer.into(), producer.into(), session.into()]);
                let object = Some(if dice.one_in(15) { Key::from(self.connection()) } else { object });
                let seen = dice.recent(&self.deliveries).1.map_or(-1, |id| id.broker_sequence);
                RemoveInfo {
                    object,
                    last_delivered: dice.pick(&[seen, -2, number as i64]),
                    ..Default::default()
                }
                .into()
            }
            42..44 => MessagePull { consumer, timeout: number as i64, ..Default::default() }.into(),
            44 => ConsumerControl { consumer, prefetch: number as i32, ..Default::default() }.into(),
            45 => SessionInfo { session, ..Default::default() }.into(),
            46..48 => {
                let operation = dice.pick(&[DestinationOperation::Add, DestinationOperation::Remove]);
                DestinationInfo { destination: destination(dice), operation, ..Default::default() }.into()
            }
            48 => {
                RemoveSubscriptionInfo { subscription: Some(dice.name().into()), ..Default::default() }.into()
            }
            _ => self.login(dice),
        };
        self.encode(dice, command)
    }

    fn hear(&mut self, input: &mut BytesMut) {
        self.is_greeted = self.is_greeted || Offer::decode(input).unwrap().is_some();
        while self.is_greeted
            && let Ok(Some(command)) = self.decoder.decode(input)
        {
            if let Command::MessageDispatch(MessageDispatch { consumer, message: Some(message), .. }) =
                command
            {
                self.deliveries.push((consumer, message.id));
            }
        }
    }
}
