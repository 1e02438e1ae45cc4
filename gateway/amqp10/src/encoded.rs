//! AMQP's typed values where they lie in a buffer, and the limits on them.
//!
//! `serde_amqp` recurses as deep as a peer likes, allocates whatever length it is told, and loses its place in some
//! sound arrays. So it never sees a peer's bytes, only the checked copy that [`Encoded::decode`] writes. Messages
//! are walked here alone, which leaves their bodies uncopied.

use ferrymq_core::message::java::VALUES_MAX;
use serde::de::DeserializeOwned;

use crate::Fault;

/// How deep lists, maps, arrays and descriptors may nest.
pub(crate) const DEPTH_MAX: usize = 64;

const DESCRIBED: u8 = 0x00;
pub(crate) const NULL: u8 = 0x40;
const LIST: u8 = 0xd0;
pub(crate) const MAP: u8 = 0xd1;

/// One value. What it contains has not been looked at.
#[derive(Clone, Copy)]
pub(crate) struct Encoded<'a> {
    /// Its descriptors, each with the mark before it.
    descriptors: &'a [u8],
    pub code: u8,
    /// What follows the code and the length.
    pub payload: &'a [u8],
    /// All of it, except that an array's element lacks the constructor.
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Scalar,
    List,
    Map,
    Array,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Descriptor<'a> {
    Code(u64),
    Name(&'a [u8]),
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Result<&'a [u8], Fault> {
    rest.split_off(..count).ok_or_else(|| Fault::undecodable("a value is cut short"))
}

/// Reads at most eight bytes, the highest first.
pub(crate) fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The width of the length, and of the count, of a type that has one.
fn length_width(code: u8) -> usize {
    if code & 0x10 == 0 { 1 } else { 4 }
}

fn payload<'a>(code: u8, rest: &mut &'a [u8]) -> Result<&'a [u8], Fault> {
    let length = match code {
        0x40..=0x45 => 0,
        0x50..=0x56 => 1,
        0x60 | 0x61 => 2,
        0x70..=0x74 => 4,
        0x80..=0x84 => 8,
        0x94 | 0x98 => 16,
        0xa0 | 0xa1 | 0xa3 | 0xb0 | 0xb1 | 0xb3 | 0xc0 | 0xc1 | 0xd0 | 0xd1 | 0xe0 | 0xf0 => {
            unsigned(take(rest, length_width(code))?) as usize
        }
        _ => return Err(Fault::undecodable(format!("{code:#04x} is no type of AMQP"))),
    };
    take(rest, length)
}

/// Takes the descriptors and the code.
fn constructor<'a>(rest: &mut &'a [u8]) -> Result<(&'a [u8], u8), Fault> {
    let start = *rest;
    for _ in 0..DEPTH_MAX {
        let descriptors = &start[..start.len() - rest.len()];
        match take(rest, 1)?[0] {
            DESCRIBED => match take(rest, 1)?[0] {
                code @ (0x44 | 0x53 | 0x80 | 0xa3 | 0xb3) => drop(payload(code, rest)?),
                _ => return Err(Fault::undecodable("a descriptor is neither a number nor a symbol")),
            },
            code => return Ok((descriptors, code)),
        }
    }
    Err(too_deep())
}

fn too_deep() -> Fault {
    Fault::undecodable(format!("values are nested more than {DEPTH_MAX} deep"))
}

/// Writes a list or a map of `count` values, which `fill` appends.
pub(crate) fn compound<T>(
    output: &mut Vec<u8>,
    code: u8,
    count: usize,
    fill: impl FnOnce(&mut Vec<u8>) -> T,
) -> T {
    output.extend([code, 0, 0, 0, 0]);
    let start = output.len();
    output.extend((count as u32).to_be_bytes());
    let filled = fill(output);
    let size = (output.len() - start) as u32;
    output[start - 4..start].copy_from_slice(&size.to_be_bytes());
    filled
}

