//! Why a link could not be made, or has ended.

use std::error::Error;

use ferrymq_core::message::FormatError;

use crate::stream::{SILENCE_MAX, VERSION};

/// Texts that say "this broker" or "the peer" are true on the side that found the cause.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Ending {
    /// By the core on this side.
    #[error("{0}")]
    Refused(String),
    #[error("the peer says: {0}")]
    Goodbye(String),
    #[error("this node is not master")]
    NotMaster,
    #[error(
        "the peer speaks version {0} of the bridge protocol and this broker {VERSION}; upgrade the older"
    )]
    Version(u32),
    #[error("the peer sent {0}")]
    Malformed(&'static str),
    #[error("the peer sent a message that cannot be read: {0}")]
    Unreadable(#[from] FormatError),
    #[error("the peer was silent for {SILENCE_MAX:?}")]
    Silent,
    #[error("the peer closed the connection")]
    Closed,
    #[error("{0}")]
    Transport(String),
}

impl Ending {
    /// Whether the peer is still there, and does not know the reason.
    pub fn is_news_to_the_peer(&self) -> bool {
        !matches!(self, Self::Goodbye(_) | Self::Silent | Self::Closed | Self::Transport(_))
    }

    /// The outer errors of a transport say only "transport error".
    pub fn transport(error: &(dyn Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        Self::Transport(causes.last().unwrap_or(error).to_string())
    }
}

impl From<tonic::Status> for Ending {
    fn from(status: tonic::Status) -> Self {
        match status.source() {
            Some(cause) => Self::transport(cause),
            None if status.message().is_empty() => Self::Transport(status.code().description().to_owned()),
            None => Self::Transport(status.message().to_owned()),
        }
    }
}

impl From<ferrymq_broker::Closed> for Ending {
    fn from(_: ferrymq_broker::Closed) -> Self {
        Self::NotMaster
    }
}
