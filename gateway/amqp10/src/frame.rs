//! Frames, to and from bytes.
//!
//! ```text
//! size (4, of the whole) | offset (1, of the body, in words) | type (1) | channel (2) | ... | performative | payload
//! ```
//!
//! A frame without a body keeps the connection alive.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use fe2o3_amqp_types::definitions::ConnectionError::FramingError;
use fe2o3_amqp_types::performatives::{Performative, Transfer};
use fe2o3_amqp_types::sasl::{SaslInit, SaslResponse};
use serde::Serialize;

use crate::Fault;
use crate::encoded::{Encoded, unsigned};

pub(crate) const AMQP_HEADER: [u8; 8] = *b"AMQP\0\x01\0\0";
pub(crate) const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\0\0";
/// The largest frame that the broker takes or sends.
pub(crate) const FRAME_BYTES_MAX: usize = 128 * 1024;
const HEAD_BYTES: usize = 8;
const AMQP: u8 = 0;
const SASL: u8 = 1;
/// No more is taken from the broker while this much is unwritten.
const OUTPUT_BYTES: usize = 256 * 1024;
/// No more is read from a peer that has left this much unread in answers alone.
const ANSWER_BYTES_MAX: usize = 1 << 20;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every frame is of the large kind")]
pub enum Frame {
    Empty,
    /// With its channel and its payload.
    Amqp(u16, Performative, Bytes),
    SaslInit(SaslInit),
    SaslResponse(SaslResponse),
}

/// Takes one frame, if it has all arrived.
pub fn decode(input: &mut BytesMut, bytes_max: usize) -> Result<Option<Frame>, Fault> {
    let Some(&head) = input.first_chunk::<HEAD_BYTES>() else { return Ok(None) };
    let (size, offset) = (unsigned(&head[..4]) as usize, 4 * usize::from(head[4]));
    if size > bytes_max {
        return Err(Fault::new(FramingError, format!("a frame has {size} bytes; the limit is {bytes_max}")));
    }
    if !(HEAD_BYTES..=size).contains(&offset) || head[5] > SASL {
        return Err(Fault::new(FramingError, "a frame's header is malformed"));
    }
    if input.len() < size {
        return Ok(None);
    }
    let frame = input.split_to(size).freeze();
    let mut rest = &frame[offset..];
    if rest.is_empty() {
        return Ok(Some(Frame::Empty));
    }
    let body = Encoded::take(&mut rest)?;
    Ok(Some(match head[5] {
        AMQP => Frame::Amqp(unsigned(&head[6..]) as u16, body.decode()?, frame.slice(size - rest.len()..)),
        _ if body.is_described_as(0x43, "amqp:sasl-response:list") => Frame::SaslResponse(body.decode()?),
        _ => Frame::SaslInit(body.decode()?),
    }))
}

/// Appends the encoding of one of the specification's types.
pub(crate) fn encode(output: &mut Vec<u8>, value: &impl Serialize) {
    value
        .serialize(&mut serde_amqp::ser::Serializer::new(output))
        .expect("what the broker sends has an encoding");
}

/// What waits to be written.
#[derive(Default)]
pub(crate) struct Output {
    bytes: BytesMut,
    body: Vec<u8>,
    /// The bytes of frames other than transfers since there was last room.
    answers: usize,
}

impl Output {
    pub fn header(&mut self, header: [u8; 8]) {
        self.bytes.put_slice(&header);
    }

    pub fn empty(&mut self) {
        self.body.clear();
        self.put(AMQP, 0, 0);
    }

    pub fn sasl(&mut self, body: &impl Serialize) {
        self.prepare(body);
        self.put(SASL, 0, 0);
    }

    pub fn frame(&mut self, channel: u16, performative: &impl Serialize) {
        self.prepare(performative);
        self.put(AMQP, channel, 0);
        self.answers += HEAD_BYTES + self.body.len();
    }

    /// Writes one frame with as much of the payload as fits.
    pub fn transfer(
        &mut self,
        channel: u16,
        transfer: &mut Transfer,
        payload: &mut impl Buf,
        bytes_max: usize,
    ) {
        transfer.more = false;
        self.prepare(transfer);
        if HEAD_BYTES + self.body.len() + payload.remaining() > bytes_max {
            transfer.more = true;
            self.prepare(transfer);
        }
        let count = payload.remaining().min(bytes_max - HEAD_BYTES - self.body.len());
        self.put(AMQP, channel, count);
        self.bytes.put(payload.take(count));
    }

    fn prepare(&mut self, body: &impl Serialize) {
        self.body.clear();
        encode(&mut self.body, body);
    }

    fn put(&mut self, kind: u8, channel: u16, payload_bytes: usize) {
        self.bytes.put_u32((HEAD_BYTES + self.body.len() + payload_bytes) as u32);
        self.bytes.put_slice(&[2, kind]);
        self.bytes.put_u16(channel);
        self.bytes.put_slice(&self.body);
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.bytes
    }

    pub fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if self.has_room() {
            self.answers = 0;
        }
        // One large message does not keep its room for ever.
        if self.bytes.is_empty() && self.bytes.try_reclaim(4 * OUTPUT_BYTES) {
            self.bytes = BytesMut::new();
        }
    }

    pub fn has_room(&self) -> bool {
        self.bytes.len() < OUTPUT_BYTES
    }

    pub fn is_clogged(&self) -> bool {
        self.answers > ANSWER_BYTES_MAX
    }
}