impl<'a> Encoded<'a> {
    /// Takes the first value from `rest`.
    pub fn take(rest: &mut &'a [u8]) -> Result<Self, Fault> {
        let start = *rest;
        let (descriptors, code) = constructor(rest)?;
        let payload = payload(code, rest)?;
        Ok(Self { descriptors, code, payload, bytes: &start[..start.len() - rest.len()] })
    }

    /// The outermost one.
    pub fn descriptor(&self) -> Option<Descriptor<'a>> {
        let [_, code, rest @ ..] = self.descriptors else { return None };
        let bytes = payload(*code, &mut { rest }).ok()?;
        Some(if *code < 0xa0 { Descriptor::Code(unsigned(bytes)) } else { Descriptor::Name(bytes) })
    }

    /// The value without its outermost descriptor.
    pub fn inner(&self) -> Option<Self> {
        let [DESCRIBED, code, rest @ ..] = self.bytes else { return None };
        let mut rest = rest;
        payload(*code, &mut rest).and_then(|_| Self::take(&mut rest)).ok()
    }

    pub fn is_described_as(&self, code: u64, name: &str) -> bool {
        self.descriptor()
            .is_some_and(|it| it == Descriptor::Code(code) || it == Descriptor::Name(name.as_bytes()))
    }

    pub fn shape(&self) -> Shape {
        match self.code {
            0x45 | 0xc0 | 0xd0 => Shape::List,
            0xc1 | 0xd1 => Shape::Map,
            0xe0 | 0xf0 => Shape::Array,
            _ => Shape::Scalar,
        }
    }

    /// How many bytes state the length of a binary or a string.
    pub fn length_width(&self) -> usize {
        length_width(self.code)
    }

    pub fn is_binary(&self) -> bool {
        matches!(self.code, 0xa0 | 0xb0)
    }

    /// That of a string or a symbol, if it is UTF-8.
    pub fn text(&self) -> Option<&'a str> {
        str::from_utf8(self.payload).ok().filter(|_| matches!(self.code, 0xa1 | 0xb1 | 0xa3 | 0xb3))
    }

    /// What a list, a map or an array holds. A scalar holds nothing.
    pub fn items(&self) -> Result<Items<'a>, Fault> {
        if self.code < 0xc0 {
            return Ok(Items { rest: &[], left: 0, element: None });
        }
        let mut rest = self.payload;
        let left = unsigned(take(&mut rest, length_width(self.code))?) as usize;
        let element = match self.shape() {
            Shape::Array if left > 0 || !rest.is_empty() => Some(constructor(&mut rest)?),
            Shape::Map if left % 2 == 1 => return Err(Fault::undecodable("a map has a key without a value")),
            _ => None,
        };
        Ok(Items { rest, left, element })
    }

    /// A map's keys with their values. Anything else has none.
    pub fn entries(&self) -> Result<Vec<(Self, Self)>, Fault> {
        let (mut items, mut entries) = (self.items()?, Vec::new());
        if items.left > 2 * VALUES_MAX {
            return Err(Fault::undecodable(format!("a map has more than {VALUES_MAX} entries")));
        }
        while self.shape() == Shape::Map
            && let Some((key, value)) = items.next().zip(items.next())
        {
            entries.push((key?, value?));
        }
        Ok(entries)
    }

    /// Passes if all that it holds is whole, and not nested too deep. Takes time in proportion to its bytes.
    pub fn check(&self) -> Result<(), Fault> {
        self.check_at(0)
    }

    fn check_at(&self, depth: usize) -> Result<(), Fault> {
        let depth = depth + 1;
        if depth > DEPTH_MAX {
            return Err(too_deep());
        }
        let mut items = self.items()?;
        // Any number of these takes no room.
        if let Some((_, 0x40..=0x45)) = items.element {
            items.left = 0;
        }
        items.try_for_each(|item| item?.check_at(depth))?;
        if items.rest.is_empty() {
            Ok(())
        } else {
            Err(Fault::undecodable("a value is longer than what it holds"))
        }
    }

    /// Reads one of the specification's composite types. An array counts as null unless it holds symbols, which
    /// are all that their fields have several of.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        self.check()?;
        let mut copy = Vec::with_capacity(self.bytes.len() + 32);
        self.copy(&mut copy, &mut 0, 0)?;
        serde_amqp::from_slice(&copy)
            .map_err(|error| Fault::undecodable(format!("a value cannot be read: {error}")))
    }

    fn copy(&self, output: &mut Vec<u8>, values: &mut usize, depth: usize) -> Result<(), Fault> {
        let (mut items, mut depth, mut descriptors) = (self.items()?, depth + 1, self.descriptors);
        while let [_, code, rest @ ..] = descriptors {
            (descriptors, depth) = (rest, depth + 1);
            payload(*code, &mut descriptors)?;
        }
        if depth > DEPTH_MAX {
            return Err(too_deep());
        }
        let holds_symbols = items.left > 0 && matches!(items.element, Some(([], 0xa3 | 0xb3)));
        *values += if self.shape() == Shape::Array && !holds_symbols { 0 } else { items.left };
        if *values > VALUES_MAX {
            return Err(Fault::undecodable(format!("a frame has more than {VALUES_MAX} values")));
        }
        match self.shape() {
            Shape::Array if !holds_symbols => output.push(NULL),
            Shape::Scalar | Shape::Array => output.extend_from_slice(self.bytes),
            shape => {
                output.extend_from_slice(self.descriptors);
                compound(output, if shape == Shape::Map { MAP } else { LIST }, items.left, |output| {
                    items.try_for_each(|item| item?.copy(output, values, depth))
                })?;
            }
        }
        Ok(())
    }
}

