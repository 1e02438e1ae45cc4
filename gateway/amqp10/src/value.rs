//! Typed values between AMQP and the core's model, as `docs/mapping.md` states.

use bytes::Bytes;
use fe2o3_amqp_types::messaging::MessageId;
use ferrymq_core::Refusal;
use ferrymq_core::message::java::VALUES_MAX;
use ferrymq_core::message::{Properties, VALUE_DEPTH_MAX, Value};
use serde_amqp::Value as Wire;
use serde_amqp::primitives::Binary;

use crate::Fault;
use crate::encoded::{Encoded, Shape, unsigned};

const UUID_ID: &str = "ID:AMQP_UUID:";
const NUMBER_ID: &str = "ID:AMQP_ULONG:";
const BINARY_ID: &str = "ID:AMQP_BINARY:";

/// OpenWire can carry any text of this size as a name or a header.
const NAME_BYTES_MAX: usize = i16::MAX as usize;

pub(crate) fn check_name(what: &str, text: &str) -> Result<(), Fault> {
    if text.len() > NAME_BYTES_MAX {
        let text = format!("{what} has {} bytes; the limit is {NAME_BYTES_MAX}", text.len());
        return Err(Refusal::OverLimit(text).into());
    }
    Ok(())
}

/// Reads values within the model's limits, which count all that one reader has read.
#[derive(Default)]
pub(crate) struct Reader {
    values: usize,
}

impl Reader {
    /// A descriptor is passed over.
    pub fn read(&mut self, encoded: Encoded, depth: usize) -> Result<Value, Fault> {
        self.values += 1;
        if self.values > VALUES_MAX {
            return Err(Fault::undecodable(format!("there are more than {VALUES_MAX} values")));
        }
        match encoded.shape() {
            Shape::Scalar => scalar(encoded),
            _ if depth >= VALUE_DEPTH_MAX => {
                Err(Fault::undecodable(format!("a property is nested more than {VALUE_DEPTH_MAX} deep")))
            }
            Shape::Map => self.map(encoded, depth + 1).map(Value::Map),
            Shape::List | Shape::Array => encoded
                .items()?
                .map(|item| self.read(item?, depth + 1))
                .collect::<Result<_, _>>()
                .map(Value::List),
        }
    }

    /// A key that is not text is written as in JSON.
    pub fn map(&mut self, encoded: Encoded, depth: usize) -> Result<Properties, Fault> {
        let entries = encoded.entries()?.into_iter().map(|(key, value)| {
            let name = match key.text() {
                Some(name) => name.to_owned(),
                None if key.shape() != Shape::Scalar => {
                    return Err(Fault::undecodable("a key is a list or a map"));
                }
                None => scalar(key)?.into_json().to_string().trim_matches('"').to_owned(),
            };
            check_name("the name of a property", &name)?;
            Ok((name, self.read(value, depth)?))
        });
        entries.collect::<Result<_, _>>().map(Properties)
    }
}

fn scalar(encoded: Encoded) -> Result<Value, Fault> {
    let bytes = encoded.payload;
    let bits = || unsigned(bytes);
    Ok(match encoded.code {
        0x40 => Value::Null,
        0x41 => Value::Bool(true),
        0x42 | 0x56 => Value::Bool(bits() != 0),
        0x51 => Value::Byte(bits() as i8),
        0x50 | 0x61 => Value::Short(bits() as i16),
        0x54 => Value::Int((bits() as i8).into()),
        0x60 | 0x71 => Value::Int(bits() as i32),
        0x55 => Value::Long((bits() as i8).into()),
        0x81 | 0x83 => Value::Long(bits().cast_signed()),
        0x43 | 0x44 | 0x52 | 0x53 | 0x70 | 0x80 => {
            i64::try_from(bits()).map_or(Value::Double(bits() as f64), Value::Long)
        }
        0x72 => Value::Float(f32::from_bits(bits() as u32)),
        0x82 => Value::Double(f64::from_bits(bits())),
        0x73 => match (u16::try_from(bits()), char::from_u32(bits() as u32)) {
            (Ok(unit), _) => Value::Char(unit),
            (_, letter) => Value::Text(letter.unwrap_or(char::REPLACEMENT_CHARACTER).into()),
        },
        0x98 => Value::Text(uuid_text(bytes)),
        0xa1 | 0xb1 | 0xa3 | 0xb3 => {
            encoded.text().ok_or_else(|| Fault::undecodable("a string is not UTF-8"))?.into()
        }
        // Binaries, and decimals.
        _ => Value::Bytes(Bytes::copy_from_slice(bytes)),
    })
}

