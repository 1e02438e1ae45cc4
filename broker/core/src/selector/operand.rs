//! The values that a selector works on, with Java's arithmetic and Classic's rules for mixing types.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::error::{BYTES_MAX, NUMBER_BYTES_MAX};
use crate::message::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Char(u16),
    Text(Cow<'a, str>),
    /// Bytes, a list or a map, which have no order.
    Opaque(&'a Value),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy)]
pub enum Relation {
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Operand<'_> {
    pub fn borrowed(&self) -> Operand<'_> {
        if let Self::Text(text) = self { Operand::from(text.as_ref()) } else { self.clone() }
    }

    /// As a condition, in which anything but a boolean is false.
    pub fn truth(&self) -> Option<bool> {
        match self {
            Self::Null => None,
            value => Some(matches!(value, Self::Bool(true))),
        }
    }

    pub fn equals(&self, right: &Self, converts_strings: bool) -> Option<bool> {
        match (self, right) {
            (Self::Null, Self::Null) => Some(true),
            (Self::Null, _) => None,
            (Self::Text(left), Self::Text(right)) => Some(left == right),
            (Self::Opaque(left), Self::Opaque(right)) => Some(left == right),
            _ => Some(self.order(right, converts_strings) == Some(Ordering::Equal)),
        }
    }

    pub fn compare(&self, relation: Relation, right: &Self, converts_strings: bool) -> Option<bool> {
        if matches!((self, right), (Self::Null, _) | (_, Self::Null)) {
            return None;
        }
        Some(self.order(right, converts_strings).is_some_and(match relation {
            Relation::Less => Ordering::is_lt,
            Relation::AtMost => Ordering::is_le,
            Relation::Greater => Ordering::is_gt,
            Relation::AtLeast => Ordering::is_ge,
        }))
    }

    /// `None` if the types do not go together.
    fn order(&self, right: &Self, converts_strings: bool) -> Option<Ordering> {
        match (self, right) {
            (Self::Number(left), Self::Number(right)) => left.order(*right),
            (Self::Bool(left), Self::Bool(right)) => Some(left.cmp(right)),
            (Self::Char(left), Self::Char(right)) => Some(left.cmp(right)),
            (Self::Text(left), Self::Text(right)) => Some(java_text_order(left, right)),
            (Self::Text(left), _) if converts_strings => right.parse_alike(left)?.order(right, false),
            (_, Self::Text(right)) if converts_strings => self.order(&self.parse_alike(right)?, false),
            _ => None,
        }
    }

    /// Reads `text` as a value of this one's type.
    fn parse_alike(&self, text: &str) -> Option<Self> {
        Some(Self::Number(match self {
            Self::Bool(_) => return Some(Self::Bool(text.eq_ignore_ascii_case("true"))),
            _ if text.len() > NUMBER_BYTES_MAX => return None,
            Self::Number(Number::Byte(_)) => Number::Byte(text.parse().ok()?),
            Self::Number(Number::Short(_)) => Number::Short(text.parse().ok()?),
            Self::Number(Number::Int(_)) => Number::Int(text.parse().ok()?),
            Self::Number(Number::Long(_)) => Number::Long(text.parse().ok()?),
            Self::Number(Number::Float(_)) => Number::Float(text.trim().parse().ok()?),
            Self::Number(Number::Double(_)) => Number::Double(text.trim().parse().ok()?),
            _ => return None,
        }))
    }

    pub fn negate(self) -> Self {
        match self {
            Self::Number(Number::Float(value)) => Self::Number(Number::Float(-value)),
            Self::Number(number) => Self::Number(number.calculate(Arithmetic::Multiply, Number::Int(-1))),
            _ => Self::Null,
        }
    }

    pub fn calculate(self, operator: Arithmetic, right: &Self) -> Self {
        match (self, right) {
            (Self::Number(left), Self::Number(right)) => Self::Number(left.calculate(operator, *right)),
            (Self::Text(left), _) if operator == Arithmetic::Add => match right.printed() {
                // Without a limit, `s + s + ...` would multiply a large property.
                Some(right) if left.len() + right.len() <= BYTES_MAX => {
                    Self::Text((left.into_owned() + &right).into())
                }
                _ => Self::Null,
            },
            _ => Self::Null,
        }
    }

    fn printed(&self) -> Option<Cow<'_, str>> {
        let printed = match self {
            Self::Null | Self::Opaque(_) => return None,
            Self::Text(text) => return Some(Cow::Borrowed(text)),
            Self::Bool(value) => value.to_string(),
            Self::Char(unit) => String::from_utf16_lossy(&[*unit]),
            Self::Number(Number::Float(value)) => format!("{value:?}"),
            Self::Number(Number::Double(value)) => format!("{value:?}"),
            Self::Number(whole) => whole.whole()?.to_string(),
        };
        Some(printed.into())
    }
}

