//! Messages between the wire and the core's model.
//!
//! A body is kept as it came. What the model has no field for travels in [`Extras::OpenWire`], in an encoding that
//! depends on nothing a connection negotiated, so any OpenWire client gets back what any other sent.

use bytes::Bytes;
use ferrymq_core::message::{self as model, BodyEncoding, BodyKind, Extras, Head, Notice, Subject, java};
use ferrymq_core::{Destination, Sequence, Timestamp};

use crate::codec::{
    Blob, BrokerId, CodecError, Command, ConnectionId, ConnectionInfo, ConsumerId, ConsumerInfo,
    DestinationInfo, DestinationOperation, Key, Message, MessageId, ProducerId, ProducerInfo, RemoveInfo,
    TransactionId, decode_alone, encode_alone, properties, structures,
};

structures! {
    /// Part of the stored format: other fields need another code. Most messages have none of these, and store nothing.
    struct Remainder = 1 {
        /// The content has no bytes, yet is not null.
        empty_content: bool,
        original_transaction: Option<TransactionId> as nested,
        data_structure: Option<Box<Command>> as nested,
        broker_path: Option<Vec<BrokerId>> as array,
        cluster: Option<Vec<BrokerId>> as array,
        arrival: i64,
        droppable: bool,
        blob: Blob,
    }
}

/// Fails if the properties cannot be read.
pub(crate) fn from_wire(message: Message) -> Result<model::Message, CodecError> {
    let remainder = Remainder {
        empty_content: message.content.as_ref().is_some_and(Bytes::is_empty),
        original_transaction: message.original_transaction,
        data_structure: message.data_structure,
        broker_path: message.broker_path,
        cluster: message.cluster,
        arrival: message.arrival,
        droppable: message.droppable,
        blob: message.blob,
    };
    let id = message.id.unwrap_or_default();
    let producer = id.producer.filter(|producer| !producer.connection.is_empty());
    let time = |millis: i64| Timestamp::nonzero(millis.try_into().unwrap_or(0));
    let head = Head {
        id: model::MessageId {
            producer: producer.map(|producer| producer.to_string()).unwrap_or_default(),
            sequence: id.producer_sequence as u64,
            text: id.text,
        },
        destination: message.destination.unwrap_or_default(),
        persistent: message.persistent,
        priority: message.priority.try_into().unwrap_or(0),
        timestamp: time(message.timestamp),
        expires: time(message.expiration),
        correlation_id: message.correlation_id,
        reply_to: message.reply_to,
        type_name: message.type_name,
        group: message.group,
        group_sequence: message.group_sequence,
        user: message.user,
        original_destination: message.original_destination,
        properties: properties::decode(&message.properties.unwrap_or_default())?,
        body_kind: message.kind,
        body_encoding: if message.compressed { BodyEncoding::JavaDeflated } else { BodyEncoding::Java },
        extras: (remainder != Remainder::default()).then(|| Extras::OpenWire(encode_alone(&remainder))),
        ..Head::default()
    };
    Ok(model::Message { head, body: message.content.unwrap_or_default() })
}

