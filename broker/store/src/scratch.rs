//! Holds the bodies of non-persistent messages: in memory, and past a limit in unnamed, unsynced files.
//!
//! Only the spill thread and cold reads touch the disk. Nothing survives the process.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use bytes::Bytes;
use ferrymq_log::{Bodies, BodyId, ReadError};
use futures_util::future::{self, BoxFuture};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::watch;

use crate::config::StoreConfig;
use crate::disk::{Disk, File};
use crate::error::{Error, Result};
use crate::format::{BODY_HEADER_BYTES, body_header, parse_body};
use crate::read::read_spans;
use crate::shared::blocking;

/// What the map adds to each body in memory.
const MEMORY_OVERHEAD_BYTES: u64 = 64;
/// Bounds how long the spill thread holds the lock, and the memory that moving bodies takes.
const STEP_BYTES: u64 = 1 << 20;
const STEP_BODIES: usize = 1024;
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct ScratchLimits {
    /// Bodies beyond this go to disk. Memory can reach half as much again before [`Scratch::full`] says so.
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

/// Clones share the bodies.
#[derive(Clone)]
pub struct Scratch(Arc<Handle>);

/// Stops the spill thread when dropped.
struct Handle(Arc<Inner>);

struct Inner {
    disk: Disk,
    /// The store whose free space is left alone.
    store: Option<StoreConfig>,
    limits: ScratchLimits,
    state: Mutex<State>,
    changed: Condvar,
    full: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    memory: BTreeMap<BodyId, Bytes>,
    memory_bytes: u64,
    spilled: BTreeMap<BodyId, Place>,
    files: BTreeMap<u32, SpillFile>,
    /// The number of the file being appended to, if that exists.
    open: u32,
    disk_bytes: u64,
    live_bytes: u64,
    stopped: bool,
}

#[derive(Clone, Copy)]
struct Place {
    file: u32,
    offset: u32,
    /// With the checksum.
    length: u32,
}

struct SpillFile {
    file: Arc<File>,
    bytes: u64,
    live_bytes: u64,
    /// Every body that was written to it and has not been moved out.
    ids: Vec<BodyId>,
}

/// What the spill thread does next.
enum Chore {
    Close(u32),
    Compact(u32),
    Spill,
}

impl Scratch {
    /// Starts the spill thread. The directory is first used when a body is spilled.
    pub fn open(data_dir: impl Into<PathBuf>, limits: ScratchLimits) -> Result<Self> {
        Self::start(Disk::new(&data_dir.into()), None, limits)
    }

    /// Like [`Scratch::open`] in the store's directory, but spilling stops before the store would hold producers.
    pub fn beside(store: &StoreConfig, limits: ScratchLimits) -> Result<Self> {
        Self::start(Disk::new(&store.dir), Some(store.clone()), limits)
    }

    fn start(disk: Disk, store: Option<StoreConfig>, limits: ScratchLimits) -> Result<Self> {
        let (state, changed, full) = Default::default();
        let inner = Arc::new(Inner { disk, store, limits, state, changed, full });
        let worker = inner.clone();
        let spawned = thread::Builder::new().name("scratch".into()).spawn(move || worker.run());
        spawned.map_err(|cause| inner.disk.error("start a thread for", cause))?;
        Ok(Self(Arc::new(Handle(inner))))
    }

    fn inner(&self) -> &Arc<Inner> {
        &self.0.0
    }

    /// Always takes the body; holding producers while [`Scratch::full`] is up to the caller.
    pub fn put(&self, id: BodyId, body: Bytes) {
        let inner = self.inner();
        let mut state = inner.state.lock();
        state.memory_bytes += weight(&body);
        let replaced = state.memory.insert(id, body);
        state.memory_bytes -= replaced.as_ref().map_or(0, weight);
        if state.memory_bytes > inner.limits.memory_bytes {
            inner.review(&state);
            inner.changed.notify_one();
        }
    }

    pub fn remove(&self, id: BodyId) {
        let inner = self.inner();
        let mut state = inner.state.lock();
        if state.remove_from_memory(id) {
            inner.review(&state);
        } else if let Some(file) = state.remove_from_disk(id)
            && inner.chore_for(&state, file).is_some()
        {
            inner.changed.notify_one();
        }
    }

    pub fn clear(&self) {
        let inner = self.inner();
        let mut state = inner.state.lock();
        let dropped = (mem::take(&mut state.memory), mem::take(&mut state.spilled));
        (state.memory_bytes, state.live_bytes) = (0, 0);
        state.files.values_mut().for_each(|file| file.live_bytes = 0);
        inner.review(&state);
        drop(state);
        inner.changed.notify_one();
        drop(dropped);
    }

    /// True while spilling lags far behind, or memory is at its limit and so is the disk.
    pub fn full(&self) -> watch::Receiver<bool> {
        self.inner().full.subscribe()
    }

    /// What the spill files take.
    pub fn disk_bytes(&self) -> u64 {
        self.inner().state.lock().disk_bytes
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.state.lock().stopped = true;
        self.0.changed.notify_one();
    }
}

impl Bodies for Scratch {
    fn cached(&self, id: BodyId) -> Option<Bytes> {
        self.inner().state.lock().memory.get(&id).cloned()
    }

    fn read(&self, ids: Vec<BodyId>) -> BoxFuture<'static, Result<Vec<Option<Bytes>>, ReadError>> {
        let state = self.inner().state.lock();
        let mut bodies: Vec<_> = ids.iter().map(|id| state.memory.get(id).cloned()).collect();
        let cold: Vec<_> =
            ids.iter().enumerate().filter_map(|(nth, &id)| Some((nth, state.locate(id)?))).collect();
        drop(state);
        if cold.is_empty() {
            return Box::pin(future::ready(Ok(bodies)));
        }
        let read = move || {
            let (places, cold): (Vec<_>, Vec<_>) = cold.into_iter().unzip();
            for (nth, (_, body)) in places.into_iter().zip(read_cold(&cold)?) {
                bodies[nth] = Some(body);
            }
            Ok(bodies)
        };
        Box::pin(async { blocking(read).await.map_err(|error| ReadError(error.to_string())) })
    }
}

