//! Why a measurement could not be made.

use std::io;
use std::time::Duration;

use ferrymq_openwire::codec::CodecError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("the broker closed the connection")]
    Closed,
    #[error("the broker refused: {0}")]
    Refused(String),
    #[error("the broker gave no answer in {0:?}")]
    Silent(Duration),
    #[error("bad OpenWire frame: {0}")]
    OpenWire(#[from] CodecError),
    #[error("the broker's answer is not AMQP 0-9-1; check the port and scheme in the URL")]
    NotAmqp,
    #[error(transparent)]
    Grpc(#[from] ferrymq_client::Error),
    /// The options or the machine do not allow it.
    #[error("{0}")]
    Unfit(String),
}

pub trait Doing<T> {
    /// `action` completes "cannot ...".
    fn doing(self, action: impl Into<String>) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.into(), cause })
    }
}
