//! A broker whose whole state is the set of bodies that it keeps, and two ways to drive it.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};

use ferrymq_log::{LogEvent, Mastership, StateView};
use tokio::sync::{mpsc, watch};

use super::*;
use crate::{Applier, CheckpointInfo, LocalLog, Staged};

#[derive(Clone, Default)]
pub struct Toy {
    pub kept: BTreeSet<u64>,
    pub restores: u32,
    pub committed: Option<(Epoch, BatchNumber)>,
    pub master: Option<Arc<Mastership>>,
    pub deposed: bool,
    pub disk_full: bool,
}

/// Keeps each id that the bytes name and that is not yet kept, and drops each that is.
pub fn toggle(kept: &mut BTreeSet<u64>, ids: &[u8]) {
    for id in ids.chunks(8).map(|bytes| u64::from_le_bytes(bytes.try_into().unwrap())) {
        if !kept.remove(&id) {
            kept.insert(id);
        }
    }
}

pub fn batch(epoch: u64, number: u64, keep: Range<u64>, drop: impl IntoIterator<Item = u64>) -> Batch {
    let records = keep.clone().chain(drop).flat_map(u64::to_le_bytes).collect();
    Batch { epoch: Epoch(epoch), number: BatchNumber(number), records, bodies: bodies(keep) }
}

pub struct View(pub BTreeSet<u64>);

impl StateView for View {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|id| out.write_all(&id.to_le_bytes()))
    }

    fn live_bodies(&self) -> Vec<Range<u64>> {
        let ids: Vec<u64> = self.0.iter().copied().collect();
        ids.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[run.len() - 1] + 1).collect()
    }
}

impl Toy {
    pub fn start() -> (mpsc::Sender<LogEvent>, watch::Receiver<Self>) {
        let (events, mut inbox) = ferrymq_log::channel();
        let (toy, watcher) = watch::channel(Self::default());
        tokio::spawn(async move {
            while let Some(event) = inbox.recv().await {
                toy.send_modify(|toy| toy.handle(event));
            }
        });
        (events, watcher)
    }

    fn handle(&mut self, event: LogEvent) {
        match event {
            LogEvent::Restore(mut state) => {
                let mut ids = Vec::new();
                state.read_to_end(&mut ids).unwrap();
                self.kept.clear();
                toggle(&mut self.kept, &ids);
                self.restores += 1;
            }
            LogEvent::EpochBegan(epoch) => self.committed = Some((epoch, BatchNumber(0))),
            LogEvent::Committed { epoch, number, records } => {
                toggle(&mut self.kept, &records);
                self.committed = Some((epoch, number));
            }
            LogEvent::Elected(mastership) => self.master = Some(Arc::new(mastership)),
            LogEvent::Deposed => (self.master, self.deposed) = (None, true),
            LogEvent::Checkpoint(reply) => drop(reply.send(Box::new(View(self.kept.clone())))),
            LogEvent::DiskFull(full) => self.disk_full = full,
        }
    }
}

/// The toy on a [`LocalLog`].
pub struct Standalone {
    pub log: LocalLog,
    pub toy: watch::Receiver<Toy>,
    pub master: Arc<Mastership>,
    number: u64,
}

impl Standalone {
    pub async fn open(config: StoreConfig) -> Self {
        let (events, toy) = Toy::start();
        Self::serving(LocalLog::open(config, events).await.unwrap(), toy).await
    }

    pub async fn serving(log: LocalLog, mut toy: watch::Receiver<Toy>) -> Self {
        let master = toy.wait_for(|toy| toy.master.is_some()).await.unwrap().master.clone().unwrap();
        Self { log, toy, master, number: 0 }
    }

    pub fn propose(&mut self, keep: Range<u64>, drop: impl IntoIterator<Item = u64>) {
        self.number += 1;
        self.master.log.append(batch(self.master.epoch.0, self.number, keep, drop));
    }

