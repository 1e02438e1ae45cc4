//! Maps of typed values: a message's properties, the options in a greeting, and the body of a map message.

use bytes::{BufMut, Bytes};
use ferrymq_core::message::{Properties, VALUE_DEPTH_MAX, Value};

use super::CodecError;
use super::reader::Reader;
use super::writer::short_text;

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

pub fn decode(bytes: &Bytes) -> Result<Properties, CodecError> {
    if bytes.is_empty() {
        return Ok(Properties::default());
    }
    read_map(&mut Reader::new(bytes, None), 0)
}

pub fn encode(properties: &Properties) -> Bytes {
    let mut output = Vec::with_capacity(64 * properties.0.len());
    write_map(properties, &mut output);
    output.into()
}

/// A negative count stands for a null map, which is read as an empty one.
fn read_count(reader: &mut Reader, depth: usize) -> Result<i32, CodecError> {
    if depth > VALUE_DEPTH_MAX {
        return Err(CodecError::TooDeep(VALUE_DEPTH_MAX));
    }
    reader.fixed().map(i32::from_be_bytes)
}

fn read_map(reader: &mut Reader, depth: usize) -> Result<Properties, CodecError> {
    (0..read_count(reader, depth)?)
        .map(|_| Ok((reader.short_text()?.into_owned(), read_value(reader, depth)?)))
        .collect::<Result<_, _>>()
        .map(Properties)
}

fn read_value(reader: &mut Reader, depth: usize) -> Result<Value, CodecError> {
    reader.count_value()?;
    Ok(match reader.byte()? {
        NULL => Value::Null,
        BOOL => Value::Bool(reader.flag()?),
        BYTE => Value::Byte(i8::from_be_bytes(reader.fixed()?)),
        CHAR => Value::Char(u16::from_be_bytes(reader.fixed()?)),
        SHORT => Value::Short(i16::from_be_bytes(reader.fixed()?)),
        INT => Value::Int(i32::from_be_bytes(reader.fixed()?)),
        LONG => Value::Long(i64::from_be_bytes(reader.fixed()?)),
        DOUBLE => Value::Double(f64::from_be_bytes(reader.fixed()?)),
        FLOAT => Value::Float(f32::from_be_bytes(reader.fixed()?)),
        TEXT => Value::Text(reader.short_text()?.into_owned()),
        BYTES => Value::Bytes(reader.bytes()?),
        MAP => Value::Map(read_map(reader, depth + 1)?),
        LIST => {
            let values = (0..read_count(reader, depth + 1)?).map(|_| read_value(reader, depth + 1));
            Value::List(values.collect::<Result<_, _>>()?)
        }
        LONG_TEXT => {
            let length = reader.length()?;
            Value::Text(reader.text(length)?.into_owned())
        }
        code => return Err(CodecError::UnexpectedType(code)),
    })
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
