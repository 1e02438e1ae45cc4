//! Measures the tables in a frame before it is parsed, since the parser recurses as deep as a peer likes.

use amq_protocol::types::AMQPType;
use ferrymq_core::message::VALUE_DEPTH_MAX;
use ferrymq_core::message::java::VALUES_MAX;

use crate::exception::{Code, Exception, MethodId};

/// The bytes of a content header before its property flags.
const HEADER_START: usize = 12;
const CONTENT_TYPE: u16 = 1 << 15;
const CONTENT_ENCODING: u16 = 1 << 14;
const HEADERS: u16 = 1 << 13;

enum Fault {
    Malformed,
    TooDeep,
    TooMany,
}

struct Walk<'a> {
    rest: &'a [u8],
}

impl<'a> Walk<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        self.rest.split_off(..count).ok_or(Fault::Malformed)
    }

    fn number(&mut self, width: usize) -> Result<usize, Fault> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Takes something that starts with its length, in `width` bytes.
    fn sized(&mut self, width: usize) -> Result<&'a [u8], Fault> {
        let length = self.number(width)?;
        self.take(length)
    }

    /// Passes a table, or an array if it is not `named`.
    fn values(&mut self, named: bool, depth: usize, count: &mut usize) -> Result<(), Fault> {
        if depth > VALUE_DEPTH_MAX {
            return Err(Fault::TooDeep);
        }
        let mut inner = Walk { rest: self.sized(4)? };
        while !inner.rest.is_empty() {
            *count += 1;
            if *count > VALUES_MAX {
                return Err(Fault::TooMany);
            }
            if named {
                inner.sized(1)?;
            }
            let width = match AMQPType::from_id(inner.take(1)?[0].into()).ok_or(Fault::Malformed)? {
                AMQPType::Void => 0,
                AMQPType::Boolean | AMQPType::ShortShortInt | AMQPType::ShortShortUInt => 1,
                AMQPType::ShortInt | AMQPType::ShortUInt => 2,
                AMQPType::LongInt | AMQPType::LongUInt | AMQPType::Float => 4,
                AMQPType::DecimalValue => 5,
                AMQPType::LongLongInt | AMQPType::LongLongUInt | AMQPType::Double | AMQPType::Timestamp => 8,
                AMQPType::ShortString => inner.number(1)?,
                AMQPType::LongString | AMQPType::ByteArray => inner.number(4)?,
                kind @ (AMQPType::FieldArray | AMQPType::FieldTable) => {
                    inner.values(kind == AMQPType::FieldTable, depth + 1, count).map(|()| 0)?
                }
            };
            inner.take(width)?;
        }
        Ok(())
    }

    /// Checks the table that follows so many bytes, short strings and bytes again.
    fn table_after(mut self, before: usize, strings: usize, after: usize) -> Result<(), Exception> {
        let mut walk = || {
            self.take(before)?;
            (0..strings).try_for_each(|_| self.sized(1).map(drop))?;
            self.take(after)?;
            self.values(true, 0, &mut 0)
        };
        walk().map_err(|fault| match fault {
            Fault::Malformed => Code::FrameError.because("a field table is malformed"),
            Fault::TooDeep => {
                Code::SyntaxError.because(format!("a table is nested more than {VALUE_DEPTH_MAX} deep"))
            }
            Fault::TooMany => Code::SyntaxError.because(format!("a table has more than {VALUES_MAX} values")),
        })
    }
}

/// `arguments` is what follows the method's id.
pub(crate) fn check_method(method: MethodId, arguments: &[u8]) -> Result<(), Exception> {
    let (before, strings, after) = match method {
        // connection.start and start-ok
        (10, 10) => (2, 0, 0),
        (10, 11) => (0, 0, 0),
        // queue.declare
        (50, 10) => (2, 1, 1),
        // exchange.declare and basic.consume
        (40, 10) | (60, 20) => (2, 2, 1),
        // exchange.bind, exchange.unbind and queue.bind
        (40, 30 | 40) | (50, 20) => (2, 3, 1),
        // queue.unbind
        (50, 50) => (2, 3, 0),
        _ => return Ok(()),
    };
    Walk { rest: arguments }.table_after(before, strings, after)
}

pub(crate) fn check_content_header(payload: &[u8]) -> Result<(), Exception> {
    let Some((flags, rest)) = payload.get(HEADER_START..).and_then(<[u8]>::split_first_chunk) else {
        return Ok(());
    };
    let flags = u16::from_be_bytes(*flags);
    if flags & HEADERS == 0 {
        return Ok(());
    }
    Walk { rest }.table_after(0, (flags & (CONTENT_TYPE | CONTENT_ENCODING)).count_ones() as usize, 0)
}

pub(crate) fn check_table(bytes: &[u8]) -> Result<(), Exception> {
    Walk { rest: bytes }.table_after(0, 0, 0)
}
