//! AMQP 0-9-1 with RabbitMQ's extensions.
//!
//! [`serve`] translates between one client and the broker, and holds no messaging rules. Inside, `frame` is the
//! codec, `session` the translation without I/O, and `connection` the loop that drives it.

mod arguments;
mod connection;
mod exception;
mod frame;
mod handshake;
mod message;
mod nesting;
mod omission;
mod session;
mod table;

use std::time::Duration;

pub use connection::serve;
pub use exception::Exception;

#[derive(Clone, Debug)]
pub struct Settings {
    pub broker_name: String,
    /// The core's limit on one message.
    pub message_bytes_max: usize,
    /// From the first byte to an open connection.
    pub login_timeout: Duration,
    /// The heartbeat timeout that clients are offered. Zero offers none.
    pub keep_alive: Duration,
}

/// Why the broker ended a connection.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error("this node is not the master")]
    NotServing,
    #[error("the connection failed: {0}")]
    Io(#[from] std::io::Error),
    #[error("the peer began with \"{}\", which is not AMQP 0-9-1", .0.escape_ascii())]
    WrongProtocol([u8; 8]),
    #[error("the peer did not log in within {0:?}")]
    NoLogin(Duration),
    #[error("the peer sent nothing, not even a heartbeat, for {0:?}")]
    Silent(Duration),
    #[error(transparent)]
    Exception(#[from] Exception),
}

/// 32 hexadecimal digits that nobody can guess.
fn random_name() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    format!("{:032x}", u128::from_le_bytes(bytes))
}
