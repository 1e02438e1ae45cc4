//! MQTT 3.1, 3.1.1 and 5, over any byte stream or a WebSocket on it.
//!
//! [`codec`] makes every version's packets those of MQTT 5. `login` and `inbound` turn them into the core's commands,
//! `outbound` turns its events into packets, and none of them does I/O. [`serve`] drives them. Sessions, retained
//! messages, wills and packet numbers are the core's: see [`ferrymq_core::session`].

pub mod codec;
mod connection;
mod fault;
mod inbound;
mod login;
pub mod message;
mod outbound;
pub mod topic;

pub use connection::serve;
pub use fault::Fault;