/// `sequence` becomes the id's broker sequence.
pub(crate) fn to_wire(message: model::Message, sequence: Sequence) -> Box<Message> {
    let model::Message { head, body } = message;
    let remainder = match head.extras {
        Some(Extras::OpenWire(bytes)) => decode_alone(bytes).unwrap_or_else(|error| {
            tracing::warn!(id = ?head.id.to_string(), %error, "leaving out unreadable OpenWire fields");
            Remainder::default()
        }),
        _ => Remainder::default(),
    };
    let content = match (head.body_kind, head.body_encoding) {
        (BodyKind::Text, BodyEncoding::Plain) => Some(java::encode_text(&String::from_utf8_lossy(&body))),
        _ => (remainder.empty_content || !body.is_empty()).then_some(body),
    };
    let id = wire_id(head.id, sequence);
    let millis = |time: Option<Timestamp>| time.map_or(0, |time| time.0.try_into().unwrap_or(i64::MAX));
    // The Java client drops its connection over a destination without a name.
    let named = |destination: &Destination| !destination.name.trim().is_empty();
    Box::new(Message {
        kind: head.body_kind,
        producer: id.producer.clone(),
        destination: Some(head.destination),
        original_destination: head.original_destination.filter(named),
        id: Some(id),
        original_transaction: remainder.original_transaction,
        group: head.group,
        group_sequence: head.group_sequence,
        correlation_id: head.correlation_id,
        persistent: head.persistent,
        expiration: millis(head.expires),
        priority: head.priority.min(9) as i8,
        reply_to: head.reply_to.filter(named),
        timestamp: millis(head.timestamp),
        type_name: head.type_name,
        content,
        properties: (!head.properties.0.is_empty()).then(|| properties::encode(&head.properties)),
        data_structure: head
            .notice
            .map(|notice| advised(*notice, sequence).into())
            .or(remainder.data_structure),
        compressed: head.body_encoding == BodyEncoding::JavaDeflated,
        broker_path: remainder.broker_path,
        arrival: remainder.arrival,
        user: head.user,
        droppable: remainder.droppable,
        cluster: remainder.cluster,
        blob: remainder.blob,
        ..Message::default()
    })
}

/// Clients tell messages apart by producer and sequence, so an id of another protocol is given a pair that is its
/// own and the same at every delivery. The application still sees the original text.
fn wire_id(id: model::MessageId, sequence: Sequence) -> MessageId {
    /// A client's audit walks through every gap in a producer's numbers, so they are kept small.
    const NUMBERS_PER_PRODUCER: i64 = 1 << 20;

    let broker_sequence = sequence.0 as i64;
    if let Some(producer) = ProducerId::parse(&id.producer) {
        let producer_sequence = id.sequence as i64;
        return MessageId { text: id.text, producer: Some(producer), producer_sequence, broker_sequence };
    }
    let value = broker_sequence / NUMBERS_PER_PRODUCER;
    MessageId {
        text: if id.producer.is_empty() { id.text } else { Some(id.to_string()) },
        producer: Some(ProducerId { connection: "ID:ferrymq".into(), session: 0, value }),
        producer_sequence: broker_sequence % NUMBERS_PER_PRODUCER + 1,
        broker_sequence,
    }
}

