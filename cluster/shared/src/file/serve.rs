//! One claim on a share: inheriting the store, and committing to it behind the fence.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use ferrymq_log::{Batch, Bodies, BodyId, Epoch};
use ferrymq_store::backup::{Contents, Source};
use ferrymq_store::{Applier, Entry, Payload, Point, Store, StoreConfig};
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::layout::{self, EpochDir, Lock, newest_store};
use super::nodes::NodeFiles;
use super::on_share;
use crate::election::Claim;
use crate::error::{Result, Setback};
use crate::term::{Batches, Serving, Shelves, Term};

const REPLAY_STEP_BYTES: u64 = 1 << 20;
/// A predecessor that is still writing stops at its next sync or heartbeat.
const FORK_RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// A successor needs no closed store, so a slow share does not hold up the handover for longer.
const CLOSE_PATIENCE: Duration = Duration::from_millis(250);
/// How long a master whose store has failed waits to learn whether it had been deposed.
const VERDICT_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Holder {
    dir: EpochDir,
    lock: Lock,
    config: StoreConfig,
    beats: AtomicU64,
    store: OnceLock<Store>,
}

impl Holder {
    pub(super) fn new(dir: EpochDir, lock: Lock, config: StoreConfig) -> Self {
        Self { dir, lock, config, beats: AtomicU64::new(0), store: OnceLock::new() }
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&EpochDir) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.dir.clone();
        on_share(self.dir.share(), move || job(&dir)).await
    }

    async fn check_fence(&self) -> Result<()> {
        check_fence(self.dir.clone()).await
    }

    /// Gives this epoch a store with all that any earlier one has confirmed.
    async fn inherit(&self) -> Result<Store> {
        if let Err(setback) = self.fill_draft().await {
            self.run(EpochDir::discard_draft).await?;
            return Err(setback);
        }
        self.run(EpochDir::publish).await?;
        self.check_fence().await?;
        let dir = self.dir.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = dir.delete_predecessors() {
                warn!(%error, "cannot delete the epochs before {:?}; the next master tries again", dir.path);
            }
        });
        Ok(Store::open(StoreConfig { dir: self.dir.store(), ..self.config.clone() }).await?)
    }

    async fn fill_draft(&self) -> Result<()> {
        let Some(source) = self.run(|dir| newest_store(dir.share())).await? else {
            return self.found().await;
        };
        loop {
            self.run(EpochDir::make_empty_draft).await?;
            if Store::fork(&source, &self.dir.draft()).await? {
                return Ok(());
            }
            sleep(FORK_RETRY_INTERVAL).await;
        }
    }

    async fn found(&self) -> Result<()> {
        if let Some(file) = self.run(|dir| layout::lost_store(dir.share())).await? {
            return Err(ferrymq_store::Error::Missing { file }.into());
        }
        self.run(EpochDir::make_empty_draft).await?;
        Ok(Store::open(StoreConfig { dir: self.dir.draft(), ..self.config.clone() }).await?.close().await?)
    }

    /// Reports the entries that the store has synced, once the fence has been seen to stand after that sync.
    async fn confirm(
        &self,
        mut synced: mpsc::UnboundedReceiver<Vec<Entry>>,
        applier: &Mutex<Applier>,
    ) -> Result<Infallible> {
        loop {
            let mut groups = Vec::new();
            if synced.recv_many(&mut groups, usize::MAX).await == 0 {
                return Err(ferrymq_store::Error::Closed.into());
            }
            self.check_fence().await?;
            let mut applier = applier.lock().await;
            for entry in groups.iter().flatten() {
                applier.apply(entry).await?;
            }
        }
    }
}

impl Claim for Holder {
    async fn beat(&self, master: Option<&str>) -> Result<()> {
        let (count, master) = (self.beats.fetch_add(1, Ordering::Relaxed) + 1, master.map(String::from));
        self.check_fence().await?;
        self.run(move |dir| dir.beat(count, master.as_deref())).await
    }

