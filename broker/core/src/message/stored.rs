//! A message as bytes: how it is sealed for storage, where its pieces are found, and how it is opened again.
//!
//! Sealing and opening are the costly steps, so they run on connections' threads and not in the core's.

use bytes::{Buf, Bytes};
use ferrymq_proto::message as pb;
use prost::Message as _;

use super::{Amendment, Extras, Head, Message};
use crate::Sequence;

/// A logged message is cut into pieces of this size, stored under consecutive numbers. Part of the stored format.
pub(crate) const PIECE_BYTES: usize = 256 * 1024;

/// The limit on a message's headers and properties, as stored. The core reads them, so they must stay small.
pub const HEAD_BYTES_MAX: usize = 1 << 20;

/// Stored bytes passed their checksum, yet are not what this version writes.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("stored data cannot be decoded: {0}")]
    Decode(#[from] prost::DecodeError),
    #[error("stored data holds an unknown or missing {0}; if a newer version wrote it, run that version")]
    Unknown(&'static str),
    #[error("stored data is of {0}")]
    Level(#[from] ferrymq_proto::UnknownLevel),
    #[error("cannot read the checkpoint: {0}")]
    Read(#[from] std::io::Error),
}

impl From<prost::UnknownEnumValue> for FormatError {
    fn from(_: prost::UnknownEnumValue) -> Self {
        Self::Unknown("enumeration value")
    }
}

/// A message ready to be sent: its head, for routing, and the bytes to store.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub(crate) head: Head,
    pub(crate) stored: Bytes,
    /// What [`HEAD_BYTES_MAX`] counts. Extras do not: the core never reads them, and they may hold a body.
    pub(crate) head_bytes: usize,
    pub(crate) mandatory: bool,
    pub(crate) returnable: bool,
    pub(crate) number: Option<u16>,
}

impl Envelope {
    pub fn seal(message: Message) -> Self {
        let head = message.head.clone().detach();
        let unread_bytes = message.body.len() + message.head.extras.as_ref().map_or(0, Extras::size);
        let stored = message.encode();
        Self {
            head,
            head_bytes: stored.len() - unread_bytes,
            stored,
            mandatory: false,
            returnable: false,
            number: None,
        }
    }

    /// Makes any further send of this number in its [session](crate::session) a repeat, until the number is released.
    pub fn numbered(self, number: u16) -> Self {
        Self { number: Some(number), ..self }
    }

    /// Asks for a refusal, rather than a new queue or a silent drop, if no queue or subscription would take it.
    pub fn mandatory(self) -> Self {
        Self { mandatory: true, ..self }
    }

    /// The same, except that such a refusal does not fail its transaction.
    pub fn returnable(self) -> Self {
        Self { returnable: true, ..self.mandatory() }
    }

    /// What [`Message::decode`] reads.
    pub fn into_bytes(self) -> Bytes {
        self.stored
    }

    /// The size that limits count: head and body, as stored.
    pub fn size(&self) -> usize {
        self.stored.len()
    }
}

/// Which store holds a message's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// The log, in pieces.
    Log,
    /// The master's scratch store, whole.
    Scratch,
}

/// Where one copy of a message is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locator {
    pub home: Home,
    pub size: u32,
    pub(crate) body: Sequence,
    /// Applied in this order.
    pub(crate) amendments: [Option<Sequence>; 2],
}

impl Locator {
    /// The bodies to read from [`Self::home`], in the order that [`Self::open`] takes them.
    pub fn ids(&self) -> impl Iterator<Item = u64> + use<> {
        let pieces = if self.home == Home::Log { Self::pieces(self.size) } else { 1 };
        (self.body.0..self.body.0 + pieces).chain(self.amendments.into_iter().flatten().map(|id| id.0))
    }

    pub(crate) fn pieces(size: u32) -> u64 {
        u64::from(size).div_ceil(PIECE_BYTES as u64)
    }

    pub fn open(&self, mut bodies: Vec<Bytes>) -> Result<Message, FormatError> {
        let amendments =
            bodies.split_off(bodies.len().saturating_sub(self.amendments.iter().flatten().count()));
        let mut message =
            Message::decode(if bodies.len() == 1 { bodies.swap_remove(0) } else { bodies.concat().into() })?;
        for bytes in amendments {
            Amendment::try_from(pb::Amendment::decode(bytes)?)?.apply(&mut message.head);
        }
        Ok(message)
    }
}

impl Extras {
    fn size(&self) -> usize {
        let (Self::OpenWire(bytes) | Self::Amqp091(bytes) | Self::Amqp10(bytes) | Self::Mqtt(bytes)) = self;
        bytes.len()
    }
}

impl Message {
    /// Whether an amendment may hold the whole head of this message, which is stored in `stored_bytes`. An amendment
    /// is never cut into pieces, so a message with a larger head is copied instead.
    pub(crate) fn head_fits_amendment(&self, stored_bytes: u32) -> bool {
        (stored_bytes as usize).saturating_sub(self.body.len()) <= PIECE_BYTES
    }

    pub fn encode(self) -> Bytes {
        let head = pb::Head::from(self.head);
        let length = head.encoded_len();
        let mut stored = Vec::with_capacity(prost::length_delimiter_len(length) + length + self.body.len());
        head.encode_length_delimited(&mut stored).expect("a Vec grows as needed");
        stored.extend_from_slice(&self.body);
        stored.into()
    }

    pub fn decode(mut stored: Bytes) -> Result<Self, FormatError> {
        let length = prost::decode_length_delimiter(&mut stored)?;
        if length > stored.remaining() {
            return Err(FormatError::Unknown("message head"));
        }
        Ok(Self { head: Head::decode(stored.split_to(length))?, body: stored })
    }
}

impl Head {
    /// What routing needs, with nothing that points into the message's buffer: keeping it does not keep the body.
    pub(crate) fn detach(mut self) -> Self {
        self.extras = None;
        self.properties.0.iter_mut().for_each(|(_, value)| value.detach());
        self
    }

    pub(crate) fn encode(self) -> Bytes {
        pb::Head::from(self).encode_to_vec().into()
    }

    pub(crate) fn decode(bytes: Bytes) -> Result<Self, FormatError> {
        pb::Head::decode(bytes)?.try_into()
    }
}

impl super::Value {
    fn detach(&mut self) {
        match self {
            Self::Bytes(bytes) => *bytes = Bytes::copy_from_slice(bytes),
            Self::List(values) => values.iter_mut().for_each(Self::detach),
            Self::Map(entries) => entries.0.iter_mut().for_each(|(_, value)| value.detach()),
            _ => {}
        }
    }
}

impl Amendment {
    pub fn encode(self) -> Bytes {
        pb::Amendment::from(self).encode_to_vec().into()
    }
}