impl Number {
    fn whole(self) -> Option<i64> {
        match self {
            Self::Byte(value) => Some(value.into()),
            Self::Short(value) => Some(value.into()),
            Self::Int(value) => Some(value.into()),
            Self::Long(value) => Some(value),
            Self::Float(_) | Self::Double(_) => None,
        }
    }

    fn double(self) -> f64 {
        match self {
            Self::Byte(value) => value.into(),
            Self::Short(value) => value.into(),
            Self::Int(value) => value.into(),
            Self::Long(value) => value as f64,
            Self::Float(value) => value.into(),
            Self::Double(value) => value,
        }
    }

    fn order(self, right: Self) -> Option<Ordering> {
        use Number::{Byte, Double, Float, Short};
        let single =
            |number: Self| f64::from(number.whole().map_or(number.double() as f32, |whole| whole as f32));
        match (self, right) {
            (Byte(_), Byte(_) | Short(_)) | (Short(_), Short(_)) => Some(self.whole().cmp(&right.whole())),
            (_, Byte(_) | Short(_)) => None,
            (Double(_), _) | (_, Double(_)) => Some(java_order(self.double(), right.double())),
            (Float(_), _) | (_, Float(_)) => Some(java_order(single(self), single(right))),
            _ => Some(self.whole().cmp(&right.whole())),
        }
    }

    /// Integers wrap round, in 32 bits unless one is a long.
    fn calculate(self, operator: Arithmetic, right: Self) -> Self {
        use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
        let whole = |value: i64| match (self, right) {
            (Self::Long(_), _) | (_, Self::Long(_)) => Self::Long(value),
            _ => Self::Int(value as i32),
        };
        match (operator, self.whole().zip(right.whole())) {
            (Add, Some((left, right))) => whole(left.wrapping_add(right)),
            (Subtract, Some((left, right))) => whole(left.wrapping_sub(right)),
            (Multiply, Some((left, right))) => whole(left.wrapping_mul(right)),
            (Add, None) => Self::Double(self.double() + right.double()),
            (Subtract, None) => Self::Double(self.double() - right.double()),
            (Multiply, None) => Self::Double(self.double() * right.double()),
            (Divide, _) => Self::Double(self.double() / right.double()),
            (Remainder, _) => Self::Double(self.double() % right.double()),
        }
    }
}

/// `String.compareTo`, which orders by UTF-16 code units. A common start is passed over as bytes, which is far quicker.
fn java_text_order(left: &str, right: &str) -> Ordering {
    const BLOCK_BYTES: usize = 64;
    let blocks = left.as_bytes().chunks_exact(BLOCK_BYTES).zip(right.as_bytes().chunks_exact(BLOCK_BYTES));
    let common = blocks.take_while(|(left, right)| left == right).count() * BLOCK_BYTES;
    let start = (0..=common).rfind(|&at| left.is_char_boundary(at)).unwrap_or(0);
    left[start..].encode_utf16().cmp(right[start..].encode_utf16())
}

/// `Double.compare`: minus zero is below zero, and every NaN is the same value above infinity.
fn java_order(left: f64, right: f64) -> Ordering {
    if left.is_nan() || right.is_nan() { left.is_nan().cmp(&right.is_nan()) } else { left.total_cmp(&right) }
}

impl<'a> From<&'a Value> for Operand<'a> {
    fn from(value: &'a Value) -> Self {
        match *value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(value),
            Value::Byte(value) => Self::Number(Number::Byte(value)),
            Value::Short(value) => Self::Number(Number::Short(value)),
            Value::Int(value) => Self::Number(Number::Int(value)),
            Value::Long(value) => Self::Number(Number::Long(value)),
            Value::Float(value) => Self::Number(Number::Float(value)),
            Value::Double(value) => Self::Number(Number::Double(value)),
            Value::Char(unit) => Self::Char(unit),
            Value::Text(ref text) => Self::Text(text.into()),
            Value::Bytes(_) | Value::List(_) | Value::Map(_) => Self::Opaque(value),
        }
    }
}

impl<'a> From<&'a str> for Operand<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<bool> for Operand<'_> {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl<T: Into<Self>> From<Option<T>> for Operand<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
