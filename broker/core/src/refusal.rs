//! Why a command was refused. The variants follow the exceptions that clients tell apart; the connection lives on.

use crate::Destination;
use crate::destination::NameError;
use crate::selector::SelectorError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "client id {client_id:?} is already connected from {address}; close that connection or use another id"
    )]
    ClientIdInUse { client_id: String, address: String },
    /// The destination or subscription does not exist, is badly named, or belongs to another connection.
    #[error("{0}")]
    InvalidDestination(String),
    #[error("{0}")]
    InvalidSelector(String),
    /// A property that the broker acts on, such as a schedule, cannot be read.
    #[error("{0}")]
    InvalidMessage(String),
    #[error("{:?} is at its limit of {limit}; consume from it or raise the limit in its policy", destination.to_string())]
    Full { destination: Destination, limit: String },
    #[error("no queue or subscription takes messages for {:?}", .0.to_string())]
    Unroutable(Destination),
    /// Past one of the broker's `[limits]`. Nothing was stored.
    #[error("{0}")]
    OverLimit(String),
    /// A destination or subscription is in use.
    #[error("{0}")]
    InUse(String),
    /// An exclusive queue belongs to another connection.
    #[error("{0}")]
    Locked(String),
    /// The name is reserved, or what it names may not be used in this way.
    #[error("{0}")]
    Forbidden(String),
    /// The user lacks a permission.
    #[error("{0}")]
    Denied(String),
    /// The command makes no sense in this state.
    #[error("{0}")]
    IllegalState(String),
    /// The transaction has been undone instead of committed or prepared.
    #[error("the transaction was rolled back: {0}")]
    RolledBack(String),
    #[error("no such transaction is open or prepared")]
    UnknownTransaction,
}

impl From<NameError> for Refusal {
    fn from(error: NameError) -> Self {
        Self::InvalidDestination(error.to_string())
    }
}

impl From<SelectorError> for Refusal {
    fn from(error: SelectorError) -> Self {
        Self::InvalidSelector(error.to_string())
    }
}
