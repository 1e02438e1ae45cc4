//! The handle to an open store.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferrymq_host::{Bell, Next, Worker};
use ferrymq_log::{Bodies, BodyId, FormatLevel, ReadError};
use ferrymq_proto::store::Origin;
use futures_util::future::{self, BoxFuture};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::checkpoint::CheckpointInfo;
use crate::config::StoreConfig;
use crate::disk::Disk;
use crate::entry::{Detail, Entry, Point};
use crate::error::{Error, Result};
use crate::manifest::{self, VOTE_BYTES_MAX};
use crate::recovery::Recovery;
use crate::reserve::{self, Reserve};
use crate::schedule::{Last, Schedule};
use crate::shared::{Shared, blocking, blocking_on};
use crate::snapshot::{Export, Import};
use crate::tail::{Op, Source, Tail};
use crate::writer::Writer;
use crate::{keeper, read, rescue, scrub, seed, spare};

const UNFLUSHED_BYTES_MAX: u64 = 64 << 20;
const CHECKPOINT_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A data directory, locked and recovered. Clones share it.
///
/// Dropping the last clone stops the threads in the background; [`Store::close`] also waits for them.
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    threads: Arc<Threads>,
}

struct Threads {
    shared: Arc<Shared>,
    handles: Mutex<Vec<Worker>>,
}

