//! Typed values and text as ActiveMQ clients write them: in properties, and in the bodies of map and stream messages.
//!
//! No input causes a panic, and byte values are slices of it.

use std::borrow::Cow;

use bytes::{BufMut, Bytes};

use super::{Properties, VALUE_DEPTH_MAX, Value};

const NULL: u8 = 0;
const BOOL: u8 = 1;
const BYTE: u8 = 2;
const CHAR: u8 = 3;
const SHORT: u8 = 4;
const INT: u8 = 5;
const LONG: u8 = 6;
const DOUBLE: u8 = 7;
const FLOAT: u8 = 8;
const TEXT: u8 = 9;
const BYTES: u8 = 10;
const MAP: u8 = 11;
const LIST: u8 = 12;
const LONG_TEXT: u8 = 13;

/// Where Java changes to [`LONG_TEXT`].
const LONG_TEXT_BYTES_MIN: usize = 8191;
/// Decoded values are far larger than their shortest encoding, so the size of the input does not bound them enough.
pub const VALUES_MAX: usize = 65_536;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JavaError {
    #[error("the data ends in the middle of a value")]
    Truncated,
    #[error("the value type {0} is unknown")]
    UnknownType(u8),
    #[error("values are nested more than {VALUE_DEPTH_MAX} deep")]
    TooDeep,
    #[error("there are more than {VALUES_MAX} values")]
    TooMany,
    #[error("its text is malformed, and mending it could pass the broker's limit on a message")]
    TooMuchText,
}

pub fn decode_map(bytes: &Bytes) -> Result<Properties, JavaError> {
    decode_map_within(bytes, usize::MAX)
}

pub(super) fn decode_map_within(bytes: &Bytes, text_bytes_max: usize) -> Result<Properties, JavaError> {
    if bytes.is_empty() { Ok(Properties::default()) } else { Reader::new(bytes, text_bytes_max).map(0) }
}

pub fn encode_map(properties: &Properties) -> Bytes {
    let mut output = Vec::with_capacity(64 * properties.0.len());
    write_map(properties, &mut output);
    output.into()
}

pub(super) fn decode_stream(bytes: &Bytes, text_bytes_max: usize) -> Result<Vec<Value>, JavaError> {
    let mut reader = Reader::new(bytes, text_bytes_max);
    std::iter::from_fn(|| (!reader.rest.is_empty()).then(|| reader.value(0))).collect()
}

pub(super) fn encode_stream(values: &[Value]) -> Bytes {
    let mut output = Vec::new();
    values.iter().for_each(|value| write_value(value, &mut output));
    output.into()
}

/// The body of a text message. `None` is Java's null.
pub(super) fn decode_text(bytes: &Bytes, text_bytes_max: usize) -> Result<Option<String>, JavaError> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let mut reader = Reader::new(bytes, text_bytes_max);
    usize::try_from(i32::from_be_bytes(reader.fixed()?)).ok().map(|length| reader.text(length)).transpose()
}

/// The body of a text message.
pub fn encode_text(text: &str) -> Bytes {
    let bytes = simd_cesu8::mutf8::encode(text);
    [&(bytes.len() as u32).to_be_bytes(), &*bytes].concat().into()
}

/// `text` in modified UTF-8, cut at a character to fit a 16-bit length.
pub fn short_text(text: &str) -> Cow<'_, [u8]> {
    let bytes = simd_cesu8::mutf8::encode(text);
    if u16::try_from(bytes.len()).is_ok() {
        return bytes;
    }
    let mut length = 0;
    let end = text.find(|character: char| {
        length += simd_cesu8::mutf8::encode(character.encode_utf8(&mut [0; 4])).len();
        length > u16::MAX.into()
    });
    simd_cesu8::mutf8::encode(&text[..end.unwrap_or(text.len())])
}

struct Reader<'a> {
    whole: &'a Bytes,
    rest: &'a [u8],
    values: usize,
    /// How much more text may be decoded.
    text_room: usize,
}

impl<'a> Reader<'a> {
    fn new(whole: &'a Bytes, text_room: usize) -> Self {
        Self { whole, rest: whole, values: 0, text_room }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], JavaError> {
        self.rest.split_off(..length).ok_or(JavaError::Truncated)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], JavaError> {
        self.take(N)?.try_into().map_err(|_| JavaError::Truncated)
    }