    async fn serve(&self, term: &Term) -> Result<Infallible> {
        let store = self.inherit().await?;
        let store = self.store.get_or_init(|| store);
        if store.is_seed() {
            store.plant(Point { index: 1, tag: Bytes::new() }, Bytes::new()).await?;
        }
        let epoch = store.indexes().end.max(1);
        store.append(vec![Entry { index: epoch, tag: Bytes::new(), payload: Payload::BeginEpoch }], drop)?;
        term.reset().await?;
        let mut applier = Applier::start(store.clone(), term.events.clone()).await?;
        store.flush().await?;
        while let Some(next) = Some(applier.applied().map_or(0, |at| at.index + 1)).filter(|&at| at <= epoch)
        {
            for entry in store.read_records(next..epoch + 1, REPLAY_STEP_BYTES).await? {
                applier.apply(&entry).await?;
            }
        }
        self.check_fence().await?;

        let broker_id = store.broker_id().expect("a standalone store has a broker id");
        let source = Arc::new(Backups { store: store.clone(), dir: self.dir.clone() });
        let roster = Arc::new(NodeFiles { share: self.dir.share().to_owned(), store: store.clone() });
        let serving = Serving { source, roster };
        let (batches, reads) = term.elect(Epoch(epoch), broker_id, Arc::new(store.clone()), serving).await?;
        let (applier, (done, synced)) = (Mutex::new(applier), mpsc::unbounded_channel());
        tokio::select! {
            biased;
            error = store.failed() => Err(error.into()),
            lost = append(store, batches, epoch + 1, done) => lost,
            lost = self.confirm(synced, &applier) => lost,
            lost = take_checkpoints(store, &applier) => lost,
            lost = reads.first() => lost,
        }
    }

    async fn release(self, mut cause: Setback) -> Setback {
        if let Some(store) = self.store.get()
            && let Ok(Err(error)) = timeout(CLOSE_PATIENCE, store.close()).await
        {
            cause = error.into();
        }
        // A deposed master's files are deleted under it.
        if let Setback::Fatal(_) = cause
            && let Ok(Err(setback)) = timeout(VERDICT_PATIENCE, self.check_fence()).await
        {
            cause = setback;
        }
        let Self { lock, .. } = self;
        let _ = timeout(CLOSE_PATIENCE, tokio::task::spawn_blocking(move || drop(lock))).await;
        cause
    }
}

async fn check_fence(dir: EpochDir) -> Result<()> {
    let share = dir.share().to_owned();
    if on_share(&share, move || dir.is_newest()).await? { Ok(()) } else { Err(Setback::fenced()) }
}

async fn append(
    store: &Store,
    mut batches: Batches,
    mut next_index: u64,
    done: mpsc::UnboundedSender<Vec<Entry>>,
) -> Result<Infallible> {
    loop {
        let (mut entries, mut reports) = (Vec::new(), Vec::new());
        for batch in batches.next().await? {
            let entry =
                |batch| Entry { index: next_index, tag: Bytes::new(), payload: Payload::Batch(batch) };
            reports.push(entry(Batch { records: batch.records.clone(), bodies: Vec::new(), ..batch }));
            entries.push(entry(batch));
            next_index += 1;
        }
        let done = done.clone();
        // A failure is reported by the store itself.
        store.append(entries, move |outcome| drop(outcome.map(|()| done.send(reports))))?;
    }
}

async fn take_checkpoints(store: &Store, applier: &Mutex<Applier>) -> Result<Infallible> {
    loop {
        // Also after a takeover, which may have come between a checkpoint and its purge.
        if let Some(checkpoint) = store.checkpoint() {
            store.purge(checkpoint.point)?;
        }
        store.checkpoint_due().await;
        let pending = applier.lock().await.checkpoint(Bytes::new()).await?;
        if let Some(pending) = pending {
            pending.write().await?;
        }
    }
}

struct Backups {
    store: Store,
    dir: EpochDir,
}

impl Source for Backups {
    fn contents(&self) -> BoxFuture<'_, io::Result<Contents>> {
        Box::pin(async {
            let contents = self.store.contents().await?;
            // A deposed master's would lack what its successor has confirmed.
            check_fence(self.dir.clone()).await.map_err(Setback::into_io)?;
            Ok(contents)
        })
    }

    fn disk_bytes(&self) -> Option<u64> {
        Some(self.store.disk_bytes())
    }
}

impl Shelves for Store {
    fn cached(&self, id: BodyId) -> Option<Bytes> {
        Bodies::cached(self, id)
    }

    fn read(self: Arc<Self>, ids: Vec<BodyId>) -> BoxFuture<'static, Result<Vec<Option<Bytes>>>> {
        // Damage also fails the store, which is heard first.
        let read = Bodies::read(&*self, ids);
        Box::pin(async move { read.await.map_err(|error| Setback::Passing(error.to_string())) })
    }
}
