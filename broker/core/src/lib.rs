//! The message model and every messaging rule, without sockets, files, a clock or an async runtime.
#![allow(dead_code, unused_imports)]

pub mod command;
pub mod destination;
pub mod message;
mod refusal;
pub mod selector;
mod sequence;
pub mod settings;
pub mod stats;
mod time;
pub mod timetable;

pub use destination::{Destination, DestinationKind};
pub use refusal::Refusal;
pub use sequence::Sequence;
pub use time::Timestamp;
