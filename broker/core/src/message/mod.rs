//! The one message model: typed headers and properties, a body that the broker never opens, and the extras of
//! the protocol that the message came by.

mod amendment;
mod convert;
pub mod java;
mod json;
mod model;
mod natural;
mod stored;
mod value;

pub(crate) use amendment::Amendment;
pub use model::{
    BodyEncoding, BodyKind, ConnectionNotice, ConsumerNotice, Extras, Head, Message, MessageId, Notice,
    ProducerNotice, Route, Subject,
};
pub use natural::{Content, ContentError, Flat};
pub(crate) use stored::PIECE_BYTES;
pub use stored::{Envelope, FormatError, HEAD_BYTES_MAX, Home, Locator};
pub use value::{Properties, VALUE_DEPTH_MAX, Value};