fn weight(body: &Bytes) -> u64 {
    MEMORY_OVERHEAD_BYTES + body.len() as u64
}

/// A spilled body, which stays readable even if its file is closed meanwhile.
struct Cold {
    id: BodyId,
    file: Arc<File>,
    place: Place,
}

fn read_cold(cold: &[Cold]) -> Result<Vec<(BodyId, Bytes)>> {
    let mut bodies = Vec::with_capacity(cold.len());
    for same_file in cold.chunk_by(|a, b| a.place.file == b.place.file) {
        let file = &same_file[0].file;
        let span = |Cold { place, .. }: &Cold| place.offset.into()..u64::from(place.offset + place.length);
        let stored = read_spans(file, &same_file.iter().map(span).collect::<Vec<_>>())?;
        for (&Cold { id, place, .. }, stored) in same_file.iter().zip(stored) {
            let damaged = || file.damaged(place.offset.into(), "a message body has a bad checksum");
            bodies.push((id, parse_body(id, stored).ok_or_else(damaged)?));
        }
    }
    Ok(bodies)
}

impl State {
    fn locate(&self, id: BodyId) -> Option<Cold> {
        let place = *self.spilled.get(&id)?;
        Some(Cold { id, file: self.files[&place.file].file.clone(), place })
    }

    fn remove_from_memory(&mut self, id: BodyId) -> bool {
        self.memory.remove(&id).map(|body| self.memory_bytes -= weight(&body)).is_some()
    }

    /// Says which file held the body.
    fn remove_from_disk(&mut self, id: BodyId) -> Option<u32> {
        let place = self.spilled.remove(&id)?;
        self.file(place.file).live_bytes -= u64::from(place.length);
        self.live_bytes -= u64::from(place.length);
        Some(place.file)
    }

    fn file(&mut self, number: u32) -> &mut SpillFile {
        self.files.get_mut(&number).expect("only the spill thread closes a file, and only an empty one")
    }
}

impl Inner {
    fn review(&self, state: &State) {
        let ScratchLimits { memory_bytes, disk_bytes } = self.limits;
        let slack = if state.disk_bytes < disk_bytes { memory_bytes / 2 } else { 0 };
        let full = state.memory_bytes > memory_bytes.saturating_add(slack);
        if *self.full.borrow() != full {
            self.full.send_replace(full);
        }
    }

    fn chore_for(&self, state: &State, number: u32) -> Option<Chore> {
        let SpillFile { bytes, live_bytes, .. } = state.files[&number];
        // Queues mostly drain in order, and so empty their files unaided. Copying is for when they have not.
        let is_sparse = match state.disk_bytes >= self.limits.disk_bytes {
            true => 4 * live_bytes < 3 * bytes,
            false => 2 * live_bytes < bytes && 2 * state.live_bytes < state.disk_bytes,
        };
        match live_bytes {
            0 => Some(Chore::Close(number)),
            _ => (is_sparse && number != state.open).then_some(Chore::Compact(number)),
        }
    }

    fn next_chore(&self, state: &State) -> Option<Chore> {
        let must_spill =
            state.memory_bytes > self.limits.memory_bytes && state.disk_bytes < self.limits.disk_bytes;
        let chores = state.files.keys().filter_map(|&number| self.chore_for(state, number));
        chores.chain(must_spill.then_some(Chore::Spill)).min_by_key(|chore| match chore {
            Chore::Close(_) => 0,
            Chore::Compact(_) => 1,
            Chore::Spill => 2,
        })
    }

