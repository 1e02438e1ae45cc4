//! Why a call fails, by what the caller does next.

use std::time::Duration;

use ferrymq_proto::client as pb;
/// The kind of an [`Error::Refused`].
pub use ferrymq_proto::client::refusal::Code as RefusalCode;

use crate::tls::TlsError;
use crate::url::UrlError;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL cannot be read.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// The URL is one for OpenWire.
    #[error("this client speaks the native API, not OpenWire; use grpc:// and its port, by default 61620")]
    NotGrpc,
    /// Certificates or a key cannot be used.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// There are [`Options::tls`](crate::Options::tls), but the URL would leave the connection unencrypted.
    #[error("TLS is set up, but the URL does not ask for it; write grpcs:// in place of grpc://")]
    NotTls,
    /// The call had no effect, and the client can go on.
    #[error("the broker refused: {reason}")]
    Refused { code: RefusalCode, reason: String },
    /// Nothing of the transaction has happened, and what it acknowledged is delivered again. Run it again.
    #[error("{0}")]
    RolledBack(String),
    /// The call may or may not have taken effect. The client can go on.
    #[error("the connection was lost before the broker could answer, so the outcome is unknown")]
    OutcomeUnknown,
    /// The URL's `timeout` passed without a connection. A send that was under way when the connection was lost may
    /// have been stored. The client goes on reconnecting.
    #[error("there was no connection to the broker for {0:?}")]
    Timeout(Duration),
    /// The client has given up, for good. What was not confirmed may or may not have been stored.
    #[error("there is no connection to the broker: {0}")]
    Disconnected(String),
    /// [`Client::close`](crate::Client::close) has been called on this client or a clone.
    #[error("the client has been closed")]
    Closed,
}

impl Error {
    pub(crate) fn interrupted() -> Self {
        Self::RolledBack("the transaction was rolled back: its connection was lost".to_owned())
    }
}

impl From<pb::Refusal> for Error {
    fn from(refusal: pb::Refusal) -> Self {
        match refusal.code() {
            RefusalCode::RolledBack => Self::RolledBack(refusal.reason),
            code => Self::Refused { code, reason: refusal.reason },
        }
    }
}
