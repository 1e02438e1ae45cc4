//! The message model and every messaging rule, without sockets, files, a clock or an async runtime.
//!
//! [`Core`] says how to drive it, and [`command`] what gateways can ask of it. Inside, `durable` is the replicated
//! state and `master` the rules.

pub mod access;
pub mod admin;
mod audit;
mod backlog;
pub mod bridge;
pub mod command;
pub mod destination;
mod durable;
mod effect;
mod entry;
mod id;
mod job;
mod latest;
mod machine;
mod master;
pub mod message;
mod refusal;
mod runs;
pub mod selector;
mod sequence;
pub mod session;
pub mod settings;
pub mod stats;
mod time;
mod timetable;
pub mod topology;
mod trie;

pub use command::Request;
pub use destination::{Destination, DestinationKind};
pub use durable::{Checkpoint, salvage};
pub use effect::{Effect, Proposal};
pub use ferrymq_proto::FormatLevel;
pub use job::Job;
pub use machine::Core;
pub use master::{Index, QueueKey, Survey};
pub use refusal::Refusal;
pub use runs::Runs;
pub use sequence::Sequence;
pub use time::Timestamp;
