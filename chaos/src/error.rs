//! Why a drill could not go on.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The broker's doing: it fails the drill.
    #[error("waited {seconds} s in vain for {what}")]
    Stalled { what: String, seconds: u64 },
    /// Likewise.
    #[error("node {node} ended by itself ({status}); its last words: {last_line}")]
    Ended { node: String, status: String, last_line: String },
    /// Likewise.
    #[error("misbehaving clients took the broker past its bounds: {0}")]
    Overrun(String),
    /// The rest say nothing about the broker.
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("{0}")]
    Unfit(String),
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub fn blames_broker(&self) -> bool {
        matches!(self, Self::Stalled { .. } | Self::Ended { .. } | Self::Overrun(_))
    }
}

pub trait Doing<T> {
    /// `action` completes "cannot ...".
    fn doing(self, action: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.into(), cause: cause.into() })
    }
}