    fn run(&self) {
        let (mut state, mut was_failing) = (self.state.lock(), false);
        while !state.stopped {
            let outcome = match self.next_chore(&state) {
                Some(Chore::Close(number)) => {
                    let closed = state.files.remove(&number).expect("the chore names a file");
                    state.disk_bytes -= closed.bytes;
                    MutexGuard::unlocked(&mut state, || drop(closed));
                    Ok(())
                }
                Some(Chore::Compact(number)) => self.compact(&mut state, number),
                Some(Chore::Spill) => self.spill(&mut state),
                None => {
                    self.changed.wait(&mut state);
                    Ok(())
                }
            };
            self.review(&state);
            // Nothing durable is at stake: the bodies stay where they are, and producers wait once memory is full.
            let is_news = !mem::replace(&mut was_failing, outcome.is_err());
            if let Err(error) = outcome {
                if is_news {
                    tracing::warn!(%error, "cannot spill non-persistent messages; their producers wait");
                }
                self.changed.wait_while_for(&mut state, |state| !state.stopped, RETRY_DELAY);
            }
        }
    }

    /// Writes out the oldest bodies, which are the ones that nobody is consuming.
    fn spill(&self, state: &mut MutexGuard<State>) -> Result<()> {
        let step = STEP_BYTES.min(self.file_bytes()).min(self.limits.memory_bytes / 4).max(1);
        let mut bytes = 0;
        let oldest = state.memory.iter().take(STEP_BODIES).take_while(|(_, body)| {
            let fits = bytes < step;
            bytes += weight(body);
            fits
        });
        let bodies: Vec<_> = oldest.map(|(&id, body)| (id, body.clone())).collect();
        MutexGuard::unlocked(state, || self.check_room(bodies.iter().map(|(_, body)| weight(body)).sum()))?;
        self.write(state, &bodies)?;
        MutexGuard::unlocked(state, || drop(bodies));
        Ok(())
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let Some(store) = self.store.clone() else { return Ok(()) };
        let min_free = store.fitted_to_disk(self.disk.total_bytes()?).min_free_bytes;
        if self.disk.free_bytes()? < min_free.saturating_add(min_free / 2).saturating_add(bytes) {
            return Err(self
                .disk
                .error("spill to", io::Error::other("the free space is kept for persistent messages")));
        }
        Ok(())
    }

    /// Moves some of the bodies of a sparse file to the open one.
    fn compact(&self, state: &mut MutexGuard<State>, number: u32) -> Result<()> {
        let (mut cold, mut seen, mut bytes) = (Vec::new(), 0, 0);
        for &id in state.files[&number].ids.iter().rev().take(STEP_BODIES) {
            if bytes >= STEP_BYTES {
                break;
            }
            seen += 1;
            if let Some(found) = state.locate(id).filter(|found| found.place.file == number) {
                bytes += u64::from(found.place.length);
                cold.push(found);
            }
        }
        let bodies = MutexGuard::unlocked(state, || read_cold(&cold))?;
        self.write(state, &bodies)?;
        let ids = &mut state.file(number).ids;
        ids.truncate(ids.len() - seen);
        Ok(())
    }

    fn file_bytes(&self) -> u64 {
        (self.limits.disk_bytes / 64).clamp(4 << 10, 256 << 20)
    }

    /// Appends the bodies to the open file, and points those that are still held at their new place.
    fn write(&self, state: &mut MutexGuard<State>, bodies: &[(BodyId, Bytes)]) -> Result<()> {
        if bodies.is_empty() {
            return Ok(());
        }
        if !state.files.contains_key(&state.open) {
            let file = Arc::new(MutexGuard::unlocked(state, || self.disk.create_unnamed())?);
            let number = state.open;
            state.files.insert(number, SpillFile { file, bytes: 0, live_bytes: 0, ids: Vec::new() });
        }
        let number = state.open;
        let SpillFile { file, bytes: start, .. } = state.file(number);
        let (file, start) = (file.clone(), *start);
        MutexGuard::unlocked(state, || {
            let headers: Vec<_> = bodies.iter().map(|(id, body)| body_header(*id, body)).collect();
            let pieces = headers.iter().zip(bodies).flat_map(|(header, (_, body))| [&header[..], &body[..]]);
            file.write_pieces(start, &mut pieces.map(IoSlice::new).collect::<Vec<_>>())
        })?;
        for (id, body) in bodies {
            let length = BODY_HEADER_BYTES + body.len() as u32;
            let place = Place { file: number, offset: state.file(number).bytes as u32, length };
            state.file(number).bytes += u64::from(length);
            state.disk_bytes += u64::from(length);
            if state.remove_from_memory(*id) || state.remove_from_disk(*id).is_some() {
                state.spilled.insert(*id, place);
                state.live_bytes += u64::from(length);
                state.file(number).live_bytes += u64::from(length);
                state.file(number).ids.push(*id);
            }
        }
        if state.file(number).bytes >= self.file_bytes() {
            state.open = number.wrapping_add(1);
        }
        Ok::<_, Error>(())
    }
}
