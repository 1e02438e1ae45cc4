//! AMQP 1.0 with ActiveMQ Classic's addresses.
//!
//! [`serve`] translates between one client and the broker, and holds no messaging rules. Inside, [`frame`] and
//! [`message`] are the codec, `peer` the translation without I/O, and `connection` the loop that drives it.

mod address;
mod connection;
mod encoded;
mod fault;
pub mod frame;
mod handshake;
pub mod message;
mod peer;
mod value;

use std::time::{Duration, SystemTime};

pub use connection::serve;
pub use fault::Fault;
use ferrymq_core::Timestamp;

#[derive(Clone, Debug)]
pub struct Settings {
    pub broker_name: String,
    /// The core's limit on one message.
    pub message_bytes_max: usize,
    /// From the first byte to an open connection.
    pub login_timeout: Duration,
    /// The idle timeout that clients are given, if it is longer than the usual one. Zero gives none.
    pub keep_alive: Duration,
}

/// Why the broker ended a connection.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error("this node is not the master")]
    NotServing,
    #[error("the connection failed: {0}")]
    Io(#[from] std::io::Error),
    #[error("the peer sent the header \"{}\", which this broker does not take here", .0.escape_ascii())]
    WrongHeader([u8; 8]),
    #[error("the peer skipped SASL, and this broker asks for a login")]
    NoSasl,
    #[error("the login was refused")]
    LoginRefused,
    #[error("the peer did not log in within {0:?}")]
    NoLogin(Duration),
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// Whether a client that begins with these bytes asks for AMQP 1.0, with whichever security layer.
pub fn is_greeting(bytes: &[u8]) -> bool {
    matches!(bytes, [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, 0, 0, ..])
}

fn now() -> Timestamp {
    Timestamp::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
