//! OpenWire frames to and from bytes, with no I/O.
//!
//! ```text
//! loose:  size: i32 | type: u8 |                     fields
//! tight:  size: i32 | type: u8 | flag count | flags | fields
//! ```
//! Tight encoding gathers every boolean, null marker and integer width into the flags. With the marshal cache on,
//! an id or destination is sent once with a slot number, and as that number afterwards. Versions 10, 11 and 12 lay
//! out everything here alike: they differ only in what Classic's brokers store and tell each other.
//!
//! No input causes a panic. Lengths are checked against the frame, and byte fields are slices of it.

mod cache;
mod commands;
pub(crate) mod field;
mod frame;
mod ids;
mod negotiation;
mod output;
pub mod properties;
mod reader;
#[cfg(test)]
pub(crate) mod sample;
#[cfg(test)]
mod tests;
mod writer;

pub use commands::*;
pub use field::Exception;
pub(crate) use field::structures;
pub use frame::{Decoder, Encoder, Format};
pub(crate) use frame::{SIZE_BYTES, decode_alone, encode_alone};
pub use ids::*;
pub use negotiation::{Agreement, Offer};
pub use output::Output;

/// Why bytes are not a frame. The stream cannot be read further.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("the peer speaks {0}, but this port is for OpenWire; check the port and scheme in its URL")]
    WrongProtocol(&'static str),
    #[error("the peer did not begin with an OpenWire greeting; check the port and scheme in its URL")]
    NoGreeting,
    #[error("OpenWire version {0} is too old; use a client that speaks version 10 or later")]
    OldVersion(i32),
    #[error("a frame of {size} bytes is over the limit of {limit}")]
    FrameTooLarge { size: usize, limit: usize },
    #[error("the data ends in the middle of a field")]
    Truncated,
    #[error("{0} bytes are left over after the last field")]
    LeftOver(usize),
    #[error("type {0} is unknown or out of place")]
    UnexpectedType(u8),
    #[error("a required {0} is null")]
    Null(&'static str),
    #[error("a nested message is in pre-marshalled form, which is not supported")]
    Premarshalled,
    #[error("values are nested more than {0} deep")]
    TooDeep(usize),
    #[error("there are more than {0} values")]
    TooMany(usize),
    #[error("slot {0} of the marshal cache is empty, out of range or holds another type")]
    BadCacheSlot(i16),
    #[error("the marshal cache holds more than {0} bytes of names; set wireFormat.cacheEnabled=false")]
    CacheTooLarge(usize),
}
