//! The broker as openraft's state machine: committed entries become [`LogEvent`]s, and checkpoints are snapshots.

use std::io;
use std::sync::Arc;

use ferrymq_log::{Epoch, LogEvent, Mastership};
use ferrymq_store::{self as store, Applied, Applier, Export, PendingCheckpoint, Staged, Store};
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::{Mutex, mpsc, watch};

use super::codec;
use super::types::{LogId, Proposal, SnapshotMeta, StoredMembership, Types};

pub(crate) type Snapshot = openraft::type_config::alias::SnapshotOf<Types, Image>;

/// A checkpoint with its live bodies.
pub(crate) enum Image {
    /// In the store that wrote it.
    Exported(Export),
    /// Copied beside the content that it is to replace.
    Staged(Staged),
    /// Of a node that has applied nothing. It is never sent or installed.
    Empty,
}

/// The one way to the broker's event channel. Its lock keeps `Elected` and `Deposed` in step with the log: a node
/// is elected only while its epoch is the newest applied, and is deposed before anything newer is.
pub(crate) struct Feed {
    applier: Applier,
    events: mpsc::Sender<LogEvent>,
    epoch: Option<Epoch>,
    elected: bool,
}

impl Feed {
    /// False if the log has moved past the epoch or the broker has gone.
    pub async fn elect(&mut self, mastership: Mastership) -> bool {
        self.elected = self.epoch == Some(mastership.epoch)
            && self.events.send(LogEvent::Elected(mastership)).await.is_ok();
        self.elected
    }

    /// Does nothing unless elected.
    pub async fn depose(&mut self) {
        if std::mem::take(&mut self.elected) {
            self.events.send(LogEvent::Deposed).await.ok();
        }
    }
}

pub(crate) struct StateMachine {
    store: Store,
    feed: Arc<Mutex<Feed>>,
    membership: StoredMembership,
}

impl StateMachine {
    /// Restores the broker from the store's checkpoint, if there is one. `held` says when producers must wait.
    pub async fn start(
        store: Store,
        events: mpsc::Sender<LogEvent>,
        held: watch::Receiver<bool>,
    ) -> io::Result<StateMachine> {
        let checkpoint = store.checkpoint();
        if store.purged().map(|point| point.index) > checkpoint.as_ref().map(|info| info.point.index) {
            return Err(io::Error::other("entries that no checkpoint covers have been purged"));
        }
        let meta = checkpoint.as_ref().map(codec::load_checkpoint_meta).transpose()?;
        let applier = Applier::start_with(store.clone(), events.clone(), held).await?;
        let feed = Arc::new(Mutex::new(Feed { applier, events, epoch: None, elected: false }));
        Ok(StateMachine { store, feed, membership: meta.unwrap_or_default().last_membership })
    }

    pub fn feed(&self) -> Arc<Mutex<Feed>> {
        self.feed.clone()
    }

    async fn stage(&self, image: Image) -> io::Result<Staged> {
        match image {
            Image::Staged(staged) => Ok(staged),
            Image::Exported(mut export) => {
                let mut import = self.store.import();
                while let Some(chunk) = export.next().await? {
                    import.push(chunk).await?;
                }
                Ok(import.finish().await?)
            }
            Image::Empty => Err(io::Error::other("an empty snapshot cannot be installed")),
        }
    }
}

fn current_snapshot(store: &Store) -> io::Result<Option<Snapshot>> {
    let Some(export) = store.export() else { return Ok(None) };
    Ok(Some(Snapshot {
        meta: codec::load_checkpoint_meta(export.info())?,
        snapshot: Image::Exported(export),
    }))
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = Checkpointer;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let applied = self.feed.lock().await.applier.applied().map(codec::load_point).transpose()?;
        Ok((applied, self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut feed = self.feed.lock().await;
            match &entry.payload {
                EntryPayload::Membership(membership) => {
                    self.membership = StoredMembership::new(Some(entry.log_id), membership.clone());
                }
                EntryPayload::Normal(Proposal::BeginEpoch) => {
                    feed.depose().await;
                    feed.epoch = Some(Epoch(entry.log_id.index));
                }
                EntryPayload::Normal(Proposal::Batch(_)) | EntryPayload::Blank => {}
            }
            let applied = feed.applier.apply(&codec::store_entry(entry)).await?;
            if let Some(responder) = responder {
                responder.send(!matches!(applied, Applied::Ignored { .. }));
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Checkpointer> {
        let builder = self.get_snapshot_builder().await;
        (force || builder.pending.is_some()).then_some(builder)
    }

    async fn get_snapshot_builder(&mut self) -> Checkpointer {
        let meta = codec::store_checkpoint_meta(&self.membership);
        let pending = self.feed.lock().await.applier.checkpoint(meta).await.transpose();
        Checkpointer { store: self.store.clone(), pending }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        let staged = self.stage(image).await?;
        let mut feed = self.feed.lock().await;
        feed.depose().await;
        feed.epoch = None;
        feed.applier.install(staged).await?;
        self.membership = meta.last_membership.clone();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        current_snapshot(&self.store)
    }
}

/// Writes one checkpoint while applying goes on.
pub(crate) struct Checkpointer {
    store: Store,
    pending: Option<Result<PendingCheckpoint, store::Error>>,
}

impl RaftSnapshotBuilder<Types> for Checkpointer {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if let Some(pending) = self.pending.take() {
            pending?.write().await?;
        }
        let empty = || Snapshot { meta: SnapshotMeta::default(), snapshot: Image::Empty };
        Ok(current_snapshot(&self.store)?.unwrap_or_else(empty))
    }
}
