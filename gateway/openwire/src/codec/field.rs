//! How a list of fields becomes a reader and a writer, so that each structure is described once.

use std::sync::Arc;

use bytes::Bytes;

use super::CodecError;
pub(crate) use super::reader::Reader;
pub(crate) use super::writer::Writer;

/// A value that is written in place.
pub(crate) trait Field: Sized {
    fn read(reader: &mut Reader) -> Result<Self, CodecError>;
    fn write(&self, writer: &mut Writer);
}

/// A value that is written after a code for its type.
pub(crate) trait Object: Sized {
    fn has_code(code: u8) -> bool;
    fn code(&self) -> u8;
    /// Fails unless [`Self::has_code`].
    fn read_as(code: u8, reader: &mut Reader) -> Result<Self, CodecError>;
    fn write_fields(&self, writer: &mut Writer);
}

/// Any object may be null on the wire. A field that is not an `Option` refuses that.
pub(crate) trait Nullable: Sized {
    type Object: Object;

    fn from_option(object: Option<Self::Object>) -> Result<Self, CodecError>;
    fn as_option(&self) -> Option<&Self::Object>;
}

impl<T: Object> Nullable for T {
    type Object = T;

    fn from_option(object: Option<T>) -> Result<T, CodecError> {
        object.ok_or_else(|| CodecError::Null(std::any::type_name::<T>().rsplit(':').next().unwrap_or("")))
    }

    fn as_option(&self) -> Option<&T> {
        Some(self)
    }
}

impl<T: Object> Nullable for Option<T> {
    type Object = T;

    fn from_option(object: Self) -> Result<Self, CodecError> {
        Ok(object)
    }

    fn as_option(&self) -> Option<&T> {
        self.as_ref()
    }
}

impl<T: Object> Object for Box<T> {
    fn has_code(code: u8) -> bool {
        T::has_code(code)
    }

    fn code(&self) -> u8 {
        T::code(self)
    }

    fn read_as(code: u8, reader: &mut Reader) -> Result<Self, CodecError> {
        T::read_as(code, reader).map(Box::new)
    }

    fn write_fields(&self, writer: &mut Writer) {
        T::write_fields(self, writer);
    }
}

/// In tight encoding a nested greeting or message has one more flag, which no known peer sets.
pub(super) fn may_be_premarshalled(code: u8) -> bool {
    matches!(code, 1 | 23..=29)
}

/// Declares structures with their type code, if they have one, and their fields in wire order.
///
/// A field is written in place unless it is marked `as nested` (an object), `as cached` (an object that goes
/// through the marshal cache), `as array` (objects) or `as absent` (not among the fields on the wire).
macro_rules! structures {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident $(= $code:literal)? {
            $($(#[$field_meta:meta])* $field:ident: $type:ty $(as $mode:ident)?,)*
        }
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        $vis struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        const _: () = {
            use $crate::codec::CodecError;
            use $crate::codec::field::{Field, Reader, Writer};

            impl Field for $name {
                fn read(reader: &mut Reader) -> Result<Self, CodecError> {
                    Ok(Self { $($field: structures!(@read reader $($mode)?),)* })
                }

                fn write(&self, writer: &mut Writer) {
                    $(structures!(@write writer, &self.$field $(, $mode)?);)*
                }
            }

            $(impl $crate::codec::field::Object for $name {
                fn has_code(code: u8) -> bool {
                    code == $code
                }

                fn code(&self) -> u8 {
                    $code
                }

                fn read_as(code: u8, reader: &mut Reader) -> Result<Self, CodecError> {
                    if code == $code { Self::read(reader) } else { Err(CodecError::UnexpectedType(code)) }
                }

                fn write_fields(&self, writer: &mut Writer) {
                    self.write(writer);
                }
            })?

            #[cfg(test)]
            impl $crate::codec::sample::Sample for $name {
                fn sample(source: &mut $crate::codec::sample::Source) -> Self {
                    Self { $($field: source.sample(),)* }
                }
            }
        };
    )+};
    (@read $reader:ident) => { Field::read($reader)? };
    (@read $reader:ident absent) => { Default::default() };
    (@read $reader:ident $mode:ident) => { $reader.$mode()? };
    (@write $writer:ident, $value:expr) => { Field::write($value, $writer) };
    (@write $writer:ident, $value:expr, absent) => {};
    (@write $writer:ident, $value:expr, $mode:ident) => { $writer.$mode($value) };
}
pub(crate) use structures;

