//! What can go wrong in a store, sorted by what the caller does next.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the data directory {dir:?} is in use by another process; stop it or choose another data_dir")]
    Locked { dir: PathBuf },
    #[error(
        "the data directory {dir:?} belongs to {found}, but this is {wanted}; correct the configuration or choose another data_dir"
    )]
    WrongDirectory { dir: PathBuf, found: String, wanted: String },
    /// The file is sound, so it must not be set aside.
    #[error(
        "{file:?} has format version {version}, which this release cannot read; run the release that wrote it"
    )]
    UnknownFormat { file: PathBuf, version: u32 },
    /// The same holds for this.
    #[error("{file:?} is of {level}")]
    UnknownLevel { file: PathBuf, level: ferrymq_proto::UnknownLevel },
    #[error("{file:?} is damaged at offset {offset}: {what}; {}", remedy(.file))]
    Damaged { file: PathBuf, offset: u64, what: &'static str },
    #[error("{file:?} is missing; put it back or, {}", remedy(.file))]
    Missing { file: PathBuf },
    #[error("{dir:?} holds no FerryMQ store; name a node's data_dir")]
    NoStore { dir: PathBuf },
    #[error("{dir:?} is not empty: it holds {found:?}; name a directory that is empty or does not exist")]
    NotEmpty { dir: PathBuf, found: String },
    #[error("{dir:?} was left by an interrupted restore or salvage; delete it and run that command again")]
    Unfinished { dir: PathBuf },
    /// In an open store this is final: nothing is retried.
    #[error("cannot {action} {file:?}: {cause}; check the permissions, free space and health of that disk")]
    Io { action: &'static str, file: PathBuf, cause: Arc<io::Error> },
    #[error("a store limit of {bytes} bytes is too small; allow at least {least}")]
    LimitTooSmall { bytes: u64, least: u64 },
    #[error("log entry {index} is out of order: the next one is {expected}")]
    OutOfOrder { index: u64, expected: u64 },
    #[error("batch {number} of epoch {epoch} is out of order; restart the node")]
    BatchOutOfOrder { epoch: u64, number: u64 },
    #[error("{what} of {bytes} bytes is over the limit of {limit}")]
    TooLong { what: &'static str, bytes: u64, limit: u64 },
    /// The store is unharmed; start the transfer again.
    #[error("cannot import the snapshot: {0}")]
    BadSnapshot(&'static str),
    /// The store was closed, or the broker dropped its event receiver.
    #[error("the store is closed")]
    Closed,
}

fn remedy(file: &Path) -> String {
    let dir = file.parent().unwrap_or(file);
    format!(
        "unless peers refill this node, restore a backup or run: ferrymq store salvage --data-dir {dir:?}"
    )
}

impl Error {
    /// Where the damage is: the file, and the offset unless it is missing.
    pub fn place(&self) -> Option<(&Path, Option<u64>)> {
        match self {
            Self::Damaged { file, offset, .. } => Some((file, Some(*offset))),
            Self::Missing { file } => Some((file, None)),
            _ => None,
        }
    }

    /// Whether data that was once safe is gone, so that the directory must be set aside or restored.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing { .. })
    }

    pub(crate) fn stops_the_store(&self) -> bool {
        self.is_damage()
            || matches!(self, Self::Io { .. } | Self::UnknownFormat { .. } | Self::UnknownLevel { .. })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