    /// Whether the batch was committed, rather than the master deposed.
    pub async fn commit(&mut self, keep: Range<u64>, drop: impl IntoIterator<Item = u64>) -> bool {
        self.propose(keep, drop);
        let wanted = Some((self.master.epoch, BatchNumber(self.number)));
        !self.toy.wait_for(|toy| toy.committed == wanted || toy.deposed).await.unwrap().deposed
    }

    pub fn kept(&self) -> Vec<u64> {
        self.toy.borrow().kept.iter().copied().collect()
    }
}

/// The toy on an [`Applier`], driven step by step as a member of a group would be.
pub struct Member {
    pub store: Store,
    pub applier: Applier,
    events: mpsc::Sender<LogEvent>,
    epoch: u64,
    number: u64,
}

impl Member {
    /// Restores and replays.
    pub async fn start(store: Store) -> Result<Self, Error> {
        let (events, _) = Toy::start();
        let mut applier = Applier::start(store.clone(), events.clone()).await?;
        let next = applier.applied().map_or(0, |point| point.index + 1);
        for entry in store.read_records(next..u64::MAX, u64::MAX).await? {
            applier.apply(&entry).await?;
        }
        Ok(Self { store, applier, events, epoch: 0, number: 0 })
    }

    pub async fn leading(store: Store) -> Self {
        let mut member = Self::start(store).await.unwrap();
        member.begin_epoch().await.unwrap();
        member
    }

    pub async fn commit_payload(&mut self, payload: Payload) -> Result<crate::Applied, Error> {
        let entry = entry_with(self.store.indexes().end, payload);
        self.store.append(vec![entry.clone()], drop)?;
        self.applier.apply(&entry).await
    }

    pub async fn begin_epoch(&mut self) -> Result<(), Error> {
        (self.epoch, self.number) = (self.store.indexes().end, 0);
        self.commit_payload(Payload::BeginEpoch).await.map(drop)
    }

    /// Applies a batch without waiting for the local disk.
    pub async fn commit(
        &mut self,
        keep: Range<u64>,
        drop: impl IntoIterator<Item = u64>,
    ) -> Result<(), Error> {
        self.number += 1;
        let applied = self.commit_payload(Payload::Batch(batch(self.epoch, self.number, keep, drop))).await?;
        assert_eq!(applied, crate::Applied::Committed);
        Ok(())
    }

    /// Keeps the bodies, five to a batch.
    pub async fn fill(&mut self, ids: Range<u64>) {
        for first in ids.clone().step_by(5) {
            self.commit(first..ids.end.min(first + 5), []).await.unwrap();
        }
    }

    pub async fn checkpoint(&mut self) -> Result<CheckpointInfo, Error> {
        self.applier.checkpoint("meta".into()).await?.unwrap().write().await
    }

    pub async fn checkpoint_and_purge(&mut self) -> Result<(), Error> {
        let info = self.checkpoint().await?;
        self.store.purge(info.point)
    }

    /// What the toy keeps once it has handled every event so far.
    pub async fn kept(&self) -> Vec<u64> {
        let (reply, view) = tokio::sync::oneshot::channel();
        assert!(self.events.send(LogEvent::Checkpoint(reply)).await.is_ok());
        view.await.unwrap().live_bodies().into_iter().flatten().collect()
    }

    pub async fn assert_keeps(&self, ids: impl IntoIterator<Item = u64>) {
        let ids: Vec<u64> = ids.into_iter().collect();
        assert_eq!(self.kept().await, ids);
        assert_holds(&self.store, ids).await;
    }
}

pub async fn export_all(mut export: crate::Export) -> Vec<Bytes> {
    let mut chunks = Vec::new();
    while let Some(chunk) = export.next().await.unwrap() {
        chunks.push(chunk);
    }
    chunks
}

pub async fn stage(store: &Store, chunks: &[Bytes]) -> Result<Staged, Error> {
    let mut import = store.import();
    for chunk in chunks {
        import.push(chunk.clone()).await?;
    }
    import.finish().await
}
