//! Standalone mode: a batch is committed when this node's disk has it.
//!
//! The broker's thread queues a batch for the writer, and the writer's thread sends `Committed` straight back.

use std::sync::Arc;

use bytes::Bytes;
use ferrymq_log::{Batch, Epoch, FormatLevel, Log, LogEvent, Mastership};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::applier::{Applied, Applier};
use crate::config::{Mode, StoreConfig};
use crate::entry::{Detail, Entry, Payload, Point};
use crate::error::{Error, Result};
use crate::store::Store;

const REPLAY_STEP_BYTES: u64 = 1 << 20;

/// The log of a broker that is one node. It is master for one epoch, from `open` until shutdown or failure.
pub struct LocalLog {
    store: Store,
    /// Dropping it ends the epoch too.
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl LocalLog {
    /// Opens the store, replays it, begins an epoch and sends `Elected`. The broker must take events meanwhile.
    pub async fn open(config: StoreConfig, events: mpsc::Sender<LogEvent>) -> Result<Self> {
        assert_eq!(config.mode, Mode::Standalone, "a local log commits without asking any peer");
        Self::start(Store::open(config).await?, events).await
    }

    pub(crate) async fn start(store: Store, events: mpsc::Sender<LogEvent>) -> Result<Self> {
        let applier = match take_over(&store, &events).await {
            Ok(applier) => applier,
            Err(error) => return store.close().await.and(Err(error)),
        };
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(serve(store.clone(), applier, events, stopped));
        Ok(Self { store, stop, task })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Commits what was appended, sends `Deposed` and closes the store.
    pub async fn shutdown(self) -> Result<()> {
        drop(self.stop);
        self.task.await.unwrap_or(Err(Error::Closed))
    }
}

async fn take_over(store: &Store, events: &mpsc::Sender<LogEvent>) -> Result<Arc<Mutex<Applier>>> {
    if store.is_seed() {
        store.plant(Point { index: 1, tag: Bytes::new() }, Bytes::new()).await?;
    }
    let mut applier = Applier::start(store.clone(), events.clone()).await?;
    let index = store.indexes().end.max(1);
    store.append(vec![Entry { index, tag: Bytes::new(), payload: Payload::BeginEpoch }], drop)?;
    store.flush().await?;
    loop {
        let next = applier.applied().map_or(0, |point| point.index + 1);
        if next > index {
            break;
        }
        for entry in store.read_records(next..index + 1, REPLAY_STEP_BYTES).await? {
            applier.apply(&entry).await?;
        }
    }
    let applier = Arc::new(Mutex::new(applier));
    let next_index = parking_lot::Mutex::new(index + 1);
    let mastership = Mastership {
        epoch: Epoch(index),
        broker_id: store.broker_id().expect("a standalone store has a broker id"),
        founding_level: FormatLevel::HIGHEST,
        log: Arc::new(Appender { store: store.clone(), applier: applier.clone(), next_index }),
        bodies: Arc::new(store.clone()),
    };
    events.send(LogEvent::Elected(mastership)).await.map_err(|_| Error::Closed)?;
    Ok(applier)
}

/// Takes checkpoints until the epoch ends.
async fn serve(
    store: Store,
    applier: Arc<Mutex<Applier>>,
    events: mpsc::Sender<LogEvent>,
    stopped: oneshot::Receiver<()>,
) -> Result<()> {
    let checkpoints = async {
        loop {
            // Also after a restart, which may have come between a checkpoint and its purge.
            if let Some(checkpoint) = store.checkpoint() {
                store.purge(checkpoint.point)?;
            }
            store.checkpoint_due().await;
            let pending = applier.lock().await.checkpoint(Bytes::new()).await?;
            if let Some(pending) = pending {
                pending.write().await?;
            }
        }
    };
    // Whatever the cause, closing reports it if it was a failure.
    let _: Result<()> = tokio::select! {
        _ = stopped => Ok(()),
        error = store.failed() => Err(error),
        result = checkpoints => result,
    };
    let outcome = store.close().await;
    // A broker that has gone needs no telling.
    let _ = events.send(LogEvent::Deposed).await;
    outcome
}

struct Appender {
    store: Store,
    applier: Arc<Mutex<Applier>>,
    next_index: parking_lot::Mutex<u64>,
}

impl Log for Appender {
    fn append(&self, batch: Batch) {
        let mut next_index = self.next_index.lock();
        let entry = Entry { index: *next_index, tag: Bytes::new(), payload: Payload::Batch(batch) };
        *next_index += 1;
        let committed = entry.copy(Detail::WithoutBodies);
        let (applier, shared) = (self.applier.clone(), self.store.shared.clone());
        let done = move |flushed: Result<()>| {
            if flushed.is_ok()
                && let Ok(Applied::Ignored { epoch, number }) =
                    applier.blocking_lock().apply_blocking(&committed)
            {
                shared.fail(&Error::BatchOutOfOrder { epoch: epoch.0, number: number.0 });
            }
        };
        match self.store.append(vec![entry], done) {
            // `Deposed` is on its way.
            Ok(()) | Err(Error::Closed) => {}
            Err(error) => self.store.shared.fail(&error),
        }
    }
}
