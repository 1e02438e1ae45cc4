//! Every command that a client sends or expects, with its fields in wire order.

use bytes::Bytes;
use ferrymq_core::Destination;
use ferrymq_core::message::BodyKind;

use super::field::{Field, Object, Reader, Writer, one_of, structures};
use super::{
    BrokerId, CodecError, ConnectionId, ConsumerId, Exception, Key, MessageId, ProducerId, SessionId,
    TransactionId,
};

structures! {
    /// Begins every command.
    #[derive(Copy)]
    pub struct Header {
        command_id: i32,
        response_required: bool,
    }

    /// The greeting. See [`super::Offer`].
    pub struct WireFormatInfo = 1 {
        magic: [u8; 8],
        version: i32,
        properties: Option<Bytes>,
    }

    pub struct BrokerInfo = 2 {
        header: Header,
        broker: Option<BrokerId> as cached,
        url: Option<String>,
        peers: Option<Vec<BrokerInfo>> as array,
        name: Option<String>,
        slave: bool,
        master: bool,
        fault_tolerant: bool,
        duplex: bool,
        network_connection: bool,
        connection_number: i64,
        upload_url: Option<String>,
        network_properties: Option<String>,
    }

    pub struct ConnectionInfo = 3 {
        header: Header,
        connection: ConnectionId as cached,
        client_id: Option<String>,
        password: Option<String>,
        user: Option<String>,
        broker_path: Option<Vec<BrokerId>> as array,
        broker_master_connector: bool,
        manageable: bool,
        client_master: bool,
        fault_tolerant: bool,
        failover_reconnect: bool,
        client_address: Option<String>,
    }

    pub struct SessionInfo = 4 {
        header: Header,
        session: SessionId as cached,
    }

    pub struct ConsumerInfo = 5 {
        header: Header,
        consumer: ConsumerId as cached,
        browser: bool,
        destination: Option<Destination> as cached,
        prefetch: i32,
        pending_limit: i32,
        dispatch_async: bool,
        selector: Option<String>,
        client_id: Option<String>,
        subscription: Option<String>,
        no_local: bool,
        exclusive: bool,
        retroactive: bool,
        priority: i8,
        broker_path: Option<Vec<BrokerId>> as array,
        additional_predicate: Option<NetworkBridgeFilter> as nested,
        network_subscription: bool,
        optimized_acknowledge: bool,
        no_range_acks: bool,
        network_consumer_path: Option<Vec<ConsumerId>> as array,
    }

    /// What a Classic broker's network connector adds to its consumers.
    pub struct NetworkBridgeFilter = 91 {
        broker: Option<BrokerId> as cached,
        message_ttl: i32,
        consumer_ttl: i32,
    }

    /// A Classic broker's durable subscriptions, for a network connector that asks.
    pub struct BrokerSubscriptionInfo = 92 {
        header: Header,
        broker: Option<BrokerId> as nested,
        name: Option<String>,
        subscriptions: Option<Vec<ConsumerInfo>> as array,
    }

    pub struct ProducerInfo = 6 {
        header: Header,
        producer: ProducerId as cached,
        destination: Option<Destination> as cached,
        broker_path: Option<Vec<BrokerId>> as array,
        dispatch_async: bool,
        window_size: i32,
    }

    pub struct TransactionInfo = 7 {
        header: Header,
        connection: Option<ConnectionId> as cached,
        transaction: Option<TransactionId> as cached,
        operation: TransactionOperation,
    }

    pub struct DestinationInfo = 8 {
        header: Header,
        connection: Option<ConnectionId> as cached,
        destination: Option<Destination> as cached,
        operation: DestinationOperation,
        timeout: i64,
        broker_path: Option<Vec<BrokerId>> as array,
    }

    pub struct RemoveSubscriptionInfo = 9 {
        header: Header,
        connection: Option<ConnectionId> as cached,
        subscription: Option<String>,
        client_id: Option<String>,
    }

    pub struct KeepAliveInfo = 10 {
        header: Header,
    }

    pub struct ShutdownInfo = 11 {
        header: Header,
    }

    pub struct RemoveInfo = 12 {
        header: Header,
        object: Option<Key> as cached,
        /// The broker sequence last handed to the application, or one of the constants of this type.
        last_delivered: i64,
    }

    pub struct ConnectionError = 16 {
        header: Header,
        exception: Option<Exception>,
        connection: Option<ConnectionId> as nested,
    }

    pub struct ConsumerControl = 17 {
        header: Header,
        destination: Option<Destination> as nested,
        close: bool,
        consumer: ConsumerId as nested,
        prefetch: i32,
        flush: bool,
        start: bool,
        stop: bool,
    }

    pub struct ConnectionControl = 18 {
        header: Header,
        close: bool,
        exit: bool,
        fault_tolerant: bool,
        resume: bool,
        suspend: bool,
        connected_brokers: Option<String>,
        reconnect_to: Option<String>,
        rebalance: bool,
        token: Option<Bytes>,
    }

    pub struct ProducerAck = 19 {
        header: Header,
        producer: ProducerId as nested,
        size: i32,
    }

    pub struct MessagePull = 20 {
        header: Header,
        consumer: ConsumerId as cached,
        destination: Option<Destination> as cached,
        /// Milliseconds; 0 waits for ever and -1 not at all.
        timeout: i64,
        correlation_id: Option<String>,
        message_id: Option<MessageId> as nested,
    }

    pub struct MessageDispatch = 21 {
        header: Header,
        consumer: ConsumerId as cached,
        destination: Option<Destination> as cached,
        /// `None` ends a pull or a browse.
        message: Option<Box<Message>> as nested,
        redelivery_counter: i32,
    }

    pub struct MessageAck = 22 {
        header: Header,
        destination: Option<Destination> as cached,
        transaction: Option<TransactionId> as cached,
        consumer: ConsumerId as cached,
        kind: AckKind,
        first: Option<MessageId> as nested,
        last: Option<MessageId> as nested,
        count: i32,
        poison_cause: Option<Exception>,
    }

    pub struct Message {
        /// Decides the type code.
        kind: BodyKind as absent,
        header: Header,
        producer: Option<ProducerId> as cached,
        destination: Option<Destination> as cached,
        transaction: Option<TransactionId> as cached,
        original_destination: Option<Destination> as cached,
        id: Option<MessageId> as nested,
        original_transaction: Option<TransactionId> as cached,
        group: Option<String>,
        group_sequence: i32,
        correlation_id: Option<String>,
        persistent: bool,
        expiration: i64,
        priority: i8,
        reply_to: Option<Destination> as nested,
        timestamp: i64,
        type_name: Option<String>,
        content: Option<Bytes>,
        /// See [`super::properties`].
        properties: Option<Bytes>,
        /// What an advisory is about.
        data_structure: Option<Box<Command>> as nested,
        target_consumer: Option<ConsumerId> as cached,
        compressed: bool,
        redelivery_counter: i32,
        broker_path: Option<Vec<BrokerId>> as array,
        arrival: i64,
        user: Option<String>,
        received_by_bridge: bool,
        droppable: bool,
        cluster: Option<Vec<BrokerId>> as array,
        broker_in_time: i64,
        broker_out_time: i64,
        first_in_group: bool,
        /// Follows the other fields if `kind` is [`BodyKind::Blob`].
        blob: Blob as absent,
    }

    /// The first fields of a [`Message`]: enough to refuse one that is too large to keep, and all that clients put
    /// in the marshal cache.
    pub struct MessageStart {
        header: Header,
        producer: Option<ProducerId> as cached,
        destination: Option<Destination> as cached,
        transaction: Option<TransactionId> as cached,
        original_destination: Option<Destination> as cached,
        id: Option<MessageId> as nested,
        original_transaction: Option<TransactionId> as cached,
    }

    pub struct Blob {
        url: Option<String>,
        mime_type: Option<String>,
        deleted_by_broker: bool,
    }

    pub struct Response = 30 {
        header: Header,
        correlation_id: i32,
    }

    pub struct ExceptionResponse = 31 {
        header: Header,
        correlation_id: i32,
        exception: Option<Exception>,
    }

    /// Answers an XA recover.
    pub struct DataArrayResponse = 33 {
        header: Header,
        correlation_id: i32,
        transactions: Option<Vec<TransactionId>> as array,
    }

    /// Answers an XA prepare.
    pub struct IntegerResponse = 34 {
        header: Header,
        correlation_id: i32,
        result: i32,
    }
}

