//! What ends a node, and what only ends its epoch.

use std::io;
use std::path::{Path, PathBuf};

use ferrymq_log::UnknownLevel;

/// The node must stop. No text holds the database's password.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] ferrymq_store::Error),
    #[error(
        "{dir:?} holds a store that is not laid out as a share; choose another data_dir or, to share a standalone \
         store or a restored backup, move its files into epoch-0/store there"
    )]
    NotAShare { dir: PathBuf },
    #[error(
        "{dir:?} is a share; set mode = \"shared-file\" or, to leave that mode, stop every node and use {store:?} as \
         a standalone node's data_dir"
    )]
    IsAShare { dir: PathBuf, store: PathBuf },
    #[error(
        "{dir:?} holds a restored backup, but the database has served a broker of this name already; use another \
         database or name or, to keep what the database has, empty that directory"
    )]
    SeedTooLate { dir: PathBuf },
    #[error("{dir:?} holds a store, which mode \"postgres\" would not read; choose another data_dir")]
    FilesBesideDatabase { dir: PathBuf },
    #[error("the share {dir:?} belongs to the broker {found:?}; correct the name or choose another data_dir")]
    WrongShare { dir: PathBuf, found: String },
    #[error("{database} refuses this node: {reason}; correct ha.url or the role's rights")]
    Refused { database: String, reason: String },
    #[error("this broker's tables have schema version {version}, which is {level}", version = .level.0)]
    UnknownSchema { level: UnknownLevel },
    #[error("the table {table} is damaged: {what}; restore the database from a backup")]
    Damaged { table: String, what: String },
    #[error("the node's part in the shared store has crashed; start the node again")]
    Crashed,
}

impl Error {
    pub(crate) fn io(action: &'static str, file: &Path, cause: impl Into<io::Error>) -> Self {
        ferrymq_store::Error::Io { action, file: file.into(), cause: cause.into().into() }.into()
    }
}

/// Why a step did not succeed.
#[derive(Clone, Debug)]
pub(crate) enum Setback {
    /// The store is out of reach or has another master. The node goes on as a standby.
    Passing(String),
    Fatal(Error),
}

pub(crate) type Result<T, E = Setback> = std::result::Result<T, E>;

impl Setback {
    pub fn fenced() -> Self {
        Self::Passing("another node has begun a later epoch".into())
    }

    pub fn into_io(self) -> io::Error {
        match self {
            Self::Passing(reason) => io::Error::other(reason),
            Self::Fatal(error) => io::Error::other(error),
        }
    }

    /// The node is stopping, and says why itself.
    pub fn broker_gone() -> Self {
        Self::Passing("the broker has ended".into())
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

impl From<ferrymq_store::Error> for Setback {
    fn from(error: ferrymq_store::Error) -> Self {
        match error {
            ferrymq_store::Error::Closed => Self::Passing(error.to_string()),
            _ => Self::Fatal(error.into()),
        }
    }
}
