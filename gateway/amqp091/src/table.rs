//! Field tables between the wire and the core's model.

use amq_protocol::types::{AMQPValue, FieldTable, MAX_SHORT_STRING_LENGTH, ShortString};
use ferrymq_core::message::{Properties, Value};

/// Cuts the text to what a short string holds.
pub(crate) fn short(text: &str) -> ShortString {
    let end = (0..=text.len().min(MAX_SHORT_STRING_LENGTH)).rfind(|&end| text.is_char_boundary(end));
    text[..end.unwrap_or(0)].into()
}

pub(crate) fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub(crate) fn table<'a>(entries: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(short(name), value);
    }
    table
}

pub(crate) fn from_table(table: &FieldTable) -> Properties {
    Properties(table.into_iter().map(|(name, value)| (name.to_string(), from_wire(value))).collect())
}

/// A timestamp becomes milliseconds, and a decimal a double.
pub(crate) fn from_wire(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(value) => Value::Bool(*value),
        AMQPValue::ShortShortInt(value) => Value::Byte(*value),
        AMQPValue::ShortShortUInt(value) => Value::Short((*value).into()),
        AMQPValue::ShortInt(value) => Value::Short(*value),
        AMQPValue::ShortUInt(value) => Value::Int((*value).into()),
        AMQPValue::LongInt(value) => Value::Int(*value),
        AMQPValue::LongUInt(value) => Value::Long((*value).into()),
        AMQPValue::LongLongInt(value) => Value::Long(*value),
        AMQPValue::Float(value) => Value::Float(*value),
        AMQPValue::Double(value) => Value::Double(*value),
        AMQPValue::DecimalValue(decimal) => {
            Value::Double(f64::from(decimal.value.cast_signed()) / 10f64.powi(decimal.scale.into()))
        }
        AMQPValue::Timestamp(seconds) => Value::Long(seconds.cast_signed().saturating_mul(1000)),
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::LongString(text) => String::from_utf8(text.as_bytes().to_vec())
            .map_or_else(|error| Value::Bytes(error.into_bytes().into()), Value::Text),
        AMQPValue::ByteArray(bytes) => Value::Bytes(bytes.as_slice().to_vec().into()),
        AMQPValue::FieldArray(values) => Value::List(values.as_slice().iter().map(from_wire).collect()),
        AMQPValue::FieldTable(table) => Value::Map(from_table(table)),
    }
}

pub(crate) fn to_wire(value: &Value) -> AMQPValue {
    match value {
        Value::Null => AMQPValue::Void,
        Value::Bool(value) => AMQPValue::Boolean(*value),
        Value::Byte(value) => AMQPValue::ShortShortInt(*value),
        Value::Short(value) => AMQPValue::ShortInt(*value),
        Value::Int(value) => AMQPValue::LongInt(*value),
        Value::Long(value) => AMQPValue::LongLongInt(*value),
        Value::Float(value) => AMQPValue::Float(*value),
        Value::Double(value) => AMQPValue::Double(*value),
        Value::Char(unit) => text(&String::from_utf16_lossy(&[*unit])),
        Value::Text(value) => text(value),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes[..].into()),
        Value::List(values) => AMQPValue::FieldArray(values.iter().map(to_wire).collect::<Vec<_>>().into()),
        Value::Map(entries) => AMQPValue::FieldTable(table(
            entries.0.iter().map(|(name, value)| (name.as_str(), to_wire(value))),
        )),
    }
}

/// Whether [`to_wire`] gives back what [`from_wire`] took.
pub(crate) fn survives(value: &AMQPValue) -> bool {
    match value {
        AMQPValue::ShortShortUInt(_)
        | AMQPValue::ShortUInt(_)
        | AMQPValue::LongUInt(_)
        | AMQPValue::DecimalValue(_)
        | AMQPValue::Timestamp(_) => false,
        AMQPValue::LongString(text) => std::str::from_utf8(text.as_bytes()).is_ok(),
        AMQPValue::FieldArray(values) => values.as_slice().iter().all(survives),
        AMQPValue::FieldTable(table) => table.inner().values().all(survives),
        _ => true,
    }
}