/// Stop at the first fault.
pub(crate) struct Items<'a> {
    rest: &'a [u8],
    pub left: usize,
    /// The constructor that an array's elements share.
    element: Option<(&'a [u8], u8)>,
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Encoded<'a>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let Some((descriptors, code)) = self.element else { return Some(Encoded::take(&mut self.rest)) };
        let start = self.rest;
        let payload = payload(code, &mut self.rest);
        let bytes = &start[..start.len() - self.rest.len()];
        Some(payload.map(|payload| Encoded { descriptors, code, payload, bytes }))
    }
}

#[cfg(test)]
mod tests {
    use serde_amqp::Value;

    use super::*;

    fn decode(mut bytes: &[u8]) -> Result<Value, Fault> {
        Encoded::take(&mut bytes)?.decode()
    }

    fn nested(depth: usize, prefix: &[u8]) -> Vec<u8> {
        (0..depth).fold(vec![NULL], |inner, _| {
            let mut outer = prefix.to_vec();
            compound(&mut outer, LIST, 1, |output| output.extend(inner));
            outer
        })
    }

    #[test]
    fn lists_and_descriptors_nest_only_so_deep() {
        assert!(decode(&nested(DEPTH_MAX - 1, b"")).is_ok());
        for bytes in [nested(DEPTH_MAX, b""), nested(2, &b"\0\x44".repeat(40)), b"\0\x44".repeat(10_000)] {
            assert_eq!(decode(&bytes), Err(too_deep()));
        }
    }

    #[test]
    fn lengths_and_counts_must_fit_what_follows() {
        for bytes in [
            &b"\xb0\xff\xff\xff\xffshort"[..],
            b"\xc0\x00",
            b"\xc0\x02\x02\x40",
            b"\xc0\x03\x01\x40\x40",
            b"\xc1\x02\x01\x40",
            b"\xe0\x02\xff\x50",
            b"\x00\x40\x40",
            b"\x01",
        ] {
            assert!(decode(bytes).is_err(), "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn what_follows_an_empty_or_endless_array_is_read_in_its_place() {
        for array in
            [&b"\xe0\x02\x00\xa3"[..], b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40", b"\xe0\x04\x01\xc0\x01\x00"]
        {
            let mut list = Vec::new();
            compound(&mut list, LIST, 2, |output| output.extend([array, b"\x41"].concat()));
            assert_eq!(decode(&list), Ok(Value::List(vec![Value::Null, Value::Bool(true)])));
        }
    }
}