/// Declares an enum of objects, told apart by their type codes.
macro_rules! one_of {
    ($(#[$meta:meta])* pub enum $name:ident { $($variant:ident($type:ty),)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub enum $name {
            $($variant($type),)+
        }

        $(impl From<$type> for $name {
            fn from(object: $type) -> Self {
                Self::$variant(object)
            }
        })+

        impl Object for $name {
            fn has_code(code: u8) -> bool {
                $(<$type>::has_code(code))||+
            }

            fn code(&self) -> u8 {
                match self { $(Self::$variant(object) => object.code(),)+ }
            }

            fn read_as(code: u8, reader: &mut Reader) -> Result<Self, CodecError> {
                $(if <$type>::has_code(code) {
                    return Object::read_as(code, reader).map(Self::$variant);
                })+
                Err(CodecError::UnexpectedType(code))
            }

            fn write_fields(&self, writer: &mut Writer) {
                match self { $(Self::$variant(object) => object.write_fields(writer),)+ }
            }
        }

        #[cfg(test)]
        impl $crate::codec::sample::Sample for $name {
            fn sample(source: &mut $crate::codec::sample::Source) -> Self {
                let variants: &[fn(&mut $crate::codec::sample::Source) -> Self] =
                    &[$(|source| Self::$variant(source.sample()),)+];
                variants[source.rng.usize(..variants.len())](source)
            }
        }
    };
}
pub(super) use one_of;

/// Implements [`Field`] from one expression for each direction.
macro_rules! fields {
    ($($type:ty: |$reader:ident| $read:expr, |$value:ident, $writer:ident| $write:expr;)+) => {$(
        impl Field for $type {
            fn read($reader: &mut Reader) -> Result<Self, CodecError> {
                $read
            }

            fn write(&self, $writer: &mut Writer) {
                let $value = self;
                $write
            }
        }
    )+};
}

fields! {
    bool: |reader| reader.flag(), |value, writer| writer.flag(*value);
    u8: |reader| reader.byte(), |value, writer| writer.fixed(&[*value]);
    i8: |reader| reader.fixed().map(i8::from_be_bytes), |value, writer| writer.fixed(&value.to_be_bytes());
    i32: |reader| reader.fixed().map(i32::from_be_bytes), |value, writer| writer.fixed(&value.to_be_bytes());
    i64: |reader| reader.long(), |value, writer| writer.long(*value);
    [u8; 8]: |reader| reader.fixed(), |value, writer| writer.fixed(value);
    Option<String>: |reader| Ok(reader.string()?.map(Into::into)), |text, writer| writer.string(text.as_deref());
    // A name, for which null means the same as empty.
    Arc<str>: |reader| Ok(reader.string()?.unwrap_or_default().into()), |name, writer| writer.string(Some(name));
    Option<Bytes>: |reader| reader.optional(Reader::bytes),
        |bytes, writer| writer.optional(bytes.as_ref(), Writer::bytes);
    // Part of an id: copied, because it outlives the frame.
    Bytes: |reader| Ok(Bytes::copy_from_slice(&reader.optional(Reader::bytes)?.unwrap_or_default())),
        |bytes, writer| writer.optional(Some(bytes), Writer::bytes);
    Option<Exception>: |reader| reader.optional(Exception::read),
        |exception, writer| writer.optional(exception.as_ref(), |writer, exception| exception.write(writer));
}

structures! {
    /// A Java exception, which is only ever text here. Stack traces are never agreed to.
    pub struct Exception {
        class: Option<String>,
        message: Option<String>,
    }
}