    /// Half a surrogate pair, which Java allows and Rust does not, becomes U+FFFD.
    fn text(&mut self, length: usize) -> Result<String, JavaError> {
        let bytes = self.take(length)?;
        // Only malformed text grows, and at most to three times its size.
        let text = if length.saturating_mul(3) <= self.text_room {
            simd_cesu8::mutf8::decode_lossy(bytes)
        } else {
            simd_cesu8::mutf8::decode(bytes).map_err(|_| JavaError::TooMuchText)?
        };
        self.text_room = self.text_room.saturating_sub(text.len());
        Ok(text.into_owned())
    }

    fn short_text(&mut self) -> Result<String, JavaError> {
        let length = u16::from_be_bytes(self.fixed()?);
        self.text(length.into())
    }

    /// A negative count stands for a null map, which is read as an empty one.
    fn count(&mut self, depth: usize) -> Result<i32, JavaError> {
        if depth > VALUE_DEPTH_MAX { Err(JavaError::TooDeep) } else { self.fixed().map(i32::from_be_bytes) }
    }

    fn map(&mut self, depth: usize) -> Result<Properties, JavaError> {
        let entries = (0..self.count(depth)?).map(|_| Ok((self.short_text()?, self.value(depth)?)));
        entries.collect::<Result<_, _>>().map(Properties)
    }

    fn value(&mut self, depth: usize) -> Result<Value, JavaError> {
        self.values += 1;
        if self.values > VALUES_MAX {
            return Err(JavaError::TooMany);
        }
        Ok(match u8::from_be_bytes(self.fixed()?) {
            NULL => Value::Null,
            BOOL => Value::Bool(self.fixed()? != [0]),
            BYTE => Value::Byte(i8::from_be_bytes(self.fixed()?)),
            CHAR => Value::Char(u16::from_be_bytes(self.fixed()?)),
            SHORT => Value::Short(i16::from_be_bytes(self.fixed()?)),
            INT => Value::Int(i32::from_be_bytes(self.fixed()?)),
            LONG => Value::Long(i64::from_be_bytes(self.fixed()?)),
            DOUBLE => Value::Double(f64::from_be_bytes(self.fixed()?)),
            FLOAT => Value::Float(f32::from_be_bytes(self.fixed()?)),
            TEXT => Value::Text(self.short_text()?),
            BYTES => {
                let length = u32::from_be_bytes(self.fixed()?);
                Value::Bytes(self.whole.slice_ref(self.take(length as usize)?))
            }
            MAP => Value::Map(self.map(depth + 1)?),
            LIST => {
                let values = (0..self.count(depth + 1)?).map(|_| self.value(depth + 1));
                Value::List(values.collect::<Result<_, _>>()?)
            }
            LONG_TEXT => {
                let length = u32::from_be_bytes(self.fixed()?);
                Value::Text(self.text(length as usize)?)
            }
            code => return Err(JavaError::UnknownType(code)),
        })
    }
}

fn write_map(properties: &Properties, output: &mut Vec<u8>) {
    output.put_u32(properties.0.len() as u32);
    for (name, value) in &properties.0 {
        let name = short_text(name);
        output.put_u16(name.len() as u16);
        output.put_slice(&name);
        write_value(value, output);
    }
}

fn write_value(value: &Value, output: &mut Vec<u8>) {
    let mut put = |code, bytes: &[u8]| {
        output.put_u8(code);
        output.put_slice(bytes);
    };
    match value {
        Value::Null => put(NULL, &[]),
        Value::Bool(value) => put(BOOL, &[u8::from(*value)]),
        Value::Byte(value) => put(BYTE, &value.to_be_bytes()),
        Value::Char(value) => put(CHAR, &value.to_be_bytes()),
        Value::Short(value) => put(SHORT, &value.to_be_bytes()),
        Value::Int(value) => put(INT, &value.to_be_bytes()),
        Value::Long(value) => put(LONG, &value.to_be_bytes()),
        Value::Double(value) => put(DOUBLE, &value.to_be_bytes()),
        Value::Float(value) => put(FLOAT, &value.to_be_bytes()),
        Value::Text(text) => {
            let bytes = simd_cesu8::mutf8::encode(text);
            if bytes.len() < LONG_TEXT_BYTES_MIN {
                put(TEXT, &(bytes.len() as u16).to_be_bytes());
            } else {
                put(LONG_TEXT, &(bytes.len() as u32).to_be_bytes());
            }
            output.put_slice(&bytes);
        }
        Value::Bytes(bytes) => {
            put(BYTES, &(bytes.len() as u32).to_be_bytes());
            output.put_slice(bytes);
        }
        Value::Map(entries) => {
            put(MAP, &[]);
            write_map(entries, output);
        }
        Value::List(values) => {
            put(LIST, &(values.len() as u32).to_be_bytes());
            values.iter().for_each(|value| write_value(value, output));
        }
    }
}
