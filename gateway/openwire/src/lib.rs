//! OpenWire, the protocol of ActiveMQ Classic's clients.
//!
//! [`codec`] turns frames into bytes and back. [`serve`] translates between one client and the broker, and holds no
//! messaging rules. [`client`] is the other end, for tools and tests.

pub mod client;
pub mod codec;
mod connection;
mod message;
mod stream;

pub use connection::{ConnectionError, Settings, serve};
pub use stream::StreamError;