impl RemoveInfo {
    pub const NONE_DELIVERED: i64 = -1;
    pub const UNKNOWN_DELIVERED: i64 = -2;
}

/// Declares enums that are one byte on the wire.
macro_rules! byte_enums {
    ($(pub enum $name:ident { $($(#[$meta:meta])* $variant:ident = $byte:literal,)+ })+) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$meta])* $variant = $byte,)+
        }

        impl Field for $name {
            fn read(reader: &mut Reader) -> Result<Self, CodecError> {
                match u8::read(reader)? {
                    $($byte => Ok(Self::$variant),)+
                    byte => Err(CodecError::UnexpectedType(byte)),
                }
            }

            fn write(&self, writer: &mut Writer) {
                (*self as u8).write(writer);
            }
        }

        #[cfg(test)]
        impl super::sample::Sample for $name {
            fn sample(source: &mut super::sample::Source) -> Self {
                source.choose(&[$(Self::$variant),+])
            }
        }
    )+};
}

byte_enums! {
    pub enum AckKind {
        /// The application holds the messages.
        Delivered = 0,
        Poison = 1,
        /// Consumes a range.
        #[default]
        Standard = 2,
        /// The client will hand the messages out again by itself.
        Redelivered = 3,
        /// Consumes the last message alone.
        Individual = 4,
        /// Internal to Classic's broker.
        Unmatched = 5,
        Expired = 6,
    }

    pub enum TransactionOperation {
        #[default]
        Begin = 0,
        Prepare = 1,
        CommitOnePhase = 2,
        CommitTwoPhase = 3,
        Rollback = 4,
        Recover = 5,
        Forget = 6,
        End = 7,
    }

    pub enum DestinationOperation {
        #[default]
        Add = 0,
        Remove = 1,
    }
}

pub(super) const MESSAGE_CODES: [(u8, BodyKind); 7] = [
    (23, BodyKind::Empty),
    (24, BodyKind::Bytes),
    (25, BodyKind::Map),
    (26, BodyKind::Object),
    (27, BodyKind::Stream),
    (28, BodyKind::Text),
    (29, BodyKind::Blob),
];

impl Object for Message {
    fn has_code(code: u8) -> bool {
        MESSAGE_CODES.iter().any(|entry| entry.0 == code)
    }

    fn code(&self) -> u8 {
        MESSAGE_CODES.iter().find(|entry| entry.1 == self.kind).expect("every kind of body has a code").0
    }

    fn read_as(code: u8, reader: &mut Reader) -> Result<Self, CodecError> {
        let entry = MESSAGE_CODES.iter().find(|entry| entry.0 == code);
        let kind = entry.ok_or(CodecError::UnexpectedType(code))?.1;
        let mut message = Self::read(reader)?;
        message.kind = kind;
        if kind == BodyKind::Blob {
            message.blob = Blob::read(reader)?;
        }
        Ok(message)
    }

    fn write_fields(&self, writer: &mut Writer) {
        self.write(writer);
        if self.kind == BodyKind::Blob {
            self.blob.write(writer);
        }
    }
}

macro_rules! commands {
    ($($variant:ident($type:ty),)+) => {
        one_of! {
            /// The content of any frame after the greeting.
            pub enum Command { $($variant($type),)+ }
        }

        impl Command {
            pub fn header(&self) -> Header {
                match self { $(Self::$variant(command) => command.header,)+ }
            }

            pub fn header_mut(&mut self) -> &mut Header {
                match self { $(Self::$variant(command) => &mut command.header,)+ }
            }
        }
    };
}

commands! {
    Message(Box<Message>),
    MessageAck(MessageAck),
    MessageDispatch(MessageDispatch),
    Response(Response),
    BrokerInfo(BrokerInfo),
    ConnectionInfo(ConnectionInfo),
    SessionInfo(SessionInfo),
    ConsumerInfo(ConsumerInfo),
    ProducerInfo(ProducerInfo),
    TransactionInfo(TransactionInfo),
    DestinationInfo(DestinationInfo),
    RemoveSubscriptionInfo(RemoveSubscriptionInfo),
    KeepAliveInfo(KeepAliveInfo),
    ShutdownInfo(ShutdownInfo),
    RemoveInfo(RemoveInfo),
    ConnectionError(ConnectionError),
    ConsumerControl(ConsumerControl),
    ConnectionControl(ConnectionControl),
    ProducerAck(ProducerAck),
    MessagePull(MessagePull),
    ExceptionResponse(ExceptionResponse),
    DataArrayResponse(DataArrayResponse),
    IntegerResponse(IntegerResponse),
    BrokerSubscriptionInfo(BrokerSubscriptionInfo),
}
