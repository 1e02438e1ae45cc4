//! Frames written by the Java client (see `golden/Capture.java`), which pin the layout to more than our own reading.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use ferrymq_core::message::{BodyKind, Properties, Value};
use ferrymq_core::{Destination, DestinationKind};
use ferrymq_openwire::codec::*;

const CAPTURES: [(&[u8], i32, Format); 4] = [
    (include_bytes!("golden/v12-tight-cached.bin"), 12, Format { tight: true, cache_slots: Some(1024) }),
    (include_bytes!("golden/v12-loose-cached.bin"), 12, Format { tight: false, cache_slots: Some(1024) }),
    (include_bytes!("golden/v11-tight.bin"), 11, Format { tight: true, cache_slots: None }),
    (include_bytes!("golden/v10-loose.bin"), 10, Format { tight: false, cache_slots: None }),
];

fn expected() -> Vec<Command> {
    let text = str::to_owned;
    let queue = || Destination::queue("订单");
    let connection = || ConnectionId { value: "ID:host:1".into() };
    let producer = || ProducerId { connection: "ID:host:1".into(), session: 2, value: 3 };
    let consumer = || ConsumerId { connection: "ID:host:1".into(), session: 2, value: 4 };
    let xid = || {
        TransactionId::Xa(XaTransactionId { format: 9, global: vec![1, 2].into(), branch: vec![3].into() })
    };
    let why = || Exception { class: Some(text("java.lang.Throwable")), message: Some(text("why")) };
    let header = |command_id| Header { command_id, response_required: false };
    let id = || with!(MessageId { producer: producer(), producer_sequence: 5, broker_sequence: 1_i64 << 36 });
    let producer_info = with!(ProducerInfo { header: header(3), producer: producer(), window_size: 8192 });
    let all = Value::List(vec![
        Value::Null,
        Value::Bool(true),
        Value::Byte(-2),
        Value::Char(0xE9),
        Value::Short(-3),
        Value::Int(-4),
        Value::Long(-5),
        Value::Double(1.5),
        Value::Float(2.5),
        "é".into(),
        Value::Bytes(vec![6].into()),
        Value::Map(Properties(vec![(text("key"), Value::Int(7))])),
    ]);
    let message = Box::new(with!(Message {
        kind: BodyKind::Text,
        header: header(6),
        content: Bytes::from_static(b"\0\0\0\x0A\xC3\xA9\xC0\x80\xED\xA0\xBD\xED\xBA\xA2"),
        producer: producer(),
        id: id(),
        destination: queue(),
        transaction: TransactionId::Local(LocalTransactionId {
            value: 70_000,
            connection: Some(connection())
        }),
        correlation_id: text("\0🚢"),
        reply_to: Destination::new(DestinationKind::TemporaryTopic, "ID:host:1:6"),
        group: text("group"),
        group_sequence: -1,
        type_name: text("type"),
        persistent: true,
        priority: 7_i8,
        timestamp: 1_700_000_000_000_i64,
        expiration: 1_700_000_060_000_i64,
        first_in_group: true,
        properties: properties::encode(&Properties(vec![(text("all"), all)])),
    }));
    let mut commands: Vec<Command> = vec![
        with!(ConnectionInfo {
            header: Header { command_id: 1, response_required: true },
            connection: connection(),
            client_id: text("client"),
            user: text("user"),
            password: text("secret"),
            client_master: true,
            failover_reconnect: true,
        })
        .into(),
        with!(SessionInfo { session: SessionId { connection: "ID:host:1".into(), value: 2 } }).into(),
        producer_info.clone().into(),
        with!(ConsumerInfo {
            consumer: consumer(),
            destination: queue(),
            prefetch: 1000,
            selector: text("n = 1"),
            subscription: text("durable"),
            exclusive: true,
            priority: -5_i8,
        })
        .into(),
        with!(TransactionInfo {
            connection: connection(),
            transaction: xid(),
            operation: TransactionOperation::Prepare
        })
        .into(),
        message.clone().into(),
        Box::new(with!(Message {
            kind: BodyKind::Blob,
            data_structure: Box::new(Command::from(producer_info)),
            blob: Blob {
                url: Some(text("file:blob")),
                mime_type: Some(text("application/octet-stream")),
                deleted_by_broker: true
            },
        }))
        .into(),
        with!(MessageDispatch {
            consumer: consumer(),
            destination: queue(),
            message: message,
            redelivery_counter: 2
        })
        .into(),
        with!(MessageAck {
            consumer: consumer(),
            destination: queue(),
            kind: AckKind::Poison,
            last: id(),
            count: 3,
            poison_cause: why(),
        })
        .into(),
        with!(MessagePull { consumer: consumer(), destination: queue(), timeout: -1 }).into(),
        with!(ConsumerControl { consumer: consumer(), prefetch: 10 }).into(),
        with!(ConnectionControl {
            fault_tolerant: true,
            connected_brokers: text(""),
            reconnect_to: text("")
        })
        .into(),
        with!(DestinationInfo { destination: queue(), operation: DestinationOperation::Remove }).into(),
        with!(RemoveSubscriptionInfo { subscription: text("durable") }).into(),
        with!(RemoveInfo {
            object: Key::Consumer(consumer()),
            last_delivered: RemoveInfo::UNKNOWN_DELIVERED
        })
        .into(),
        with!(BrokerInfo {
            broker: BrokerId { value: "id".into() },
            name: text("classic"),
            network_connection: true
        })
        .into(),
        with!(ConnectionError { exception: why() }).into(),
        with!(ProducerAck { producer: producer(), size: 1030 }).into(),
        Response::default().into(),
        with!(ExceptionResponse { exception: why() }).into(),
        with!(IntegerResponse { result: 3 }).into(),
        with!(DataArrayResponse { transactions: vec![xid()] }).into(),
        KeepAliveInfo::default().into(),
        ShutdownInfo::default().into(),
    ];
    (1..).zip(&mut commands).for_each(|(id, command)| command.header_mut().command_id = id);
    commands
}

#[test]
fn what_java_wrote_is_read_field_for_field() {
    for (bytes, version, format) in CAPTURES {
        let mut input = BytesMut::from(bytes);
        let offer = Offer::decode(&mut input).unwrap().unwrap();
        assert_eq!((offer.version, offer.inactivity), (version, Duration::from_secs(30)));
        assert_eq!(Offer::default().agree(&offer).unwrap().format, format);
        let mut decoder = Decoder::new(format, 1 << 20);
        for command in expected() {
            assert_eq!(decoder.decode(&mut input), Ok(Some(command)), "{format:?}");
        }
        assert!(input.is_empty());
    }
}

/// With the cache on the bytes differ, as each side chooses its own slots.
#[test]
fn without_the_cache_we_write_the_same_bytes_as_java() {
    for (bytes, _, format) in CAPTURES.into_iter().filter(|capture| capture.2.cache_slots.is_none()) {
        let mut input = BytesMut::from(bytes);
        Offer::decode(&mut input).unwrap();
        let (mut encoder, mut output) = (Encoder::new(format), Output::default());
        expected().iter().for_each(|command| encoder.encode(command, &mut output));
        assert_eq!(output.copy_to_bytes(output.remaining()), input, "{format:?}");
    }
}