/// The command that Classic attaches to an advisory of this kind.
fn advised(Notice { subject, removed }: Notice, sequence: Sequence) -> Command {
    let removal = |object: Key| {
        let last_delivered = RemoveInfo::UNKNOWN_DELIVERED;
        RemoveInfo { object: Some(object), last_delivered, ..Default::default() }.into()
    };
    match subject {
        Subject::Connection(notice) => {
            let connection = ConnectionId { value: notice.id.into() };
            if removed {
                return removal(connection.into());
            }
            Command::from(ConnectionInfo {
                connection,
                client_id: notice.client_id,
                user: notice.user,
                client_address: Some(notice.address),
                ..Default::default()
            })
        }
        Subject::Producer(notice) => {
            let producer = ProducerId::parse(&notice.id)
                .unwrap_or_else(|| ProducerId { connection: notice.id.into(), ..Default::default() });
            if removed {
                return removal(producer.into());
            }
            ProducerInfo { producer, destination: Some(notice.destination), ..Default::default() }.into()
        }
        Subject::Consumer(notice) => {
            let consumer = ConsumerId::parse(&notice.id)
                .unwrap_or_else(|| ConsumerId { connection: notice.id.into(), ..Default::default() });
            if removed {
                return removal(consumer.into());
            }
            Command::from(ConsumerInfo {
                consumer,
                browser: notice.browser,
                destination: Some(notice.destination),
                prefetch: notice.prefetch.try_into().unwrap_or(i32::MAX),
                selector: notice.selector,
                subscription: notice.subscription,
                no_local: notice.no_local,
                exclusive: notice.exclusive,
                priority: notice.priority,
                ..Default::default()
            })
        }
        Subject::Destination(destination) => {
            let operation = if removed { DestinationOperation::Remove } else { DestinationOperation::Add };
            DestinationInfo { destination: Some(destination), operation, ..Default::default() }.into()
        }
        Subject::Message(head) => {
            to_wire(model::Message { head: *head, body: Bytes::new() }, sequence).into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::sample::Source;

    fn with_id(producer: &str, text: Option<&str>) -> model::Message {
        let id = model::MessageId { producer: producer.to_owned(), sequence: 5, text: text.map(Into::into) };
        model::Message { head: Head { id, ..Head::default() }, body: Bytes::new() }
    }

    #[test]
    fn a_consumer_gets_every_field_that_a_producer_sets() {
        for seed in 0..500 {
            let mut source = Source::new(seed);
            let any: Box<Message> = source.sample();
            let producer = Some(source.sample());
            let properties = Some(source.sample()).filter(|map: &model::Properties| !map.0.is_empty());
            let sent = Message {
                id: Some(MessageId { producer: producer.clone(), broker_sequence: 7, ..source.sample() }),
                producer,
                destination: Some(source.sample()),
                properties: properties.as_ref().map(properties::encode),
                priority: source.rng.i8(0..=9),
                timestamp: any.timestamp.max(0),
                expiration: any.expiration.max(0),
                // These belong to one send or one delivery.
                header: Default::default(),
                transaction: None,
                target_consumer: None,
                redelivery_counter: 0,
                received_by_bridge: false,
                broker_in_time: 0,
                broker_out_time: 0,
                first_in_group: false,
                ..*any
            };
            assert!(*to_wire(from_wire(sent.clone()).unwrap(), Sequence(7)) == sent, "seed {seed}");
        }
    }

    #[test]
    fn an_ordinary_message_stores_no_extras() {
        let message = Message { content: Some("body".into()), ..Message::default() };
        assert_eq!(from_wire(message).unwrap().head.extras, None);
    }

    #[test]
    fn stored_extras_keep_their_layout() {
        let message =
            Message { content: Some(Bytes::new()), arrival: 2, droppable: true, ..Message::default() };
        let stored = Bytes::from_static(&[0, 0, 0, 18, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 1, 0, 0, 0]);
        assert_eq!(from_wire(message).unwrap().head.extras, Some(Extras::OpenWire(stored)));
    }

    #[test]
    fn plain_bodies_go_out_as_java_writes_them() {
        let content = |body_kind, body: &'static str| {
            let head = Head { body_kind, ..Head::default() };
            to_wire(model::Message { head, body: body.into() }, Sequence(1)).content
        };
        assert_eq!(
            content(BodyKind::Text, "a\0🚢").unwrap(),
            b"\0\0\0\x09a\xC0\x80\xED\xA0\xBD\xED\xBA\xA2"[..]
        );
        assert_eq!(content(BodyKind::Text, "").unwrap(), b"\0\0\0\0"[..]);
        assert_eq!(content(BodyKind::Bytes, "a\0").unwrap(), b"a\0"[..]);
    }

    #[test]
    fn foreign_ids_keep_their_text_and_never_look_like_repeats() {
        let id = |message, sequence| to_wire(message, Sequence(sequence)).id.unwrap();
        assert_eq!(id(with_id("stomp-7", None), 1).text.as_deref(), Some("stomp-7:5"));
        assert_eq!(id(with_id("", Some("order-17")), 1).text.as_deref(), Some("order-17"));
        let identity = |sequence| {
            let id = id(with_id("", None), sequence);
            (id.producer.unwrap().to_string(), id.producer_sequence)
        };
        let identities = std::collections::HashSet::from([1, 2, 1 + (1 << 20), 1 + (1 << 36)].map(identity));
        assert_eq!(identities.len(), 4);
    }
}
