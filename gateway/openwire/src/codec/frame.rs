//! Cuts a byte stream into frames and joins frames into one. Owns the marshal cache of each direction.

use bytes::{Buf, Bytes, BytesMut};

use super::cache::{ReadCache, WriteCache};
use super::field::{Field, Object, Reader, Writer};
use super::{CodecError, Command, MessageStart, Output};

pub(crate) const SIZE_BYTES: usize = 4;
/// A frame over this size takes the buffer with it, so that one large message does not enlarge it for good.
const LARGE_FRAME_BYTES: usize = 256 * 1024;

/// How frames are encoded. The default, loose and uncached, is that of the greeting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub tight: bool,
    /// `None` turns the marshal cache off.
    pub cache_slots: Option<usize>,
}

pub struct Decoder {
    tight: bool,
    cache: Option<ReadCache>,
    frame_bytes_max: usize,
}

impl Decoder {
    pub fn new(format: Format, frame_bytes_max: usize) -> Self {
        Self { tight: format.tight, cache: format.cache_slots.map(ReadCache::new), frame_bytes_max }
    }

    pub fn set_frame_bytes_max(&mut self, frame_bytes_max: usize) {
        self.frame_bytes_max = frame_bytes_max;
    }

    /// Takes one command off the front of `input`. If it is not all there, makes room for the rest.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Command>, CodecError> {
        self.decode_object(input)
    }

    pub(super) fn decode_object<T: Object>(&mut self, input: &mut BytesMut) -> Result<Option<T>, CodecError> {
        let Some(size) = input.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) else {
            return Ok(None);
        };
        if size > self.frame_bytes_max {
            return Err(CodecError::FrameTooLarge { size, limit: self.frame_bytes_max });
        }
        if input.len() - SIZE_BYTES < size {
            input.reserve(SIZE_BYTES + size - input.len());
            return Ok(None);
        }
        input.advance(SIZE_BYTES);
        let frame = input.split_to(size).freeze();
        if size > LARGE_FRAME_BYTES && input.len() < LARGE_FRAME_BYTES {
            *input = BytesMut::from(&input[..]);
        }
        self.read(&frame).map(Some)
    }

    /// Reads the beginning of a message's frame, from its type on, so that the rest can be skipped.
    pub(crate) fn decode_start(&mut self, start: &Bytes) -> Result<MessageStart, CodecError> {
        MessageStart::read(&mut self.open(start)?.1)
    }

    fn open<'a>(&'a mut self, frame: &'a Bytes) -> Result<(u8, Reader<'a>), CodecError> {
        let mut reader = Reader::new(frame, self.cache.as_mut());
        let code = reader.byte()?;
        if self.tight {
            reader.tighten()?;
        }
        Ok((code, reader))
    }

    fn read<T: Object>(&mut self, frame: &Bytes) -> Result<T, CodecError> {
        let (code, mut reader) = self.open(frame)?;
        let object = T::read_as(code, &mut reader)?;
        reader.finish()?;
        Ok(object)
    }
}

pub struct Encoder(Writer);

impl Encoder {
    pub fn new(format: Format) -> Self {
        Self(Writer::new(format.tight, format.cache_slots.map(WriteCache::new)))
    }

    /// Frames must reach the peer in the order they were encoded. A string field is cut at 65,535 bytes.
    pub fn encode(&mut self, command: &Command, output: &mut Output) {
        self.0.frame(command, output);
    }
}

/// A whole frame that depends on no negotiation and no earlier frame.
pub(crate) fn encode_alone(object: &impl Object) -> Bytes {
    let mut output = Output::default();
    Writer::default().frame(object, &mut output);
    output.copy_to_bytes(output.remaining())
}

/// Reads what [`encode_alone`] wrote.
pub(crate) fn decode_alone<T: Object>(mut frame: Bytes) -> Result<T, CodecError> {
    frame.try_get_u32().map_err(|_| CodecError::Truncated)?;
    Decoder::new(Format::default(), frame.len()).read(&frame)
}
