//! The two seams below the broker: a *log* that makes batches durable in order, and the *bodies* they carried.
//!
//! A log (a local disk, a Raft group) drives the broker through one ordered stream of [`LogEvent`]s. It never
//! looks inside records or state, and the broker never learns where a body lies.

use std::fmt;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
pub use ferrymq_proto::{FormatLevel, UnknownLevel};
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

/// One unbroken spell of mastership: the log index of the entry that began it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub u64);

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Counts the batches of one epoch, from 1 and without gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BatchNumber(pub u64);

/// Names a stored body, alike on every node.
///
/// No id is used twice, not even after a batch was lost or ignored. Ids mostly rise along the log, with gaps and
/// with jumps of 2^36 between epochs; the pieces of a large message trail behind the ids around them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BodyId(pub u64);

/// What the master makes durable in one step: one log entry, seldom over 512 KiB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub epoch: Epoch,
    pub number: BatchNumber,
    pub records: Bytes,
    /// Readable through [`Bodies`] from the batch's [`LogEvent::Committed`] until a checkpoint finds them dead.
    pub bodies: Vec<(BodyId, Bytes)>,
}

/// The master's way into the log, good for one epoch.
pub trait Log: Send + Sync {
    /// Queues the batch and returns at once; the broker keeps only a few in flight. The answer is
    /// [`LogEvent::Committed`] or else [`LogEvent::Deposed`], which leaves the outcome unknown.
    fn append(&self, batch: Batch);
}

/// Reads bodies by id.
pub trait Bodies: Send + Sync {
    /// The body if it is in memory. Never waits for a disk.
    fn cached(&self, id: BodyId) -> Option<Bytes>;

    /// One answer for each id, in order; `None` for a body that has been dropped.
    fn read(&self, ids: Vec<BodyId>) -> BoxFuture<'static, Result<Vec<Option<Bytes>>, ReadError>>;
}

/// A body is damaged or the disk failed. The text names the file and offset; the node must stop serving.
#[derive(Debug, thiserror::Error)]
#[error("cannot read a message body: {0}")]
pub struct ReadError(pub String);

/// The broker's durable state, frozen at one point of the event stream. Both methods are slow: call them on a
/// thread that may block.
pub trait StateView: Send + Sync {
    /// Writes the bytes that [`LogEvent::Restore`] takes back.
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()>;

    /// The bodies still needed, as sorted, disjoint ranges of ids, which may include ids that the log does not
    /// hold. Every other body committed before this point is dead.
    fn live_bodies(&self) -> Vec<Range<u64>>;
}

/// What a master needs to serve one epoch.
pub struct Mastership {
    pub epoch: Epoch,
    /// The same on every node of the broker, for its whole life.
    pub broker_id: String,
    /// The format level to start at, if the broker has stored nothing yet. Every node knows it.
    pub founding_level: FormatLevel,
    pub log: Arc<dyn Log>,
    pub bodies: Arc<dyn Bodies>,
}

/// What a log tells the broker.
///
/// `Restore`, `EpochBegan` and `Committed` come in log order and are the same on every node and in recovery.
pub enum LogEvent {
    /// Replace all durable state with this checkpoint, whose checksum has been verified.
    Restore(Box<dyn Read + Send>),
    /// The entry that begins an epoch is committed. No batch of an earlier epoch follows.
    EpochBegan(Epoch),
    /// The next batch of the current epoch is durable. A batch of another epoch, or one after a gap, is never
    /// reported.
    Committed { epoch: Epoch, number: BatchNumber, records: Bytes },
    /// This node is master of the epoch that has just begun.
    Elected(Mastership),
    /// This node is master no longer. Batches of its epoch may still be reported as committed.
    Deposed,
    /// Asks for the state that the events so far have led to.
    Checkpoint(oneshot::Sender<Box<dyn StateView>>),
    /// Whether the store is at its disk limit, so that producers must wait. Sent when the answer changes.
    DiskFull(bool),
}

/// A log that has left a batch uncommitted for so long counts as serving nobody.
pub const STALL: std::time::Duration = std::time::Duration::from_secs(5);

/// The bounded channel from a log to the broker.
pub fn channel() -> (mpsc::Sender<LogEvent>, mpsc::Receiver<LogEvent>) {
    mpsc::channel(256)
}