impl Threads {
    fn spawn(
        &self,
        name: &str,
        bell: &Arc<Bell>,
        mut step: impl FnMut(&Shared) -> Result<Next> + Send + 'static,
    ) -> Result<()> {
        let shared = self.shared.clone();
        let step = move || step(&shared).inspect_err(|error| shared.fail(error)).unwrap_or(Next::Never);
        let handle = self.shared.config.host.spawn_worker(name, bell.clone(), step);
        self.handles
            .lock()
            .push(handle.map_err(|cause| self.shared.disk.error("start a thread for", cause))?);
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

impl Store {
    /// Creates or recovers the directory.
    pub async fn open(config: StoreConfig) -> Result<Self> {
        blocking_on(&config.host.clone(), move || Self::open_on(Disk::new(&config.dir), config)).await
    }

    pub(crate) fn open_on(disk: Disk, config: StoreConfig) -> Result<Self> {
        Self::open_as(disk, config, Origin::Node)
    }

    pub(crate) fn open_as(mut disk: Disk, config: StoreConfig, origin: Origin) -> Result<Self> {
        let config = config.fitted()?;
        disk.host = config.host.clone();
        let lock = disk.lock()?;
        let config = config.fitted_to_disk(disk.total_bytes()?);
        disk.reserve = Some(Arc::new(Reserve::new(disk.path(reserve::NAME))));
        let manifest = manifest::load_or_create(&disk, &config, origin)?;
        let identity = manifest.identity.clone().unwrap_or_default();
        let (vote_file, vote) = manifest::read_vote(&disk, identity.salt)?;
        let (Recovery { catalog, positions, ended, .. }, segment) =
            Recovery::run(&disk, &config, &manifest, identity.salt)?;

        let replay_start =
            catalog.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.info.point.index + 1);
        let replay = positions.indexes().filter(|&index| index >= replay_start);
        let replay_bytes = replay.filter_map(|index| Some(positions.get(index)?.bytes(Detail::Whole))).sum();
        let shared = Arc::new(Shared {
            salt: identity.salt,
            lock: RwLock::new(Some(lock)),
            manifest: Mutex::new(manifest),
            identity: Mutex::new(identity),
            catalog: Mutex::new(catalog),
            ended: Mutex::new(ended),
            tail: Mutex::new(Tail::new(positions, (segment.data.id.number, segment.end), vote)),
            writer_bell: Default::default(),
            stopping: Default::default(),
            room: Default::default(),
            flushed: Default::default(),
            spares: Default::default(),
            schedule: Mutex::new(Schedule::new(replay_bytes, Instant::now())),
            keeper_bell: Default::default(),
            disk_full: Default::default(),
            failure: Default::default(),
            config,
            disk,
        });
        shared.review_space()?;
        rescue::run(&shared)?;
        shared.disk.reserve.iter().for_each(|reserve| reserve.set_patient(origin == Origin::Node));

        let threads = Arc::new(Threads { shared: shared.clone(), handles: Mutex::default() });
        let (mut writer, mut collected) = (Writer::new(shared.clone(), segment, vote_file), None);
        threads.spawn("store-writer", &shared.writer_bell, move |_| Ok(writer.step()))?;
        threads.spawn("store-spare", &shared.spares.bell, spare::step)?;
        threads
            .spawn("store-keeper", &shared.keeper_bell, move |shared| keeper::step(shared, &mut collected))?;
        if shared.config.scrub_bytes_per_second > 0 {
            let mut files = scrub::pass(&shared);
            let scrub =
                move |shared: &Shared| scrub::run(shared, std::mem::take(&mut files)).map(|()| Next::Never);
            threads.spawn("store-scrub", &Arc::default(), scrub)?;
        }
        Ok(Self { shared, threads })
    }

    /// Whether a restore or a salvage wrote the directory, and it has yet to be planted.
    pub fn is_seed(&self) -> bool {
        self.shared.identity.lock().origin() == Origin::Seed
    }

    /// Atomically makes a seed this node's: its checkpoint gets this point and meta, the log goes on after that, and
    /// the broker has a new id. Call it before anything is appended or applied, with an index of at least 1, so that
    /// the log cannot pass for a whole history.
    pub async fn plant(&self, point: Point, meta: Bytes) -> Result<()> {
        self.shared.run(|shared| seed::plant(shared, point, meta)).await
    }

    /// Moves the files of a closed store into a new subdirectory, and returns its path. The next [`Store::open`]
    /// starts empty, with a new node id.
    pub async fn set_aside(dir: &Path) -> Result<PathBuf> {
        let disk = Disk::new(dir);
        blocking(move || manifest::set_aside(&disk)).await
    }

    /// Flushes, stops the threads and frees the lock, even if the store has failed. Then says whether it had.
    pub async fn close(&self) -> Result<()> {
        self.shared.stop();
        let store = self.clone();
        blocking_on(&self.shared.config.host, move || store.close_blocking()).await
    }

    pub(crate) fn close_blocking(&self) -> Result<()> {
        self.shared.stop();
        let mut handles = self.threads.handles.lock();
        handles.drain(..).for_each(Worker::join);
        self.shared.lock.write().take();
        self.shared.check_sound()
    }

    /// Resolves when a write, a sync or a checksum has failed. The node must stop.
    pub async fn failed(&self) -> Error {
        let mut failure = self.shared.failure.subscribe();
        let found = failure.wait_for(Option::is_some).await;
        found.ok().and_then(|error| error.clone()).expect("the store holds the sender")
    }

    /// Drawn at random when the directory was made; never 0.
    pub fn node_id(&self) -> u64 {
        self.shared.identity.lock().node_id
    }

    /// Whether this node id was drawn in a directory from which files had been set aside.
    pub fn replaces_damaged(&self) -> bool {
        self.shared.identity.lock().replaces_damaged
    }

    /// A standalone store has one from the start; a Raft store has none until it is set.
    pub fn broker_id(&self) -> Option<String> {
        self.shared.identity.lock().broker_id.clone()
    }

    pub async fn set_broker_id(&self, id: String) -> Result<()> {
        self.shared.run(|shared| keeper::set_broker_id(shared, id)).await
    }

    /// The format level that the directory is labelled with.
    pub fn level(&self) -> FormatLevel {
        manifest::level_of(&self.shared.identity.lock())
    }

    /// Durably labels the directory, so that a release that does not know the level refuses it. Never lowers it.
    pub async fn raise_level(&self, level: FormatLevel) -> Result<()> {
        self.shared.run(move |shared| keeper::raise_level(shared, level)).await
    }

    pub fn vote(&self) -> Option<Bytes> {
        self.shared.tail.lock().vote.clone()
    }

    /// Durably replaces the vote, after everything appended so far. At most 448 bytes.
    pub async fn save_vote(&self, vote: Bytes) -> Result<()> {
        if vote.len() > VOTE_BYTES_MAX {
            return Err(Error::TooLong {
                what: "a vote",
                bytes: vote.len() as u64,
                limit: VOTE_BYTES_MAX as u64,
            });
        }
        let change = |tail: &mut Tail| {
            tail.vote = Some(vote.clone());
            tail.queue.push(Op::Vote(vote));
        };
        self.shared.submit_durably(change).await
    }

    /// Returns at once, with the entries and their bodies readable. Unless this returns an error, the writer's thread
    /// calls `done` after fdatasync, in the order of the appends.
    ///
    /// Indexes are consecutive; a log that is empty and was never purged takes any first index. Entries at or below
    /// the purge point are skipped.
    pub fn append(&self, entries: Vec<Entry>, done: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.shared.submit(|tail| {
            tail.append(entries)?;
            tail.queue.push(Op::Done(Box::new(done)));
            Ok(())
        })
    }

    /// Waits while over 64 MiB are unflushed. A caller that does not bound its appends itself awaits this first.
    pub async fn room(&self) {
        let has_room = |tail: &Tail| tail.unflushed_bytes <= UNFLUSHED_BYTES_MAX || tail.stopped.is_some();
        loop {
            let flushed = self.shared.flushed.notified();
            if has_room(&self.shared.tail.lock()) {
                return;
            }
            flushed.await;
        }
    }

    /// Waits until everything appended so far is durable.
    pub async fn flush(&self) -> Result<()> {
        self.shared.submit_durably(|_| {}).await
    }

    /// Durably removes the entries from this index on.
    pub async fn cut(&self, from: u64) -> Result<()> {
        self.shared.submit_durably(|tail| tail.cut(from)).await
    }

    /// Forgets the entries up to this point, which may lie past the end. Disk is freed in the background, and only
    /// while the purge point is not past the checkpoint.
    pub fn purge(&self, through: Point) -> Result<()> {
        self.shared.submit(|tail| {
            tail.purge(through);
            Ok(())
        })
    }

    pub fn purged(&self) -> Option<Point> {
        self.shared.tail.lock().purged.clone()
    }

    /// The indexes of the entries held.
    pub fn indexes(&self) -> Range<u64> {
        self.shared.tail.lock().indexes.clone()
    }

    /// The last entry, or else the purge point.
    pub async fn last(&self) -> Result<Option<Point>> {
        let (sources, purged) = {
            let tail = self.shared.tail.lock();
            let last = tail.indexes.end.saturating_sub(1)..tail.indexes.end;
            (tail.sources(last, 0, Detail::WithoutBodies), tail.purged.clone())
        };
        Ok(self.fetch(sources, Detail::WithoutBodies).await?.first().map(Entry::point).or(purged))
    }

    /// The first held entries of the range that fit within about `max_bytes`, and at least one if there is any.
    pub async fn read_entries(&self, range: Range<u64>, max_bytes: u64) -> Result<Vec<Entry>> {
        let sources = self.shared.tail.lock().sources(range, max_bytes, Detail::Whole);
        self.fetch(sources, Detail::Whole).await
    }

    /// Like [`Store::read_entries`], but batches come without their bodies.
    pub async fn read_records(&self, range: Range<u64>, max_bytes: u64) -> Result<Vec<Entry>> {
        let sources = self.shared.tail.lock().sources(range, max_bytes, Detail::WithoutBodies);
        self.fetch(sources, Detail::WithoutBodies).await
    }

    async fn fetch(&self, sources: Vec<Source>, detail: Detail) -> Result<Vec<Entry>> {
        match sources.first() {
            Some(Source::Disk(_)) => {
                self.shared.run(move |shared| read::read_entries(shared, &sources, detail)).await
            }
            _ => read::read_entries(&self.shared, &sources, detail),
        }
    }

    /// The newest durable checkpoint.
    pub fn checkpoint(&self) -> Option<CheckpointInfo> {
        Some(self.shared.catalog.lock().checkpoint.as_ref()?.info.clone())
    }

    /// Resolves when a checkpoint is worth taking. It always waits a moment first, so a loop around it never spins.
    pub async fn checkpoint_due(&self) {
        let shared = &self.shared;
        loop {
            tokio::time::sleep(CHECKPOINT_POLL_INTERVAL).await;
            let checkpoint = shared.catalog.lock().checkpoint.clone();
            let last = checkpoint.map(|last| Last { index: last.info.point.index, bytes: last.file.size() });
            let full = shared.is_full();
            let is_due = shared.schedule.lock().is_due(&shared.config, last, full, Instant::now());
            if is_due && shared.has_room_for_checkpoint() {
                return;
            }
        }
    }

    /// The highest index that can be purged while `keep_bytes` of log stay behind the checkpoint.
    pub fn purgeable(&self, keep_bytes: u64) -> Option<u64> {
        let checkpoint = self.checkpoint()?.point.index;
        let tail = self.shared.tail.lock();
        let mut kept = 0;
        (tail.indexes.start..tail.indexes.end.min(checkpoint + 1)).rev().find(|&index| {
            let enough = kept >= keep_bytes;
            kept += tail.durable.get(index).map_or(0, |position| position.bytes(Detail::Whole));
            enough
        })
    }

    /// Whether the store is at a disk limit. It still takes every append: holding producers is up to the broker.
    pub fn disk_full(&self) -> watch::Receiver<bool> {
        self.shared.disk_full.subscribe()
    }

    /// What the segments, packs and checkpoints take.
    pub fn disk_bytes(&self) -> u64 {
        self.shared.catalog.lock().disk_bytes()
    }

    /// The newest checkpoint with its live bodies. This does no I/O.
    pub fn export(&self) -> Option<Export> {
        Export::new(&self.shared)
    }

    pub fn import(&self) -> Import {
        Import::new(&self.shared)
    }
}

impl Bodies for Store {
    fn cached(&self, id: BodyId) -> Option<Bytes> {
        self.shared.tail.lock().body(id)
    }

    fn read(&self, ids: Vec<BodyId>) -> BoxFuture<'static, Result<Vec<Option<Bytes>>, ReadError>> {
        let tail = self.shared.tail.lock();
        let mut bodies: Vec<_> = ids.iter().map(|&id| tail.body(id)).collect();
        drop(tail);
        if bodies.iter().all(Option::is_some) {
            return Box::pin(future::ready(Ok(bodies)));
        }
        let shared = self.shared.clone();
        let read = move |shared: &Shared| read::read_bodies(shared, &ids, &mut bodies).map(|()| bodies);
        Box::pin(async move { shared.run(read).await.map_err(|error| ReadError(error.to_string())) })
    }
}
