//! Writes the primitives of one frame, tight or loose, in a single pass.
//!
//! Flags come before fields on the wire, so both are gathered apart and joined at the end. Byte fields are only
//! referred to until then, so that a body is copied once at most.

use bytes::Bytes;
use ferrymq_core::message::java::short_text;

use super::Output;
use super::cache::{Cacheable, NO_SLOT, WriteCache};
use super::field::{Nullable, Object, may_be_premarshalled};

#[derive(Default)]
pub(crate) struct Writer {
    tight: bool,
    cache: Option<WriteCache>,
    flags: Vec<u8>,
    flags_written: usize,
    fields: Vec<u8>,
    /// Each byte field, with the offset in `fields` where it belongs.
    splices: Vec<(usize, Bytes)>,
}

impl Writer {
    pub(super) fn new(tight: bool, cache: Option<WriteCache>) -> Self {
        Self { tight, cache, ..Self::default() }
    }

    /// Appends `object` to `output` as one frame.
    pub(super) fn frame(&mut self, object: &impl Object, output: &mut Output) {
        object.write_fields(self);
        let [high, low] = (self.flags.len() as u16).to_be_bytes();
        let flag_count: &[u8] = match self.flags.len() {
            _ if !self.tight => &[],
            0..64 => &[low],
            64..256 => &[0xC0, low],
            _ => &[0x80, high, low],
        };
        let spliced: usize = self.splices.iter().map(|(_, bytes)| bytes.len()).sum();
        let size = 1 + flag_count.len() + self.flags.len() + self.fields.len() + spliced;
        output.copy(&(size as u32).to_be_bytes());
        output.copy(&[object.code()]);
        output.copy(flag_count);
        output.copy(&self.flags);
        let mut done = 0;
        for (offset, bytes) in self.splices.drain(..) {
            output.copy(&self.fields[done..offset]);
            output.append(bytes);
            done = offset;
        }
        output.copy(&self.fields[done..]);
        self.fields.clear();
        self.flags.clear();
        self.flags_written = 0;
    }

    pub(super) fn fixed(&mut self, bytes: &[u8]) {
        self.fields.extend_from_slice(bytes);
    }

    pub(super) fn flag(&mut self, flag: bool) {
        if !self.tight {
            return self.fields.push(flag.into());
        }
        let at = self.flags_written;
        self.flags_written += 1;
        if at / 8 == self.flags.len() {
            self.flags.push(0);
        }
        self.flags[at / 8] |= u8::from(flag) << (at % 8);
    }

    fn tight_flag(&mut self, flag: bool) {
        if self.tight {
            self.flag(flag);
        }
    }

    pub(super) fn long(&mut self, value: i64) {
        let width = match value {
            _ if !self.tight => 8,
            0 => 0,
            1..=0xFFFF => 2,
            0x1_0000..=0xFFFF_FFFF => 4,
            _ => 8,
        };
        self.tight_flag(width >= 4);
        self.tight_flag(width == 2 || width == 8);
        self.fixed(&value.to_be_bytes()[8 - width..]);
    }

    pub(super) fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.flag(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    pub(super) fn string(&mut self, text: Option<&str>) {
        self.optional(text, |writer, text| {
            let bytes = short_text(text);
            // Java takes the length of an ASCII string as signed.
            writer.tight_flag(bytes.is_ascii() && i16::try_from(bytes.len()).is_ok());
            writer.fixed(&(bytes.len() as u16).to_be_bytes());
            writer.fixed(&bytes);
        });
    }

    pub(super) fn bytes(&mut self, bytes: &Bytes) {
        self.fixed(&(bytes.len() as u32).to_be_bytes());
        self.splices.push((self.fields.len(), bytes.clone()));
    }

    pub(crate) fn nested(&mut self, value: &impl Nullable) {
        self.optional(value.as_option(), |writer, object| {
            writer.fixed(&[object.code()]);
            if may_be_premarshalled(object.code()) {
                writer.tight_flag(false);
            }
            object.write_fields(writer);
        });
    }

    /// Writes the first 32,767, which is all that the count can express.
    pub(crate) fn array<T: Object>(&mut self, objects: &Option<Vec<T>>) {
        self.optional(objects.as_ref(), |writer, objects| {
            let count = i16::try_from(objects.len()).unwrap_or(i16::MAX);
            writer.fixed(&count.to_be_bytes());
            objects[..count as usize].iter().for_each(|object| writer.nested(object));
        });
    }

    pub(crate) fn cached(&mut self, value: &impl Nullable<Object: Cacheable>) {
        let Some(cache) = &self.cache else { return self.nested(value) };
        let object = value.as_option();
        let (slot, is_known) = cache.find(object);
        self.flag(!is_known);
        self.fixed(&slot.to_be_bytes());
        if is_known {
            return;
        }
        // The peer fills the slot after reading the object, which may itself hold cached objects.
        self.nested(value);
        if let Some(cache) = self.cache.as_mut().filter(|_| slot != NO_SLOT) {
            cache.put(slot, object.cloned().map(Cacheable::into_key));
        }
    }
}
