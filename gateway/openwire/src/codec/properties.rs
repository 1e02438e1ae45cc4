//! Maps of typed values: a message's properties, and the options in a greeting.

use bytes::Bytes;
pub use ferrymq_core::message::java::encode_map as encode;
use ferrymq_core::message::java::{self, JavaError, VALUES_MAX};
use ferrymq_core::message::{Properties, VALUE_DEPTH_MAX};

use super::CodecError;

pub fn decode(bytes: &Bytes) -> Result<Properties, CodecError> {
    java::decode_map(bytes).map_err(|error| match error {
        JavaError::Truncated => CodecError::Truncated,
        JavaError::UnknownType(code) => CodecError::UnexpectedType(code),
        JavaError::TooDeep => CodecError::TooDeep(VALUE_DEPTH_MAX),
        JavaError::TooMany | JavaError::TooMuchText => CodecError::TooMany(VALUES_MAX),
    })
}
