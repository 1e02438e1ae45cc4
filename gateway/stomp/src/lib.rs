//! STOMP 1.0 to 1.2 in ActiveMQ Classic's dialect, over any byte stream or a WebSocket on it.
//!
//! [`codec`] turns bytes into frames, `session` turns frames into the core's commands and its events into frames,
//! and neither does I/O. [`serve`] drives them. No messaging rule lives here.

pub mod codec;
mod connection;
mod destination;
mod message;
mod session;
mod transport;

pub use connection::{ConnectionError, serve};
pub use transport::TransportError;
