//! Turns committed entries into the broker's [`LogEvent`]s, alike in every mode.
//!
//! It owns the fence: a batch counts only if it is the next one of the current epoch. The fence is part of each
//! checkpoint, so every node and every replay ignores the same batches.

use std::time::Instant;

use bytes::Bytes;
use ferrymq_log::{BatchNumber, Epoch, LogEvent, StateView};
use ferrymq_proto::store as pb;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::checkpoint::{Checkpoint, CheckpointInfo};
use crate::entry::{Entry, Payload, Point};
use crate::error::{Error, Result};
use crate::keeper;
use crate::snapshot::Staged;
use crate::store::Store;

/// What a committed entry came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    Blank,
    EpochBegan(Epoch),
    Committed,
    /// The batch is of another epoch or follows a gap. If its epoch is still being served, that must end.
    Ignored {
        epoch: Epoch,
        number: BatchNumber,
    },
}

pub struct Applier {
    store: Store,
    events: mpsc::Sender<LogEvent>,
    applied: Option<Point>,
    fence: Option<pb::Fence>,
    _disk_watcher: JoinSet<()>,
}

impl Applier {
    /// Sends `Restore` if there is a checkpoint, and from now on `DiskFull` whenever that changes. The caller goes on
    /// with the entries after [`Applier::applied`].
    pub async fn start(store: Store, events: mpsc::Sender<LogEvent>) -> Result<Self> {
        let disk_full = store.disk_full();
        Self::start_with(store, events, disk_full).await
    }

    /// Like [`Applier::start`], for a caller that has more disks to consider than this store's.
    pub async fn start_with(
        store: Store,
        events: mpsc::Sender<LogEvent>,
        mut disk_full: watch::Receiver<bool>,
    ) -> Result<Self> {
        let mut applier = Self { store, events, applied: None, fence: None, _disk_watcher: JoinSet::new() };
        applier.restore().await?;
        let mut reported = *disk_full.borrow_and_update();
        if reported {
            applier.send(LogEvent::DiskFull(true)).await?;
        }
        let events = applier.events.clone();
        applier._disk_watcher.spawn(async move {
            while disk_full.wait_for(|&full| full != reported).await.is_ok() {
                reported = !reported;
                if events.send(LogEvent::DiskFull(reported)).await.is_err() {
                    break;
                }
            }
        });
        Ok(applier)
    }

    async fn send(&self, event: LogEvent) -> Result<()> {
        self.events.send(event).await.map_err(|_| Error::Closed)
    }

    async fn restore(&mut self) -> Result<()> {
        let Some(checkpoint) = self.store.shared.catalog.lock().checkpoint.clone() else { return Ok(()) };
        self.applied = Some(checkpoint.info.point.clone());
        self.fence = checkpoint.fence;
        let state = self.store.shared.run(move |shared| checkpoint.state(&shared.disk)).await?;
        self.send(LogEvent::Restore(state)).await
    }

    pub fn applied(&self) -> Option<&Point> {
        self.applied.as_ref()
    }

    /// Reports the next committed entry, which need not have its bodies.
    pub async fn apply(&mut self, entry: &Entry) -> Result<Applied> {
        let (applied, event) = self.admit(entry);
        if let Some(event) = event {
            self.send(event).await?;
        }
        Ok(applied)
    }

    /// [`Applier::apply`] for a thread outside the async runtime.
    pub(crate) fn apply_blocking(&mut self, entry: &Entry) -> Result<Applied> {
        let (applied, event) = self.admit(entry);
        if let Some(event) = event {
            self.events.blocking_send(event).map_err(|_| Error::Closed)?;
        }
        Ok(applied)
    }

    fn admit(&mut self, entry: &Entry) -> (Applied, Option<LogEvent>) {
        self.applied = Some(entry.point());
        self.store.shared.schedule.lock().applied(entry.index, Instant::now());
        match &entry.payload {
            Payload::Blank => (Applied::Blank, None),
            Payload::BeginEpoch => {
                self.fence = Some(pb::Fence { epoch: entry.index, next_number: 1 });
                let epoch = Epoch(entry.index);
                (Applied::EpochBegan(epoch), Some(LogEvent::EpochBegan(epoch)))
            }
            Payload::Batch(batch) => {
                let (epoch, number) = (batch.epoch, batch.number);
                if self.fence != Some(pb::Fence { epoch: epoch.0, next_number: number.0 }) {
                    return (Applied::Ignored { epoch, number }, None);
                }
                self.fence = Some(pb::Fence { epoch: epoch.0, next_number: number.0 + 1 });
                (
                    Applied::Committed,
                    Some(LogEvent::Committed { epoch, number, records: batch.records.clone() }),
                )
            }
        }
    }

    /// Asks the broker for its state at the applied point, without waiting for the answer. `None` if nothing was ever
    /// applied. `meta` comes back in [`CheckpointInfo`].
    pub async fn checkpoint(&mut self, meta: Bytes) -> Result<Option<PendingCheckpoint>> {
        let Some(point) = self.applied.clone() else { return Ok(None) };
        let (reply, view) = oneshot::channel();
        self.send(LogEvent::Checkpoint(reply)).await?;
        self.store.shared.schedule.lock().checkpoint_began(Instant::now());
        let head = pb::CheckpointHead { point: Some(point.into()), meta, fence: self.fence };
        Ok(Some(PendingCheckpoint { store: self.store.clone(), head, view }))
    }

    /// Atomically makes the snapshot the store's content, purges the log through its point and sends `Restore`.
    /// Later entries stay, so the caller first cuts any that conflict with it.
    pub async fn install(&mut self, Staged { checkpoint, packs }: Staged) -> Result<()> {
        self.store.shared.run(|shared| keeper::install(shared, checkpoint, packs)).await?;
        self.restore().await
    }
}

/// A checkpoint whose point is fixed, so that applying can go on while it is written.
pub struct PendingCheckpoint {
    store: Store,
    head: pb::CheckpointHead,
    view: oneshot::Receiver<Box<dyn StateView>>,
}

impl PendingCheckpoint {
    /// Returns the newest checkpoint, which is a later one if an install overtook this.
    pub async fn write(self) -> Result<CheckpointInfo> {
        let Self { store, head, view } = self;
        let view = view.await.map_err(|_| Error::Closed)?;
        // In a group, an entry can be applied before this node has flushed the bodies that the state refers to.
        store.flush().await?;
        store.shared.run(move |shared| keeper::adopt(shared, Checkpoint::write(shared, &head, &*view)?)).await
    }
}