pub(crate) fn to_wire(value: &Value) -> Wire {
    match value {
        Value::Null => Wire::Null,
        Value::Bool(value) => Wire::Bool(*value),
        Value::Byte(value) => Wire::Byte(*value),
        Value::Short(value) => Wire::Short(*value),
        Value::Int(value) => Wire::Int(*value),
        Value::Long(value) => Wire::Long(*value),
        Value::Float(value) => Wire::Float((*value).into()),
        Value::Double(value) => Wire::Double((*value).into()),
        Value::Char(unit) => {
            Wire::Char(char::from_u32((*unit).into()).unwrap_or(char::REPLACEMENT_CHARACTER))
        }
        Value::Text(text) => Wire::String(text.clone()),
        Value::Bytes(bytes) => Wire::Binary(Binary::from(bytes.to_vec())),
        Value::List(values) => Wire::List(values.iter().map(to_wire).collect()),
        Value::Map(entries) => Wire::Map(
            entries.0.iter().map(|(name, value)| (Wire::String(name.clone()), to_wire(value))).collect(),
        ),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok()).collect()
}

fn uuid_text(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-")
}

/// As JMS applications see it, so that a reply's correlation id finds its way back to the type.
pub(crate) fn id_text(id: &MessageId) -> String {
    match id {
        MessageId::String(text) => text.clone(),
        MessageId::Ulong(number) => format!("{NUMBER_ID}{number}"),
        MessageId::Uuid(uuid) => format!("{UUID_ID}{}", uuid_text(uuid.as_inner())),
        MessageId::Binary(bytes) => format!("{BINARY_ID}{}", hex(bytes).to_uppercase()),
    }
}

pub(crate) fn id_from_text(text: String) -> MessageId {
    let typed = || {
        if let Some(uuid) = text.strip_prefix(UUID_ID) {
            Some(MessageId::Uuid(<[u8; 16]>::try_from(unhex(&uuid.replace('-', ""))?).ok()?.into()))
        } else if let Some(bytes) = text.strip_prefix(BINARY_ID) {
            Some(MessageId::Binary(Binary::from(unhex(bytes)?)))
        } else {
            text.strip_prefix(NUMBER_ID)?.parse().ok().map(MessageId::Ulong)
        }
    };
    typed().unwrap_or(MessageId::String(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_models_values_come_back_as_they_were() {
        let numbers = [Value::Byte(-1), Value::Short(-2), Value::Int(-3), Value::Int(-300), Value::Long(-4)];
        let others =
            [Value::Long(i64::MIN), Value::Float(0.1), Value::Double(0.2), Value::Char(0x8ba2), "🚢".into()];
        let map =
            Properties(vec![("no".into(), Value::Bool(false)), ("raw".into(), Value::Bytes("\0".into()))]);
        let value =
            Value::List([&numbers[..], &others, &[Value::Null, Value::Bool(true), Value::Map(map)]].concat());
        let bytes = serde_amqp::to_vec(&to_wire(&value)).unwrap();
        assert_eq!(Reader::default().read(Encoded::take(&mut &bytes[..]).unwrap(), 0), Ok(value));
    }

    #[test]
    fn an_id_keeps_its_type_by_way_of_text() {
        for (id, text) in [
            (MessageId::Ulong(42), "ID:AMQP_ULONG:42"),
            (MessageId::Uuid([0xab; 16].into()), "ID:AMQP_UUID:abababab-abab-abab-abab-abababababab"),
            (MessageId::Binary(Binary::from(vec![0, 0xff])), "ID:AMQP_BINARY:00FF"),
            (MessageId::String("ID:AMQP_BINARY:é0".into()), "ID:AMQP_BINARY:é0"),
        ] {
            assert_eq!((id_text(&id), id_from_text(text.into())), (text.into(), id));
        }
    }
}
