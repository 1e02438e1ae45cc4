//! Segments, checkpoints and message bodies on a local disk: the one store under standalone and Raft mode.
//!
//! A [`Store`] is a log whose segments are also where message bodies stay. An [`Applier`] reports its committed
//! entries to the broker and takes checkpoints, after which dead bodies are deleted. [`LocalLog`] joins the two for a
//! broker of one node, and [`Scratch`] holds the bodies that need not be durable.
//!
//! [`backup`] streams a running broker's content. Offline, a [`survey`] reads a directory past any damage, and a
//! [`Seeder`] writes a new one.
//!
//! Async functions need a tokio runtime and never block it. `docs/storage.md` describes the files and recovery.

mod applier;
pub mod backup;
mod catalog;
mod checkpoint;
mod compressed;
mod config;
mod disk;
mod draft;
mod entry;
mod error;
mod fork;
mod format;
mod ids;
mod keeper;
mod local;
mod manifest;
mod meters;
mod parity;
mod positions;
mod read;
mod recent;
mod record;
mod recovery;
mod rescue;
mod reserve;
mod schedule;
mod scratch;
mod scrub;
mod seed;
mod shared;
mod snapshot;
mod space;
mod spare;
mod store;
pub mod survey;
mod tail;
#[cfg(test)]
mod tests;
mod writer;

pub use applier::{Applied, Applier, PendingCheckpoint};
pub use checkpoint::CheckpointInfo;
pub use config::{Mode, StoreConfig};
pub use entry::{Entry, Payload, Point};
pub use error::Error;
pub use ids::BodyIds;
pub use local::LocalLog;
pub use meters::{Meters, Space, latency_histogram};
pub use schedule::{Last, Schedule};
pub use scratch::{Scratch, ScratchLimits};
pub use seed::Seeder;
pub use snapshot::{Export, Import, Staged};
pub use store::Store;
