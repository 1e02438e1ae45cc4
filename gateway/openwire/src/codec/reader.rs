//! Reads the primitives of one frame, tight or loose.

use std::borrow::Cow;

use bytes::Bytes;
use ferrymq_core::message::java::VALUES_MAX;

use super::CodecError;
use super::cache::{Cacheable, ReadCache};
use super::field::{Nullable, Object, may_be_premarshalled};

const DEPTH_MAX: usize = 12;

pub(crate) struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    /// `None` in loose encoding.
    flags: Option<&'a [u8]>,
    flags_read: usize,
    cache: Option<&'a mut ReadCache>,
    depth: usize,
    values: usize,
}

impl<'a> Reader<'a> {
    /// Starts out loose.
    pub(super) fn new(frame: &'a Bytes, cache: Option<&'a mut ReadCache>) -> Self {
        Self { frame, rest: frame, flags: None, flags_read: 0, cache, depth: 0, values: 0 }
    }

    /// Reads the block of flags, and everything after it as tight.
    pub(super) fn tighten(&mut self) -> Result<(), CodecError> {
        let length = match self.byte()? {
            0xC0 => self.byte()?.into(),
            0x80 => self.short_length()?,
            length => length.into(),
        };
        self.flags = Some(self.take(length)?);
        Ok(())
    }

    pub(super) fn finish(self) -> Result<(), CodecError> {
        if self.rest.is_empty() { Ok(()) } else { Err(CodecError::LeftOver(self.rest.len())) }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], CodecError> {
        self.rest.split_off(..length).ok_or(CodecError::Truncated)
    }

    pub(super) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], CodecError> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(CodecError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    pub(super) fn byte(&mut self) -> Result<u8, CodecError> {
        self.fixed().map(u8::from_be_bytes)
    }

    pub(super) fn short_length(&mut self) -> Result<usize, CodecError> {
        Ok(u16::from_be_bytes(self.fixed()?).into())
    }

    pub(super) fn length(&mut self) -> Result<usize, CodecError> {
        Ok(u32::from_be_bytes(self.fixed()?) as usize)
    }

    pub(super) fn flag(&mut self) -> Result<bool, CodecError> {
        let Some(flags) = self.flags else { return Ok(self.byte()? != 0) };
        let at = self.flags_read;
        self.flags_read += 1;
        Ok(flags.get(at / 8).ok_or(CodecError::Truncated)? >> (at % 8) & 1 == 1)
    }

    /// Reads a flag that only tight encoding has.
    pub(super) fn tight_flag(&mut self) -> Result<bool, CodecError> {
        Ok(self.flags.is_some() && self.flag()?)
    }

    pub(super) fn long(&mut self) -> Result<i64, CodecError> {
        let width = if self.flags.is_some() { (self.flag()?, self.flag()?) } else { (true, true) };
        Ok(match width {
            (false, false) => 0,
            (false, true) => u16::from_be_bytes(self.fixed()?).into(),
            (true, false) => u32::from_be_bytes(self.fixed()?).into(),
            (true, true) => i64::from_be_bytes(self.fixed()?),
        })
    }

    /// Java's modified UTF-8. Half a surrogate pair, which Java allows and Rust does not, becomes U+FFFD.
    pub(super) fn text(&mut self, length: usize) -> Result<Cow<'a, str>, CodecError> {
        self.take(length).map(simd_cesu8::mutf8::decode_lossy)
    }

    fn short_text(&mut self) -> Result<Cow<'a, str>, CodecError> {
        let length = self.short_length()?;
        self.text(length)
    }

    pub(super) fn string(&mut self) -> Result<Option<Cow<'a, str>>, CodecError> {
        self.optional(|reader| {
            let _is_ascii = reader.tight_flag()?;
            reader.short_text()
        })
    }

    pub(super) fn bytes(&mut self) -> Result<Bytes, CodecError> {
        let length = self.length()?;
        Ok(self.frame.slice_ref(self.take(length)?))
    }

    pub(super) fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, CodecError>,
    ) -> Result<Option<T>, CodecError> {
        if self.flag()? { read(self).map(Some) } else { Ok(None) }
    }

    fn count_value(&mut self) -> Result<(), CodecError> {
        self.values += 1;
        if self.values > VALUES_MAX { Err(CodecError::TooMany(VALUES_MAX)) } else { Ok(()) }
    }

    fn object<T: Object>(&mut self) -> Result<T, CodecError> {
        let code = self.byte()?;
        if may_be_premarshalled(code) && self.tight_flag()? {
            return Err(CodecError::Premarshalled);
        }
        if self.depth == DEPTH_MAX {
            return Err(CodecError::TooDeep(DEPTH_MAX));
        }
        self.count_value()?;
        self.depth += 1;
        let object = T::read_as(code, self);
        self.depth -= 1;
        object
    }

    pub(crate) fn nested<N: Nullable>(&mut self) -> Result<N, CodecError> {
        N::from_option(self.optional(Self::object)?)
    }

    pub(crate) fn array<T: Object>(&mut self) -> Result<Option<Vec<T>>, CodecError> {
        self.optional(|reader| (0..reader.short_length()?).map(|_| reader.nested::<T>()).collect())
    }

    pub(crate) fn cached<N: Nullable<Object: Cacheable>>(&mut self) -> Result<N, CodecError> {
        if self.cache.is_none() {
            return self.nested();
        }
        let is_new = self.flag()?;
        let slot = i16::from_be_bytes(self.fixed()?);
        let mut object = if is_new { self.optional(Self::object::<N::Object>)? } else { None };
        if let Some(cache) = &mut self.cache {
            if is_new {
                cache.put(slot, object.clone().map(Cacheable::into_key))?;
            } else {
                object = cache.get(slot)?;
            }
        }
        N::from_option(object)
    }
}
