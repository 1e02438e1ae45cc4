//! The objects that name things: ids and destinations.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_core::{Destination, DestinationKind};

use super::CodecError;
use super::cache::Cacheable;
use super::field::{Field, Object, Reader, Writer, one_of, structures};

structures! {
    #[derive(Eq, Hash)]
    pub struct ConnectionId = 120 {
        value: Arc<str>,
    }

    #[derive(Eq, Hash)]
    pub struct SessionId = 121 {
        connection: Arc<str>,
        value: i64,
    }

    #[derive(Eq, Hash)]
    pub struct ConsumerId = 122 {
        connection: Arc<str>,
        session: i64,
        value: i64,
    }

    #[derive(Eq, Hash)]
    pub struct ProducerId = 123 {
        connection: Arc<str>,
        value: i64,
        session: i64,
    }

    #[derive(Eq, Hash)]
    pub struct BrokerId = 124 {
        value: Arc<str>,
    }

    pub struct MessageId = 110 {
        /// What applications see instead of `producer:producer_sequence`.
        text: Option<String>,
        producer: Option<ProducerId> as cached,
        producer_sequence: i64,
        /// Set by the broker in a dispatch, and returned by the client in its acknowledgement.
        broker_sequence: i64,
    }

    #[derive(Eq, Hash)]
    pub struct LocalTransactionId = 111 {
        value: i64,
        connection: Option<ConnectionId> as cached,
    }

    #[derive(Eq, Hash)]
    pub struct XaTransactionId = 112 {
        format: i32,
        global: Bytes,
        branch: Bytes,
    }
}

one_of! {
    #[derive(Eq, Hash)]
    pub enum TransactionId {
        Local(LocalTransactionId),
        Xa(XaTransactionId),
    }
}

one_of! {
    /// Anything that the marshal cache can hold.
    #[derive(Eq, Hash)]
    pub enum Key {
        Connection(ConnectionId),
        Session(SessionId),
        Consumer(ConsumerId),
        Producer(ProducerId),
        Broker(BrokerId),
        Transaction(TransactionId),
        Destination(Destination),
    }
}

/// Implements [`Cacheable`] for the variants of [`Key`], from the weight of each.
macro_rules! cacheable {
    ($($variant:ident($type:ty): |$object:ident| $weight:expr;)+) => {
        $(impl Cacheable for $type {
            fn into_key(self) -> Key {
                Key::$variant(self)
            }

            fn from_key(key: &Key) -> Option<&Self> {
                if let Key::$variant(object) = key { Some(object) } else { None }
            }

            fn weight(&self) -> usize {
                let $object = self;
                $weight
            }
        })+

        impl Cacheable for Key {
            fn into_key(self) -> Key {
                self
            }

            fn from_key(key: &Key) -> Option<&Self> {
                Some(key)
            }

            fn weight(&self) -> usize {
                match self { $(Self::$variant(object) => object.weight(),)+ }
            }
        }
    };
}

cacheable! {
    Connection(ConnectionId): |id| id.value.len();
    Session(SessionId): |id| id.connection.len();
    Consumer(ConsumerId): |id| id.connection.len();
    Producer(ProducerId): |id| id.connection.len();
    Broker(BrokerId): |id| id.value.len();
    Destination(Destination): |destination| destination.name.len();
    Transaction(TransactionId): |id| match id {
        TransactionId::Local(id) => id.connection.as_ref().map_or(0, Cacheable::weight),
        TransactionId::Xa(id) => id.global.len() + id.branch.len(),
    };
}

fn destination_kind(code: u8) -> Option<DestinationKind> {
    match code {
        100 => Some(DestinationKind::Queue),
        101 => Some(DestinationKind::Topic),
        102 => Some(DestinationKind::TemporaryQueue),
        103 => Some(DestinationKind::TemporaryTopic),
        _ => None,
    }
}

impl Object for Destination {
    fn has_code(code: u8) -> bool {
        destination_kind(code).is_some()
    }

    fn code(&self) -> u8 {
        match self.kind {
            DestinationKind::Queue => 100,
            DestinationKind::Topic => 101,
            DestinationKind::TemporaryQueue => 102,
            DestinationKind::TemporaryTopic => 103,
        }
    }

    fn read_as(code: u8, reader: &mut Reader) -> Result<Self, CodecError> {
        let kind = destination_kind(code).ok_or(CodecError::UnexpectedType(code))?;
        Ok(Self { kind, name: Field::read(reader)? })
    }

    fn write_fields(&self, writer: &mut Writer) {
        self.name.write(writer);
    }
}

/// Gives an id the text form `connection:session:value`, in which the core keeps it.
macro_rules! text_form {
    ($($type:ty),+) => {$(
        impl $type {
            /// `None` unless `text` is exactly how some id displays.
            pub fn parse(text: &str) -> Option<Self> {
                let (rest, value) = text.rsplit_once(':')?;
                let (connection, session) = rest.rsplit_once(':')?;
                Some(Self { session: number(session)?, value: number(value)?, connection: connection.into() })
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}:{}:{}", self.connection, self.session, self.value)
            }
        }
    )+};
}

text_form!(ConsumerId, ProducerId);

/// Refuses `+1` and `01`, which would make two texts into one id.
fn number(text: &str) -> Option<i64> {
    let is_padded = text != "0" && text.trim_start_matches('-').starts_with(['+', '0']);
    text.parse().ok().filter(|_| !is_padded)
}
