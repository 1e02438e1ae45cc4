//! Segments, checkpoints and message bodies on a local disk: the one store under standalone and Raft mode.
//!
//! A [`Store`] is a log whose segments are also where message bodies stay. An [`Applier`] reports its committed
//! entries to the broker and takes checkpoints, after which dead bodies are deleted. [`LocalLog`] joins the two for a
//! broker of one node, and [`Scratch`] holds the bodies that need not be durable.
//!
//! Async functions need a tokio runtime and never block it. `docs/storage.md` describes the files and recovery.

mod applier;
mod catalog;
mod checkpoint;
mod config;
mod disk;
mod draft;
mod entry;
mod error;
mod format;
mod keeper;
mod local;
mod manifest;
mod positions;
mod read;
mod record;
mod recovery;
mod schedule;
mod scratch;
mod shared;
mod snapshot;
mod spare;
mod store;
mod tail;
#[cfg(test)]
mod tests;
mod writer;

pub use applier::{Applied, Applier, PendingCheckpoint};
pub use checkpoint::CheckpointInfo;
pub use config::{Mode, StoreConfig};
pub use entry::{Entry, Payload, Point};
pub use error::Error;
pub use local::LocalLog;
pub use scratch::{Scratch, ScratchLimits};
pub use snapshot::{Export, Import, Staged};
pub use store::Store;
